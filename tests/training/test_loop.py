import errno
import json
import os
import signal

import numpy as np
import pytest

from greycells import InputError, LanguageModel, TrainingError, load
from greycells.tasks.language.objective import LanguageObjective
from greycells.training import loop

RNG = np.random.default_rng(0)
TEXT = " ".join(RNG.choice(["grey", "cells", "little", "brain.\n", "rely"], 1500))
WORDS = " ".join(f"a{i} b{i}" for i in RNG.integers(700, size=6000))
NOISE = "".join(RNG.choice(list("abcdefgh"), 1500))


def pause_at(step):
    return lambda progress: progress.step == step


def same_weights(a, b):
    first, second = a.to_file().tensors, b.to_file().tensors
    return all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (TEXT, {"cell": "lstm", "layers": 2}),
        (TEXT, {"lines": True}),
        (WORDS, {"tokens": "word", "softmax": "sampled"}),
    ],
    ids=["carried", "lines", "sampled"],
)
def test_a_resumed_run_ends_on_the_same_bits(tmp_path, text, settings):
    settings = settings | {"hidden_size": 24, "steps": 200, "dropout": 0.2, "seed": 5}
    latest = {}

    def fit(model, name, **options):
        def keep(progress):
            if progress.done == 1:
                latest[name] = model.executor_.parameters.values.copy()

        return model.fit(text, callback=keep, log=tmp_path / name, **options)

    whole = fit(LanguageModel(**settings), "whole")
    half = LanguageModel(**settings).fit(text, callback=pause_at(100), checkpoint=tmp_path / "c")
    assert half.training_["steps"] == load(tmp_path / "c").training_["steps"] == 100
    resumed = fit(LanguageModel(), "resumed", checkpoint=tmp_path / "c", resume=True)
    assert np.array_equal(latest["whole"], latest["resumed"])
    assert same_weights(whole, resumed)
    logs = [list(map(json.loads, (tmp_path / name).read_text().splitlines())) for name in latest]
    assert [entry["train_loss"] for entry in logs[0]] == [entry["train_loss"] for entry in logs[1]]
    assert logs[0] == whole.training_["history"]


def test_resuming_is_refused_without_a_checkpoint_or_with_changes(tmp_path):
    resume = {"checkpoint": tmp_path / "c", "resume": True}
    with pytest.raises(InputError, match="no checkpoint"):
        LanguageModel().fit(TEXT, **resume)
    LanguageModel(hidden_size=8, steps=20).fit(
        TEXT, callback=pause_at(5), checkpoint=tmp_path / "c"
    )
    with pytest.raises(InputError, match="data has changed"):
        LanguageModel().fit(TEXT.replace("grey", "gery", 1), **resume)
    with pytest.raises(InputError, match="hidden_size=8, not 9"):
        LanguageModel(hidden_size=9).fit(TEXT, **resume)
    assert LanguageModel(hidden_size=8, steps=30).fit(TEXT, **resume).training_["steps"] == 30


def test_a_full_disk_leaves_the_checkpoint_before_it_whole(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SHARE", 1e9)

    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill_the_disk(progress):
        if progress.step == 8:
            monkeypatch.setattr(os, "fsync", no_space)

    model = LanguageModel(hidden_size=8, steps=20)
    model.fit(TEXT, callback=fill_the_disk, checkpoint=tmp_path / "c")
    assert model.training_["finished"] and "No space left" in caplog.text
    assert load(tmp_path / "c").training_["steps"] == 7
    assert os.listdir(tmp_path) == ["c"]  # noqa: PTH208


def poison(monkeypatch, steps):
    learn = LanguageObjective.learn

    def poisoned(self, step, rng, gradients):
        output = learn(self, step, rng, gradients)
        if step in steps:
            gradients[3] = np.nan
            self.carry({name: np.nan * state for name, state in self.carried().items()})
        return output

    monkeypatch.setattr(LanguageObjective, "learn", poisoned)


def test_one_bad_batch_is_skipped_and_counted(monkeypatch, caplog):
    poison(monkeypatch, {10})
    model = LanguageModel(hidden_size=16, steps=80, seed=0).fit(TEXT)
    assert model.training_["skipped"] == 1
    assert "Skipped 1 step" in caplog.text
    assert model.evaluate(TEXT)["loss"] < 0.8


def test_divergence_names_the_step_and_keeps_the_best_model(monkeypatch):
    poison(monkeypatch, range(60, 999))
    model = LanguageModel(hidden_size=16, steps=200, seed=0)
    with pytest.raises(TrainingError, match="diverged at step 61"):
        model.fit(TEXT)
    assert model.evaluate(TEXT)["loss"] < 1.2


@pytest.mark.parametrize("rate", [1e3, 1e11])
def test_an_absurd_learning_rate_is_divergence(rate):
    model = LanguageModel(hidden_size=16, steps=100, learning_rate=rate, seed=0)
    with pytest.raises(TrainingError, match="diverged"):
        model.fit(TEXT)
    assert model.evaluate(TEXT)["loss"] < 4


def test_overfitting_stops_early_with_the_best_weights():
    model = LanguageModel(hidden_size=64, steps=1500, dropout=0, seed=0)
    model.fit(NOISE[:1200], valid=NOISE[1200:1400])
    losses = [entry["valid_loss"] for entry in model.training_["history"] if entry["valid_loss"]]
    assert model.training_["steps"] < 750
    assert model.evaluate(NOISE[1200:1400])["loss"] <= min(losses) + 1e-6 < losses[-1]


def test_the_schedule_fits_into_the_time(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(loop.time, "perf_counter", lambda: now[0])

    def a_tenth_of_a_second(_):
        now[0] += 0.1

    LanguageModel(hidden_size=8, steps=1).fit(TEXT)  # compiling is off the clock
    model = LanguageModel(hidden_size=8, max_time=10).fit(TEXT, callback=a_tenth_of_a_second)
    rates = [entry["learning_rate"] for entry in model.training_["history"]]
    assert 9.5 < model.training_["seconds"] <= 10.1
    assert rates[-1] < max(rates) / 20


def test_ctrl_c_waits_for_the_step_and_leaves_a_model(tmp_path):
    def press(progress):
        if progress.step == 40:
            signal.raise_signal(signal.SIGINT)

    model = LanguageModel(hidden_size=16, steps=1000, seed=0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(TEXT, callback=press, checkpoint=tmp_path / "c")
    assert model.training_["best_step"] == load(tmp_path / "c").training_["steps"] == 40
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
