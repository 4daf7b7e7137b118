"""No failure is smoothed over on the way from the data to an answer."""

import tracemalloc
from collections import namedtuple
from dataclasses import make_dataclass
from pathlib import Path

import numpy as np
import pytest

from greycells import Classifier, InputError, LanguageModel, Regressor
from greycells.tasks.classify.metrics import confusion
from greycells.tasks.supervised.scaling import Scaling
from greycells.training.digest import digest_of

TINY = {"steps": 2, "seed": 0, "members": 1, "hidden_size": 4}
RNG = np.random.default_rng(0)
ENGLISH = "it is the brain, the little grey cells on which one must rely.\n"


def test_a_constant_column_has_the_spread_1_and_a_faint_one_its_own():
    faint = RNG.normal(size=700) * 1e-20
    columns = [[9.99] * 700, [0.3, 0.1 + 0.2] * 350, [np.nan] * 700, faint, 1.7e9 + np.arange(700)]
    by = Scaling.of(np.column_stack(columns))
    assert by.spread == pytest.approx([1, 1, 1, faint.std(), np.arange(700).std()], abs=0)
    assert by.centre[0] == 9.99


def test_a_small_change_in_a_constant_input_is_a_small_change_in_the_answer():
    x = np.stack([RNG.normal(size=(100, 7)), np.full((100, 7), 9.99)], axis=2)
    model = Regressor(**TINY).fit(x, x[:, -1, 0])
    np.testing.assert_allclose(model.predict(np.add(x, [0, 0.01])), model.predict(x), atol=0.02)


def test_a_value_that_is_clipped_is_named(caplog):
    x = RNG.normal(size=(9, 3, 1))
    Regressor(**TINY).fit(x, x.sum(axis=(1, 2))).predict([[0, 1e9, 0]])
    assert "1 value lay over 10,000 standard deviations" in caplog.text


def with_weights(model, **values):
    parameters = model.executor_.parameters
    for name, weights in parameters.named(flat := parameters.values.copy()).items():
        for ending, value in values.items():
            if name.endswith(ending):
                weights[...] = value
    parameters.assign(flat)
    return model


@pytest.mark.parametrize("per_step", [True, False])
def test_an_overflow_is_an_error_that_names_the_step(per_step):
    x = RNG.normal(size=(9, 3, 1))
    model = Regressor(cell="indrnn", reservoir_size=0, **TINY).fit(
        x, x if per_step else x.sum(axis=(1, 2))
    )
    # Now h = 3 h + 3, so h is 1.5 * (3 ** step - 1), and float32 ends at 2.3 * 3 ** 80.
    with_weights(model, **{"": 3.0, "hidden.weight": 0.0, "output.weight": 1e-3})
    assert np.isfinite(model.predict([np.zeros(80)])).all()
    with pytest.raises(InputError, match="not finite at step 81 of input 2"):
        model.predict([np.zeros(5), np.zeros(1000)])


def test_no_answer_is_made_of_outputs_that_are_not_finite():
    classifier = with_weights(Classifier(**TINY).fit(["good", "bad"], [1, 0]), bias=np.nan)
    writer = with_weights(LanguageModel(steps=1, hidden_size=4).fit(ENGLISH), bias=np.nan)
    for ask in (
        lambda: classifier.predict(["good"]),
        lambda: classifier.predict_proba(["good"]),
        lambda: writer.predict("it"),
        lambda: writer.generate("it"),
        lambda: writer.generate("it", beam_size=2),
        lambda: writer.evaluate(ENGLISH),
        lambda: list(writer.score_lines([ENGLISH[:9]])),
    ):
        with pytest.raises(InputError, match="not finite"):
            ask()


def test_evaluating_never_holds_a_figure_for_each_example_and_class():
    x, y = RNG.normal(size=(20_000, 16, 1)), np.arange(20_000) % 300
    model = Classifier(reservoir_size=64, **TINY).fit(x[:600], y[:600])
    tracemalloc.start()
    result = model.evaluate(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 300 * 4
    assert sum(result["confusion"][7][given] for given in range(300)) == np.sum(y == 7)


def test_a_large_confusion_matrix_holds_no_zeros_and_still_gives_them():
    matrix = confusion(range(5000), [1, 1, 2], [3, 3, 2])
    assert (matrix[1][3], matrix[1][4], sum(map(len, matrix.values()))) == (2, 0, 2)


def test_unknown_characters_cost_as_much_as_one_seen_once():
    model = LanguageModel(hidden_size=8, steps=30, seed=0).fit(text := ENGLISH * 9)
    english, russian = model.evaluate(ENGLISH), model.evaluate("серые клетки, и всё.\n")
    known = model.evaluate(" ,  .\n")
    nats = known["loss"] * known["tokens"] + 15 * np.log(len(text) - 1)
    assert (russian["unknown"], russian["tokens"]) == (15, 20)
    assert russian["loss"] == pytest.approx(nats / 20) and russian["loss"] > english["loss"]
    assert russian["bits_per_character"] == pytest.approx(nats / 20 / np.log(2))


def test_a_model_that_expects_unknown_words_gains_nothing_by_them():
    text = ENGLISH * 9 + " ".join(f"w{n}" for n in range(500))
    model = LanguageModel(tokens="word", vocabulary_size=16, hidden_size=8, steps=30, seed=0)
    english, russian = map(model.fit(text).evaluate, (ENGLISH, "серые клетки " * 9 + "мозга"))
    assert russian["loss"] >= np.log(model.schema_.tokens_seen) - 1e-5 > english["loss"]
    letters, characters = 9 * 11 + 5, 9 * 13 + 5 - len("<unk>")  # the first token is given
    bits = russian["loss"] * russian["tokens"] / np.log(2) + 8 * letters
    assert russian["bits_per_character"] == pytest.approx(bits / characters)
    assert russian["bits_per_character"] > english["bits_per_character"]


def test_a_digest_is_of_the_values_and_not_of_their_classes():
    values = np.arange(6.0).reshape(2, 3)
    holders = namedtuple("Old", "x y"), make_dataclass("Moved", ["items", "answers"])
    same = {digest_of(holder(["a\udc80"], np.asfortranarray(values))) for holder in holders}
    assert same == {digest_of((["a\udc80"], values))}
    others = (["a\udc80"], values.reshape(3, 2)), (["a", "\udc80"], values), (["a\udc80"], -values)
    assert len(same | set(map(digest_of, others))) == 4


def test_a_checkpoint_without_a_digest_gets_a_notice_and_refuses_another_schema(tmp_path, caplog):
    from greycells.migration import open_model
    from greycells.storage.model_file import write_model

    texts, run = ["good", "bad"], {"checkpoint": Path(tmp_path, "c")}
    Classifier(**TINY).fit(texts, [1, 0], callback=lambda _: True, **run)
    file = open_model(run["checkpoint"])
    file.description["checkpoint"]["data_digest"] = None  # as version 1 is opened
    write_model(run["checkpoint"], file.kind, file.description, file.tensors)
    with pytest.raises(InputError, match=r"data has changed.*label 2"):
        Classifier().fit(texts, [1, 2], resume=True, **run)
    assert Classifier().fit(texts, [1, 0], resume=True, **run).training_["finished"]
    assert "cannot be computed again" in caplog.text
