"""Ranks against one process. Threads play the ranks here; test_torchrun.py starts real ones."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from greycells import (
    Classifier,
    Forecaster,
    InputError,
    LanguageModel,
    Network,
    Regressor,
    Tagger,
    TrainingError,
    Translator,
    dropout,
    load,
)
from greycells.backends import make_backend
from greycells.tasks.language.objective import LanguageObjective
from greycells.training import reducer
from greycells.training.local_link import LocalLink
from greycells.training.ranks import Ranks, current_ranks

RNG = np.random.default_rng(0)
WORDS = ["grey", "cells", "little", "brain", "rely", "must", "one"]
SENTENCES = [RNG.choice(WORDS, RNG.integers(1, 9)).tolist() for _ in range(120)]
LINES = [" ".join(words) for words in SENTENCES]
TEXT = ".\n".join(LINES * 2)
MANY_WORDS = " ".join(f"a{i} b{i}" for i in RNG.integers(700, size=6000))
STEPS = [RNG.normal(size=(RNG.integers(2, 20), 3)) for _ in range(80)]
SIGNAL = RNG.normal(size=12_000)
LOAD = np.sin(np.arange(400) / 3) ** 3 + RNG.normal(size=400) / 20
LOAD[RNG.random(400) < 0.2] = np.nan


def strided(p, x):
    x = dropout(p.conv("front", x, stride=2), 0.2)
    return p.recurrent("context", x, zoneout=0.2, recurrent_dropout=0.2)


def convolutional(p, x):
    return x + p.recurrent("block", p.conv("front", x, dilation=2))


CASES = {
    "convolutional": (LanguageModel, {"network": convolutional}, [TEXT]),
    "text": (LanguageModel, {"cell": "lstm", "layers": 2}, [TEXT]),
    "lines": (LanguageModel, {}, [LINES]),
    "words": (LanguageModel, {"tokens": "word", "tied": False}, [MANY_WORDS]),
    "sampled": (LanguageModel, {"tokens": "word", "softmax": "sampled"}, [MANY_WORDS]),
    "texts": (Classifier, {"members": 2}, [LINES, ["grey" in line for line in LINES]]),
    # With some seeds, max pooling meets a near tie, which a rounding error settles the other way.
    "numbers": (
        Classifier,
        {"members": 1, "layers": 2, "seed": 4},
        [STEPS, [s.sum() > 0 for s in STEPS]],
    ),
    "own network": (Classifier, {"network": strided}, [STEPS, [s.sum() > 0 for s in STEPS]]),
    "per step": (Regressor, {"members": 2}, [STEPS, [s.cumsum(axis=0) for s in STEPS]]),
    "signal": (Regressor, {}, [[SIGNAL], [np.tanh(SIGNAL + np.roll(SIGNAL, 1))]]),
    "tags": (Tagger, {"members": 2}, [SENTENCES, [[f"t{len(w)}" for w in s] for s in SENTENCES]]),
    "series": (Forecaster, {"horizon": 6, "members": 2}, [pd.DataFrame({"load": LOAD})]),
    "pairs": (Translator, {}, [LINES, [f"{line[::-1]} ok" for line in LINES]]),
}
SMALL = {"hidden_size": 16, "steps": 12, "dropout": 0.2, "batch_size": 7, "seed": 3}
SMALL |= {"threads": 1, "precision": "float32"}


class ThreadLink:
    def __init__(self, rank, posted, barrier):
        self.rank, self.posted, self.barrier = rank, posted, barrier
        self.summed = []  # the size of each message

    def gather(self, array):
        self.posted[self.rank] = array
        self.barrier.wait()
        everyones = np.stack(self.posted)
        self.barrier.wait()
        return everyones

    def all_reduce(self, array):
        self.summed.append(array.size)
        array[...] = self.gather(array).sum(axis=0)

    def broadcast(self, array):
        array[...] = self.gather(array)[0]

    def swap(self, sent, received):
        self.posted[self.rank] = sent
        self.barrier.wait()
        for rank, arrays in received.items():
            for array, theirs in zip(arrays, self.posted[rank][self.rank], strict=True):
                array[...] = theirs
        self.barrier.wait()


def on_ranks(size, work):
    """Each rank's result of `work(rank)`, or the error that it raised on purpose."""
    posted, barrier = [None] * size, threading.Barrier(size, timeout=60)

    def one(rank):
        current_ranks.set(Ranks(ThreadLink(rank, posted, barrier), rank, size))
        try:
            return work(rank)
        except (InputError, TrainingError) as error:
            return error

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(one, range(size)))


