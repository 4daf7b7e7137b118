import unicodedata

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, f1_score

from greycells import Classifier, InputError, Regressor, Tagger, Translator
from greycells.training.ensemble import folds

RNG = np.random.default_rng(0)
TEXTS = [
    f"{RNG.choice(['a', 'the'])} {mood} film" for mood in ["good", "great", "bad", "dull"] * 20
]
LABELS = ["up", "up", "down", "down"] * 20
QUICK = {"steps": 60, "seed": 0, "members": 1, "hidden_size": 16}


@pytest.fixture(scope="module")
def classifier():
    return Classifier(**QUICK).fit(TEXTS, LABELS)


def test_an_empty_or_strange_text_still_gets_its_prediction_in_order(classifier):
    texts = ["good", "", "   ", "映画 🙂", "dull", "x" * 100_000, "bad " * 50_000]
    probabilities = classifier.predict_proba(texts)
    assert probabilities.shape == (7, 2)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert classifier.predict(texts)[[0, 4, 6]].tolist() == ["up", "down", "down"]
    assert classifier.predict([]).shape == (0,)


def test_the_scores_are_scikit_learns_and_an_unseen_label_counts_as_wrong(classifier, caplog):
    texts, labels = ["good", "bad", "great", "dull", "good"], ["up", "up", "meh", "down", "up"]
    result, given = classifier.evaluate(texts, labels), classifier.predict(texts)
    assert result["accuracy"] == 0.6
    assert result["macro_f1"] == pytest.approx(f1_score(labels, given, average="macro"))
    expected = confusion_matrix(labels, given, labels=list(result["confusion"]))
    assert [list(row.values()) for row in result["confusion"].values()] == expected.tolist()
    assert "meh" in caplog.text


def test_a_rare_class_is_not_drowned():
    rng, rare = np.random.default_rng(0), np.arange(3000) % 25 == 0
    x = rng.normal(size=(3000, 1, 1)) + 2.0 * rare[:, None, None]
    model = Classifier(**QUICK | {"steps": 300, "members": 3}).fit(x[:2000], rare[:2000])
    assert model.predict(x[2000:]).dtype == bool
    assert f1_score(rare[2000:], model.predict(x[2000:])) > 0.35


@pytest.mark.parametrize(
    ("task", "x", "y", "message"),
    [
        (Classifier, ["a", "b"], ["x", "x"], "nothing to tell apart"),
        (Classifier, ["a", "b"], ["x"], "same number"),
        (Classifier, ["a", None], ["x", "y"], "among texts"),
        (Classifier, ["a", "b"], ["x", float("nan")], r"y\[1\]"),
        (Classifier, "ab", ["x", "y"], "a list"),
        (Classifier, [np.ones((2, 3)), np.ones((2, 4))], [0, 1], "Sequence 1"),
        (Classifier, list(map(str, range(99))), list(range(99)), "regressor"),
        (Regressor, ["a", "b"], ["x", "y"], "classifier"),
        (Regressor, ["a", "b"], [1, np.nan], r"y\[1\]"),
        (Regressor, [np.ones(3), np.ones(4)], [np.ones(3), np.ones(2)], "as many rows"),
        (Tagger, [["a", "b"]], [["X"]], "2 word"),
        (Tagger, ["a b"], [["X", "Y"]], "list of strings"),
        (Tagger, [["a", "b"]], [["X", "X"]], "Every word"),
        (Translator, ["a", "b"], ["x"], "same number"),
        (Translator, ["a" * 6000], ["x"], "limit"),
    ],
)
def test_bad_data_is_refused_before_training(task, x, y, message):
    with pytest.raises(InputError, match=message):
        task().fit(x, y)


def test_the_wrong_kind_of_input_is_refused(classifier):
    with pytest.raises(InputError, match="reads texts"):
        classifier.predict(np.ones((2, 3, 4)))


def test_units_and_missing_values_do_not_matter():
    x = np.random.default_rng(0).normal(size=(100, 5, 2))
    y = x[:, :, 0].sum(axis=1)
    plain = Regressor(**QUICK).fit(x, y).predict(x)
    model = Regressor(**QUICK).fit(x * [1e-6, 1e3] + 5, y * 10 + 1e9)
    scaled = (model.predict(x * [1e-6, 1e3] + 5) - 1e9) / 10
    assert np.abs(scaled - plain).mean() < 0.05 * y.std()
    assert np.isfinite(model.predict(np.array([[[np.nan, 1e300]] * 5]))).all()


