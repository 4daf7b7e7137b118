"""What training says of its data before the first step, and of its score after the last."""

import logging

import numpy as np
import pytest

from greycells import Classifier, InputError, LanguageModel, Regressor, load

QUICK = {"steps": 60, "seed": 0, "members": 1, "hidden_size": 16}
RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4, 2))
NOISE = "".join(RNG.choice(list("aaabbc "), 6000))


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "greycells")
    return caplog


def test_a_classifier_shows_its_classes_and_an_example_before_the_first_step(said):
    texts, labels, before = (
        ["so\x1b[2J good", "bad", "bad too"] * 4,
        ["up", "down", "Down "] * 4,
        [],
    )
    Classifier(**QUICK).fit(texts, labels, callback=lambda _: before.append(said.text) or True)
    assert "12 examples: texts of 1 to" in before[0]
    assert "3 classes: 'up' (4), 'down' (4), 'Down ' (4)." in before[0]
    assert "'so\\x1b[2J good' -> 'up'" in before[0]
    assert "nearly the same name: 'down' (4) and 'Down ' (4)" in before[0]


def test_accuracy_stands_beside_that_of_the_commonest_class(said, tmp_path):
    y = X[:, 0, 0] > 0.3
    model = Classifier(**QUICK).fit(X[:400], y[:400], valid=(X[400:], y[400:]))
    model.save(tmp_path / "model")
    info = load(tmp_path / "model").info()
    assert info["score"] == pytest.approx(model.score(X[400:], y[400:]))
    assert info["baseline_score"] == pytest.approx(1 - y[400:].mean())
    assert info["beats_baseline"] and info["validated_on"] == "held-out data"
    assert f"Validation accuracy: {info['score']:#.4g}, against" in said.text
    assert "not beaten" not in said.text


def test_unbalanced_classes_count_alike():
    from sklearn.metrics import balanced_accuracy_score

    y = X[:, 0, 0] > 1.2
    model = Classifier(**QUICK).fit(X[:400], y[:400], valid=(X[400:], y[400:]))
    wanted = balanced_accuracy_score(y[400:], model.predict(X[400:]))
    assert (model.info()["score"], model.info()["baseline_score"]) == pytest.approx((wanted, 0.5))


def test_a_regressor_is_compared_with_the_training_mean_in_its_own_units(said):
    y = 1000 + 50 * X[:, -1] * [1, 3]
    model = Regressor(**QUICK).fit(X[:400], y[:400], valid=(X[400:], y[400:]))
    info, of_mean = model.info(), np.mean((y[400:] - y[:400].mean(axis=0)) ** 2)
    assert info["score"] == pytest.approx(model.evaluate(X[400:], y[400:])["mse"], rel=1e-4)
    assert info["baseline_score"] == pytest.approx(of_mean, rel=1e-4)
    assert f"2 targets for each example, from {y[:400].min():.6g} to" in said.text


def test_a_language_model_is_compared_with_token_frequencies():
    text, later = "aab" * 400, "baa" * 50 + "b"
    info = LanguageModel(hidden_size=8, steps=60, seed=0).fit(text, valid=later).info()
    entropy = -(2 / 3 * np.log(2 / 3) + 1 / 3 * np.log(1 / 3))
    assert info["baseline_score"] == pytest.approx(entropy, rel=1e-3)
    assert info["beats_baseline"] and info["score"] == info["valid_loss"]


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (Classifier(**QUICK), (X, RNG.integers(2, size=600))),
        (Regressor(**QUICK), (X, RNG.normal(size=600))),
        (LanguageModel(hidden_size=8, steps=60, seed=0), (NOISE,)),
    ],
)
def test_a_model_of_noise_is_said_not_to_beat_the_baseline(model, data, caplog):
    assert model.fit(*data).info()["beats_baseline"] is False
    assert "has not beaten the baseline" in caplog.text


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (Classifier(**QUICK), (["good", "bad"] * 30, [1, 0] * 30)),
        (LanguageModel(hidden_size=8, steps=5), ("little grey cells",)),
    ],
)
def test_a_training_score_is_not_called_validation(model, data, said):
    assert model.fit(*data).info()["validated_on"] == "training data"
    assert "Nothing was held out" in said.text and "Validation" not in said.text


def test_a_refused_fit_leaves_the_model_as_it_was():
    model = Classifier(**QUICK | {"steps": 2}).fit(["good", "bad"], [1, 0])
    before = model.predict_proba(["good"])
    with pytest.raises(InputError, match="not among"):
        model.fit(["a", "b"], ["x", "y"], valid=(["c"], ["z"]))
    assert np.array_equal(model.predict_proba(["good"]), before)