def fitted(case, settings=None, **options):
    """The model, and its weights after the last step, which need not be the best."""
    task, own, data = CASES[case]
    model, latest = task(**SMALL | own | (settings or {})), {}

    def keep(progress):
        latest["weights"] = model.executor_.parameters.values.copy()
        return progress.step == pause

    pause = options.pop("pause", None)
    return model.fit(*data, callback=keep, **options), latest["weights"]


def losses(model):
    return [[e["train_loss"], e["valid_loss"] or 0] for e in model.training_["history"]]


@pytest.fixture(autouse=True)
def even_small_updates_are_shared_out(monkeypatch):
    monkeypatch.setattr(reducer, "WIDE", 16)
    monkeypatch.setattr(reducer, "WORTH_MORE_MESSAGES", 0)


@pytest.mark.parametrize("size", [2, 3])
@pytest.mark.parametrize("case", CASES)
def test_ranks_reach_the_weights_of_one_process(case, size):
    alone, weights = fitted(case)
    (model, first), *others = on_ranks(size, lambda _: fitted(case))
    assert all(np.array_equal(first, theirs) for _, theirs in others)
    np.testing.assert_allclose(first, weights, atol=2e-4)
    np.testing.assert_allclose(losses(model), losses(alone), rtol=1e-4)


@pytest.mark.parametrize("case", ["text", "lines", "texts", "signal"])
def test_more_ranks_than_rows(case):
    weights = fitted(case, {"batch_size": 2})[1]
    for _, theirs in on_ranks(3, lambda _: fitted(case, {"batch_size": 2})):
        np.testing.assert_allclose(theirs, weights, atol=2e-4)


@pytest.mark.parametrize("case", ["text", "convolutional", "signal"])
def test_the_first_ranks_checkpoint_resumes_them_all_or_any_other_number(tmp_path, case):
    def run(rank, **options):
        return fitted(case, checkpoint=tmp_path / f"c{rank}", **options)

    whole = on_ranks(2, lambda _: fitted(case))[0][1]
    on_ranks(2, lambda rank: run(rank, pause=5 if rank else None))
    assert [path.name for path in tmp_path.iterdir()] == ["c0"]
    assert load(tmp_path / "c0").training_["steps"] == 6
    saved = (tmp_path / "c0").read_bytes()
    for _, weights in on_ranks(2, lambda rank: run(rank, resume=True)):
        assert np.array_equal(weights, whole)
    (tmp_path / "c0").write_bytes(saved)
    np.testing.assert_allclose(run(0, resume=True)[1], whole, atol=2e-4)


@pytest.mark.parametrize("case", ["text", "texts"])
def test_ranks_without_a_seed_and_with_a_time_limit_stay_together(case):
    limits = {"seed": None, "steps": None, "max_time": 0.3}
    (first, weights), (second, theirs) = on_ranks(2, lambda _: fitted(case, limits))
    assert (
        first.hyperparameters_.seed == second.hyperparameters_.seed and first.training_["finished"]
    )
    assert np.array_equal(weights, theirs)


def test_ranks_stop_early_together():
    noise = "".join(RNG.choice(list("abcdefgh"), 1400))

    def fit(_):
        model = LanguageModel(hidden_size=48, steps=1500, dropout=0, seed=0, threads=1)
        return model.fit(noise[:1200], valid=noise[1200:]).training_["steps"]

    first, second = on_ranks(2, fit)
    assert first == second < 750


@pytest.mark.parametrize("bad_steps", [1, 99])
def test_a_bad_gradient_on_one_rank_counts_for_all(monkeypatch, bad_steps):
    learn = LanguageObjective.learn

    def poisoned(self, step, rng, gradients):
        output = learn(self, step, rng, gradients)
        if self.ranks.rank == 1 and 3 <= step < 3 + bad_steps:
            gradients[3] = np.inf
        return output

    monkeypatch.setattr(LanguageObjective, "learn", poisoned)
    for result in on_ranks(2, lambda _: fitted("text")):
        if bad_steps == 1:
            assert result[0].training_["skipped"] == 1
        else:
            assert "diverged at step 4" in str(result)


def test_only_the_used_rows_of_a_large_table_are_sent():
    def largest_message(_):
        model = fitted("sampled", {"batch_size": 2})[0]
        return max(current_ranks.get().link.summed) / model.info()["parameters"]

    assert on_ranks(2, largest_message)[0] < 0.5