def test_a_long_signal_is_learned_and_predicted_with_the_state_carried():
    from scipy.signal import lfilter

    x = np.random.default_rng(0).normal(size=(2, 40_000))
    y = lfilter([0.3], [1, -0.7], np.tanh(2 * x))
    model = Regressor(steps=200, hidden_size=12, seed=0, learning_rate=0.02).fit(x[:1], y[:1])
    predicted = model.predict(x[1:])
    assert predicted.shape == (1, 40_000)
    assert np.abs(predicted - y[1:]).max() < 0.3  # a state lost at any seam would show here
    np.testing.assert_allclose(model.predict(x[1:, :100])[0], predicted[0, :100], atol=1e-5)


def test_a_tagger_reads_words_that_it_has_never_seen_by_their_letters():
    rng = np.random.default_rng(0)
    stems = ["".join(rng.choice(list("bcdfgaeiou"), 5)) for _ in range(400)]
    kinds = rng.integers(3, size=400)
    words = [
        [stem + "ing", stem.title(), stem][kind] for stem, kind in zip(stems, kinds, strict=True)
    ]
    sentences = np.reshape(words, (100, 4))
    tags = np.array(["B-verb", "B-name", "O"])[kinds].reshape(100, 4)
    model = Tagger(**QUICK | {"steps": 150}).fit(sentences[:80], tags[:80])
    assert model.evaluate(sentences[80:], tags[80:])["span_f1"] > 0.9
    assert model.predict([[], ["Zork"]]) == [[], ["B-name"]]


def test_validation_never_shares_a_source_with_training():
    sources = [f"s{i % 60}".upper() if i > 150 else f"s{i % 60}" for i in range(300)]
    data = sources, [f"t{i}" for i in range(300)]
    model = Translator(steps=2, hidden_size=8).fit(*data)
    ((learned, held),) = folds(model._encode(data), 1, seed=0)
    assert len(held) == 30
    assert not {sources[i].lower() for i in learned} & {sources[i].lower() for i in held}
    assert model.predict(["", "s1 ☃"])[0] == ""


def test_a_mistake_in_a_call_to_fit_is_named():
    with pytest.raises(InputError, match=r"X\[2\] is nan"):
        Classifier(**QUICK).fit(["good", "bad", np.nan], [1, 0, 1])
    with pytest.raises(InputError, match="valid must be a pair"):
        Classifier(**QUICK).fit(TEXTS, LABELS, valid=TEXTS)
    with pytest.raises(InputError, match="epochs"):
        Classifier(**QUICK).fit(TEXTS, LABELS, epochs=3)


def test_outputs_as_many_as_the_steps_are_refused_until_per_step_says():
    x = np.random.default_rng(0).normal(size=(200, 3, 1))
    y = x[:, ::-1, 0]  # the first output is the last step, which no causal model can know
    with pytest.raises(InputError, match=r"\(200, 3\).*per_step=True.*per_step=False"):
        Regressor(**QUICK).fit(x, y)
    assert Regressor(**QUICK | {"steps": 1}).fit(x, y[..., None]).info()["per_step"]
    steps = Regressor(per_step=True, **QUICK | {"steps": 1}).fit(x, y)
    assert Regressor(init=steps, steps=1).fit(x, y).predict(x).shape == y.shape
    model = Regressor(per_step=False, **QUICK | {"steps": 150}).fit(x, y, valid=(x, y))
    assert model.evaluate(x, y)["r2"] > 0.9
    with pytest.raises(InputError, match=r"y\[0\].*each step"):
        Regressor(per_step=True).fit(x, y[:, :2])


def test_a_model_of_sequences_is_scored_on_those_as_long_as_its_outputs():
    x = np.random.default_rng(0).normal(size=(30, 5, 1))
    model = Regressor(**QUICK | {"steps": 1}).fit(x, y := x[:, :3, 0])
    errors = model.predict(x[:, :3]) - y
    assert model.evaluate(x[:, :3], y)["mae"] == pytest.approx(np.abs(errors).mean())


def test_accents_mean_the_same_composed_or_not():
    texts = ["déjà été", "deja ete"] * 20
    model = Classifier(**QUICK).fit(texts, ["accents", "none"] * 20)
    composed, apart = model.predict_proba([texts[0], unicodedata.normalize("NFD", texts[0])])
    np.testing.assert_allclose(composed, apart, atol=1e-6)


def test_a_translation_keeps_its_joiners_and_reads_accents_either_way():
    sources, targets = ["I go", "été"], ["می\u200cروم", "summer"]
    model = Translator(hidden_size=32, embedding_size=32, steps=150, seed=0).fit(sources, targets)
    assert model.predict(["I go", unicodedata.normalize("NFD", "été")]) == targets
