"""Every task trains on a GPU, and ends with the file that the CPU would have written."""

import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

import greycells as gc
from greycells.backends import make_backend
from greycells.layers.parameters import Parameters, uniform
from greycells.migration import open_model
from greycells.training.memory import check_memory

WORDS = [["one", "two"], ["two"], ["three", "one"], ["two", "two"]]
TEXTS = [" ".join(words) for words in WORDS]
STEPS = list(np.random.default_rng(0).normal(size=(4, 3, 2)))
ONE = {"members": 1}
CASES = {
    "text": (gc.LanguageModel, {"window": 3, "batch_size": 2}, ["abcabcbbac"]),
    "classify": (gc.Classifier, ONE, [TEXTS, ["a", "b", "a", "b"]]),
    "regress": (gc.Regressor, ONE, [STEPS, [steps.cumsum(0) for steps in STEPS]]),
    "tag": (gc.Tagger, ONE, [WORDS, WORDS]),
    "forecast": (
        gc.Forecaster,
        {"horizon": 1, "target": "y", "batch_size": 4, **ONE},
        [pd.DataFrame({"y": np.random.default_rng(0).normal(size=40)})],
    ),
    "translate": (gc.Translator, {"embedding_size": 6}, [TEXTS, TEXTS[::-1]]),
}
SMALL = {"cell": "rnn", "hidden_size": 6, "layers": 1, "dropout": 0.2, "steps": 3, "seed": 0}


@pytest.mark.parametrize("kind", CASES)
def test_a_task_learns_what_it_would_on_the_cpu(cuda, tmp_path, kind):
    task, options, data = CASES[kind]
    files, histories = [], []
    for device in ("cpu", "cuda"):
        histories.append([])
        model = task(device=device, precision="float32", **SMALL, **options)
        model.fit(*data, callback=histories[-1].append).save(tmp_path / device)
        files.append(open_model(tmp_path / device))
    for name in ("train_loss", "valid_loss", "gradient_norm"):
        expected, found = (np.array([getattr(p, name) for p in h], float) for h in histories)
        assert_allclose(found, expected, 0.02, err_msg=name)
        assert_allclose(found[0], expected[0], 1e-4, err_msg=name)
    assert files[0].description.keys() == files[1].description.keys()
    assert "cuda" not in str(files[1].description)
    layouts = [{name: (a.shape, a.dtype) for name, a in file.tensors.items()} for file in files]
    assert layouts[0] == layouts[1]


def test_a_run_resumes_on_the_other_device(cuda, tmp_path):
    task, options, data = CASES["text"]
    path, steps = tmp_path / "checkpoint", []

    def pause(progress):
        steps.append(progress.step)
        return True

    for device in ("cuda", "cpu", "cuda"):
        model = task(device=device, precision="float32", **SMALL, **options)
        model.fit(*data, checkpoint=path, resume=bool(steps), callback=pause)
    assert steps == [1, 2, 3]


def test_a_missing_gpu_is_named(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(gc.InputError, match="needs an NVIDIA GPU"):
        gc.LanguageModel(device="cuda").fit("abcabc")


@pytest.mark.parametrize(
    ("cuda_version", "message"), [(None, "needs an NVIDIA GPU"), ("12.8", "needs a C compiler")]
)
def test_a_gpu_that_triton_cannot_use_is_refused(monkeypatch, tmp_path, cuda_version, message):
    monkeypatch.setenv("TRITON_INTERPRET", "0")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(torch.version, "cuda", cuda_version)  # None in a build for AMD's GPUs
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (9, 0))
    with pytest.raises(gc.InputError, match=message):
        make_backend(device="cuda")


def test_a_run_is_measured_against_the_gpus_memory(cuda, monkeypatch):
    parameters = Parameters(cuda)
    parameters.matrix({"dense.weight": uniform(0, 0)}, 10_000, 10_000)
    monkeypatch.setattr("greycells.training.memory.memory_limits", lambda: [(10**9, "the host")])
    cuda.gpu_bytes = 3 * 10**9
    check_memory(parameters, 1)
    cuda.gpu_bytes = 2 * 10**9
    with pytest.raises(gc.InputError, match=r"2\.8 GB of memory, and the GPU has 2\.0"):
        check_memory(parameters, 1)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(gc.InputError, match=r'triton cannot be imported.*"\.\[cuda\]"'):
        gc.LanguageModel(device="cuda").fit("abcabc")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "tpu"}, "one of cpu, cuda, not 'tpu'"),
        ({"device": "cuda", "precision": "float64"}, "only on the cpu"),
        ({"precision": "tf32"}, "precision must be"),
    ],
)
def test_what_no_backend_does_is_refused(options, message):
    with pytest.raises(gc.InputError, match=message):
        make_backend(**options)