@pytest.mark.parametrize(
    ("fit", "reason"),
    [
        (lambda r: LanguageModel(steps=2).fit(TEXT + "e" * r), "their data"),
        (lambda r: Classifier().fit(LINES, [0, 1] * 59 + [0, r]), "their data"),
        (lambda r: LanguageModel(hidden_size=8 + r).fit(TEXT), "hidden_size: rank 0 has 8, but"),
        (lambda r: LanguageModel(seed=r or None).fit(TEXT), "seed: rank 0 has None"),
        (lambda r: fitted(["text", "texts"][r]), "task: rank 0 has 'language'"),
    ],
)
def test_ranks_that_differ_stop_at_the_start(fit, reason):
    for error in on_ranks(2, fit):
        assert isinstance(error, InputError) and f"The ranks differ in {reason}" in str(error)


def test_ranks_with_different_init_models_stop_at_the_start():
    models = [fitted("text", {"seed": seed, "steps": 1})[0] for seed in (0, 1)]
    for error in on_ranks(2, lambda rank: LanguageModel(init=models[rank]).fit(TEXT)):
        assert "differ in the init model" in str(error)


@pytest.mark.parametrize(("loss", "batch_size"), [("mse", 7), ("ctc", 7), ("mse", 2)])
def test_a_network_is_fitted_from_the_first_ranks_weights(loss, batch_size):
    y = [
        [1 + i % 3] if loss == "ctc" else np.tanh(s[::2, :1]) * [1, 2, 3, 4]
        for i, s in enumerate(STEPS)
    ]

    def trained(rank):
        net = Network(strided, 3, 4, seed=rank, threads=1)
        return net.fit(STEPS, y, loss, steps=12, batch_size=batch_size)

    alone = trained(0)
    for net in on_ranks(3, trained):
        for name, weight in alone.state_dict().items():
            np.testing.assert_allclose(net.state_dict()[name], weight, atol=2e-4)
        np.testing.assert_allclose(losses(net), losses(alone), rtol=1e-4)
        assert net.info()["baseline_score"] == pytest.approx(alone.info()["baseline_score"])


@pytest.fixture(autouse=True)
def one_blas_thread():
    """These ranks share a process, so one's optimiser would change the BLAS threads of another."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.mark.skipif(sys.platform != "linux", reason="the local link is Linux's")
@pytest.mark.parametrize("size", [2, 3])
def test_the_local_link_moves_more_than_a_socket_holds(size):
    values = RNG.normal(size=(size, 3_000_001)).astype(np.float32)

    def work(rank):
        with closing(LocalLink(current_ranks.get(), nullcontext)) as link:
            total, few, first = values[rank].copy(), values[rank, :2].copy(), values[rank].copy()
            link.all_reduce(total)
            link.all_reduce(few)
            link.broadcast(first)
            return total, few, first, link.gather(values[rank, :5])

    results = on_ranks(size, work)
    for total, few, first, gathered in results:
        np.testing.assert_array_equal(total, results[0][0])
        np.testing.assert_allclose(total, values.sum(axis=0), atol=1e-6)
        np.testing.assert_allclose(few, values[:, :2].sum(axis=0), atol=1e-6)
        np.testing.assert_array_equal(first, values[0])
        np.testing.assert_array_equal(gathered, values[:, :5])


@pytest.mark.skipif(sys.platform != "linux", reason="the local link is Linux's")
def test_the_local_link_notices_a_rank_that_has_gone():
    def work(rank):
        with closing(LocalLink(current_ranks.get(), nullcontext)) as link:
            if rank:
                with pytest.raises(ConnectionError):
                    link.broadcast(np.zeros(3))

    on_ranks(2, work)


def test_ranks_whose_products_round_otherwise_keep_the_same_weights(monkeypatch):
    monkeypatch.setattr(reducer, "WORTH_MORE_MESSAGES", 2**60)

    def backend(model, precision, device=None):
        is_first = current_ranks.get().leads
        return make_backend(precision if is_first or precision != "int8" else "bfloat16", 1)

    monkeypatch.setattr(LanguageModel, "_backend", backend)
    (_, first), (_, second) = on_ranks(2, lambda _: fitted("text", {"precision": "int8"}))
    np.testing.assert_array_equal(first, second)


def test_ranks_on_other_devices_choose_the_same_defaults(monkeypatch):
    monkeypatch.setattr(LanguageModel, "_backend", lambda *_: make_backend("float32", 1))

    def work(rank):
        model = LanguageModel(device=["cpu", "cuda"][rank], hidden_size=8, max_time=5, seed=0)
        return model.fit(TEXT, callback=lambda progress: True).hyperparameters_

    first, second = on_ranks(2, work)
    assert first == second
