"""Each causal task streams what its `predict` gives, and the others say why they cannot."""

import numpy as np
import pandas as pd
import pytest

from greycells import Classifier, Forecaster, InputError, Regressor, Tagger, Translator


def test_language_model_agrees_with_pytorch(model, torch_twin):
    text = "the grey cell, one must"
    ids, stream = model.tokenizer_.encode(text), model.stream()
    found = np.vstack([stream.step(text[0]), stream.step(ids[1]), stream.process(text[2:])])
    np.testing.assert_allclose(found, np.exp(torch_twin(model)(ids)), atol=1e-5)
    with pytest.raises(InputError, match="one token"):
        stream.step("the")


def test_a_model_of_lines_starts_at_the_start_of_a_line(line_model):
    stream = line_model.stream()
    stream.process("jojo")
    stream.reset()
    ((token, chance),) = line_model.predict("el", top_k=1)
    chances = stream.process("el")[-1]
    assert line_model.tokenizer_.decode([chances.argmax()]) == token
    assert chances.max() == pytest.approx(chance, abs=1e-5)


@pytest.mark.parametrize("weights", ["bfloat16", "int8"])
def test_sampling_with_smaller_weights(model, weights):
    greedy = model.generate("the gr", 7, temperature=0, weights=weights)
    assert greedy == "the grey cell"
    assert model.generate("the gr", 7, temperature=0, weights=weights, count=2) == [greedy] * 2


@pytest.mark.parametrize("outputs", [(), (2,)])
def test_regressor_far_from_zero(outputs):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((30, 20, 3))
    y = 1e9 + X.cumsum(axis=1)[..., :2][..., slice(None) if outputs else 0]
    X = X * [1, 1e-3, 50] + [0, 1e6, 0]
    model = Regressor(hidden_size=8, layers=2, members=2, steps=30, seed=0, per_step=True)
    model.fit(X, y)
    X[0, 1, 2] = X[0, 9, 0] = np.nan
    expected, stream = model.predict(X[:2]), model.stream()
    found = np.concatenate([[stream.step(x) for x in X[0, :3]], stream.process(X[0, 3:])])
    np.testing.assert_allclose(found, expected[0], rtol=0, atol=1e-4)
    np.testing.assert_allclose(model.stream(batch=2).process(X[:2]), expected, rtol=0, atol=1e-4)
    before = stream.state
    with pytest.raises(InputError, match="finite"):
        stream.step(np.array([0, np.inf, 0]))
    assert np.array_equal(stream.state, before)


def test_forecaster_goes_on_from_its_series():
    rng, days = np.random.default_rng(0), np.arange(420)
    wave = np.sin(days * 2 * np.pi / 7)
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2020-01-01", periods=len(days)),
            "a": 10 + wave + 0.1 * rng.standard_normal(len(days)),
            "b": wave**2 + 0.1 * rng.standard_normal(len(days)),
        }
    )
    frame.loc[405, ["a", "b"]] = np.nan
    model = Forecaster(horizon=5, steps=40, members=1, seed=0).fit(frame[:400])
    rows, stream = frame[["a", "b"]].to_numpy(), model.stream()
    first = stream.step(rows[400])
    twin, state = stream.fork(), stream.state
    rest = stream.process(rows[401:])
    for found, end in ((first, 401), (rest[-1], 420)):
        np.testing.assert_allclose(found, model.predict(frame[:end])[["a", "b"]], atol=1e-5)
    np.testing.assert_allclose([twin.step(row) for row in rows[401:]], rest, atol=1e-5)
    with pytest.raises(InputError, match="A row holds a, b"):
        stream.step([1.0])
    stream.state = state
    assert np.array_equal(stream.process(rows[401:]), rest)
    stream.reset()
    assert np.array_equal(stream.step(rows[400]), first)


@pytest.mark.parametrize("task", [Classifier, Tagger, Translator])
def test_the_other_tasks_read_both_ways(task):
    with pytest.raises(InputError, match="bidirectional"):
        task().stream()


def test_what_a_masked_array_hides_is_missing():
    values = np.random.default_rng(0).normal(size=(12, 8, 2))
    masked = np.ma.array(np.where(values > 1.5, 1e4, values), mask=values > 1.5)

    def predictions(x):
        model = Regressor(per_step=True, steps=2, members=1, hidden_size=8, seed=0)
        return model.fit(x, x).predict(x)

    np.testing.assert_array_equal(predictions(masked), predictions(masked.filled(np.nan)))
