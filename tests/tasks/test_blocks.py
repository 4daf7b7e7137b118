"""Tasks with heads, and with a cell that runs inside a block."""

import numpy as np
import pandas as pd
import pytest

from greycells import Classifier, Forecaster, InputError, LanguageModel, Translator, load

TEXT = "the grey cell, a little brain, one must rely.\n" * 30


def test_a_language_model_of_blocks_saves_samples_and_goes_on_training(tmp_path):
    model = LanguageModel(cell="mamba", hidden_size=32, layers=2, heads=2, steps=60, seed=0)
    model.fit(TEXT).save(path := tmp_path / "mamba.model")
    loaded = load(path)
    assert (loaded.info()["cell"], loaded.info()["heads"]) == ("mamba", 2)
    assert loaded.network_.state_dict()["recurrent.block1.scan.l0.A_log"].shape == (64, 16)
    assert loaded.generate(TEXT[:10], 30, temperature=0) == TEXT[:40]
    assert loaded.stream().process(TEXT[:10])[-1].max() > 0.5
    assert LanguageModel(steps=2, dropout=0.1, init=path).fit(TEXT).info()["heads"] == 2
    with pytest.raises(InputError, match="heads"):
        LanguageModel(steps=2, heads=4, init=path).fit(TEXT)


def test_a_classifier_of_blocks_learns():
    X = np.random.default_rng(0).normal(size=(600, 8, 2))
    y = X[..., 0].sum(axis=1) > 0
    model = Classifier(cell="gated_deltanet", hidden_size=16, members=1, steps=150, seed=0)
    assert (model.fit(X[:500], y[:500]).predict(X[500:]) == y[500:]).mean() > 0.85


def test_a_translator_of_blocks_decodes_a_token_at_a_time():
    sources = ["a b", "b c a", "c", "b a"]
    targets = [source.upper() for source in sources]
    model = Translator(cell="gated_deltanet", hidden_size=16, steps=80, seed=0)
    assert list(model.fit(sources * 10, targets * 10).predict(sources)) == targets


def test_a_size_that_the_task_chooses_suits_the_heads():
    frame = pd.DataFrame({"day": pd.date_range("2020", periods=80), "load": np.sin(np.arange(80))})
    forecaster = Forecaster(horizon=4, heads=7, members=1, steps=2).fit(frame)
    for model in (forecaster, LanguageModel(heads=7, layers=1, steps=2).fit(TEXT)):
        assert (model.info()["heads"], model.info()["hidden_size"] % 7) == (7, 0)
    with pytest.raises(InputError, match="multiple of 7, such as 21"):
        LanguageModel(heads=7, hidden_size=16).fit(TEXT)
