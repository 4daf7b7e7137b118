"""How fast a language model goes on from an `init` model."""

import pytest

from greycells import LanguageModel


def test_known_tokens_are_tuned_gently(text, model):
    tuned = LanguageModel(init=model, steps=1).fit(text)
    assert tuned.info()["learning_rate"] == pytest.approx(model.info()["learning_rate"] / 4)


def test_new_tokens_are_learned_sooner_than_from_nothing(text, model):
    new_text = text.translate(str.maketrans("eil", "эил"))
    tuned = LanguageModel(init=model, steps=40, seed=0).fit(new_text)
    fresh = LanguageModel(hidden_size=32, layers=1, steps=40, seed=0).fit(new_text)
    gentle = LanguageModel(init=model, steps=40, seed=0, learning_rate=0.007 / 4).fit(new_text)
    losses = [each.evaluate(new_text)["loss"] for each in (tuned, fresh, gentle)]
    assert losses[0] < min(losses[1], losses[2] / 1.5)
