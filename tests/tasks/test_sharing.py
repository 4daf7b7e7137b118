"""One model serves threads, forks and joblib's workers, and leaves the process as it was."""

import ctypes
import ctypes.util
import faulthandler
import json
import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from greycells import InputError, LanguageModel, Recurrent, load

FOLDER = Path(__file__).parents[1] / "storage" / "version_1"
CASES = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def jobs():
    """Several different calls on each model, and what each gives alone."""
    calls = []
    for name, case in CASES.items():
        model = load(FOLDER / f"{name}.safetensors")
        for cut in range(2):
            calls.append(partial(model.evaluate, *(part[cut:] or part for part in case["data"])))
        if name == "language":
            calls += [partial(model.generate, "the", 200, seed=seed) for seed in range(4)]
            calls += [partial(model.generate, "one", 20, count=count, seed=0) for count in (2, 3)]
    return calls, [call() for call in calls]


@pytest.fixture
def restless_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_threads(jobs, restless_threads):
    calls, expected = jobs
    with ThreadPoolExecutor(6) as threads:
        running = [threads.submit(call) for call in calls for _ in range(6)]
    assert [job.result() for job in running] == [each for each in expected for _ in range(6)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_children_forked_while_another_thread_uses_the_models(jobs):
    (calls, expected), done = jobs, threading.Event()

    def keep_busy():
        while not done.is_set():
            Recurrent("lstm", 5, 96)(np.ones((16, 20, 5)))
            [call() for call in calls]

    def check():
        faulthandler.dump_traceback_later(60, exit=True)
        assert [call() for call in calls] == expected
        Recurrent("gru", 5, 96)(np.ones((16, 20, 5)))

    threading.Thread(target=keep_busy, daemon=True).start()
    children = [
        multiprocessing.get_context("fork").Process(target=check, daemon=True) for _ in "abc"
    ]
    for child in children:
        child.start()
    done.set()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0, 0]


def test_joblib_workers_with_read_only_arrays(jobs):
    calls, expected = jobs
    layer, x = Recurrent("gru", 5, 9), np.random.default_rng(0).random((4, 30, 5), np.float32)
    # Every array reaches the workers as a read-only map of a file: inputs, and weights too.
    workers = joblib.Parallel(n_jobs=2, max_nbytes=0)
    *found, (outputs, _) = workers(joblib.delayed(call)() for call in [*calls, partial(layer, x)])
    assert found == expected
    np.testing.assert_array_equal(outputs, layer(x)[0])


def test_fits_on_several_threads_leave_the_blas_threads_as_they_were(restless_threads):
    def fit(_):
        model = LanguageModel(hidden_size=48, layers=1, steps=30, seed=0)
        return model.fit("the little grey cells").to_file().tensors["softmax.bias"].tolist()

    with threadpool_limits(3, "blas"):
        before = threadpool_info()
        with ThreadPoolExecutor(4) as threads:
            first, *others = threads.map(fit, range(4))
        assert threadpool_info() == before
    assert all(other == first for other in others)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the mode through the C library")
def test_the_floating_point_mode_is_left_as_it_was(jobs):
    maths, layer = ctypes.CDLL(ctypes.util.find_library("m")), Recurrent("gru", 2, 3)

    def mode():
        """The rounding, and whether subnormal results and operands count."""
        tiny = np.finfo(np.float32).tiny
        return maths.fegetround(), bool(tiny / np.float32(4)), bool(np.float32(1e-40) * 2)

    before, settings = mode(), np.geterr()
    assert before[1:] == (True, True)
    for call in jobs[0]:
        call()
    layer.stream().step(np.ones(2, np.float32))
    LanguageModel(hidden_size=8, steps=2).fit("grey cells")
    with pytest.raises(InputError):
        layer.stream().process(np.full((3, 2), np.inf, np.float32))
    assert (mode(), np.geterr()) == (before, settings)
