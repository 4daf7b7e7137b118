"""The report's numbers, against the library's own answers and against finite differences."""

import numpy as np
import pytest

from greycells import Recurrent, cell
from greycells.data.ragged import Ragged
from greycells.inspector import influence
from greycells.inspector.strand import MOST_STEPS
from greycells.inspector.subject import Request
from greycells.inspector.subjects.forecast import Forecasting
from greycells.layers.tape import Tape
from greycells.tasks.supervised.calibration import log_softmax
from greycells.tasks.supervised.ensemble import Examples
from greycells.tasks.translate.model import encoded


@cell
def linear(p, x, h):
    return p.vector("w") * h + x


def linear_layer(*weights):
    layer = Recurrent(linear, len(weights), len(weights), precision="float64")
    layer.load_state_dict({"l0.w": weights})
    return layer


def by_differences(function, x, step):
    """For each row of x, the length of the gradient of each of the function's results."""
    x, slopes = np.array(x, np.float64), []
    for place in np.ndindex(x.shape):
        nudge = np.zeros_like(x)
        nudge[place] = step
        slopes.append((function(x + nudge) - function(x - nudge)) / (2 * step))
    return np.linalg.norm(np.reshape(slopes, (*x.shape, -1)), axis=1).T


def influence_table(report):
    """(predictions, steps), with NaN where nothing was measured."""
    found = report.data["influence"]
    table = np.full((len(found["names"]), len(report.data["strands"][0]["tokens"])), np.nan)
    for row, first, sizes in zip(table, found["first"], found["sizes"], strict=True):
        row[max(first, 0) : first + len(sizes)] = sizes[max(-first, 0) :]
    return table


def with_weights(model, name, rows, values):
    """A copy of a task, with other values in some rows of one table."""
    file = model.to_file()
    table = file.tensors[name].copy()
    table[rows] = values
    file.tensors[name] = table
    return type(model).from_file(file)


def in_float64(layer):
    twin = Recurrent(layer.cell, 2, 5, 2, layer.bidirectional, precision="float64")
    twin.load_state_dict(layer.state_dict())
    return twin


@pytest.mark.parametrize("kind", ["layer", "both ways"])
def test_gates_are_the_layers_own_trace(case, kind):
    layer, x, report = case(kind)
    shown = {
        f"l{each['level']}{'_reverse' * each['reverse']}.{name}": values
        for each in report.data["strands"][0]["layers"]
        for name, values in each["signals"].items()
    }
    traces = layer.trace(x[None])[2]
    assert shown.keys() == traces.keys()
    for name, values in traces.items():
        np.testing.assert_allclose(shown[name], values[0], atol=1e-6)


@pytest.mark.parametrize("kind", ["layer", "both ways"])
def test_a_layers_influence_matches_finite_differences(case, kind):
    layer, x, report = case(kind)
    twin = in_float64(layer)
    wanted = by_differences(lambda x: np.linalg.norm(twin(x[None])[0][0], axis=1), x, 1e-6)
    np.testing.assert_allclose(np.nan_to_num(influence_table(report)), wanted, 1e-3, 1e-7)


def test_short_windows_cut_influence_off_but_do_not_change_it(case, monkeypatch):
    layer, x, whole = case("layer")
    monkeypatch.setattr(influence, "WORK", 1)
    report = layer.inspect(x)
    table = influence_table(report)
    assert np.isfinite(table).sum(axis=1).tolist() == [1, 2, 3, 4, 4, 4, 4, 4, 4]
    np.testing.assert_allclose(table, influence_table(whole) + 0 * table, 1e-5)
    assert "3 steps back" in report.data["influence"]["limit"]


def test_a_language_models_influence_matches_finite_differences(case):
    model, text = case("language")[0], "the brain,"  # no token twice, so a row is a position
    ids, weights = model.tokenizer_.encode(text), model.to_file().tensors
    twin = Recurrent("lstm", weights["embedding.weight"].shape[1], 12, 2, precision="float64")
    twin.load_state_dict({name: a for name, a in weights.items() if name.startswith("l")})
    output = weights.get("softmax.weight", weights["embedding.weight"])

    def log_probabilities(x):
        logits = twin(x[None])[0][0, :-1] @ output.T + weights["softmax.bias"]
        return logits[np.arange(len(logits)), ids[1:]] - np.logaddexp.reduce(logits, axis=1)

    wanted = by_differences(log_probabilities, weights["embedding.weight"][ids], 1e-6)
    found = np.nan_to_num(influence_table(model.inspect(text)))
    np.testing.assert_allclose(found[:-1], wanted, 1e-3, 1e-6)


@pytest.mark.parametrize("kind", ["regress", "follow"])
def test_a_regressors_influence_matches_finite_differences(case, kind):
    model, x, report = case(kind)
    spread = np.array(model.schema_.numbers.spread)  # the network reads scaled numbers
    wanted = by_differences(lambda z: model.predict([z * spread])[0], x / spread, 2e-3)
    np.testing.assert_allclose(influence_table(report), wanted, 0.02, 2e-3)


@pytest.mark.parametrize("kind", ["classify", "tag"])
def test_influence_on_words_matches_finite_differences(case, kind):
    """A word's vector is a sum of rows, one of which no other word of this input has."""
    model, words = case(kind)[0], ["little", "grey", "rely"]
    member = model.hyperparameters_.members - 1
    report = model.inspect(words if kind == "tag" else " ".join(words), member=member)
    encoded = (model.schema_.words if kind == "tag" else model.reader_.words).encode([words])
    bags = encoded.take(np.arange(1))
    rows = bags.features[bags.is_identity][: len(words)]
    name = f"m{member}.embedding.weight"
    if kind == "tag":
        answers = np.arange(3), [model.tags_.index(tag) for tag in model.predict([words])[0]]
    else:
        answers = 0, np.argsort(-model.predict_proba([" ".join(words)])[0])

    def log_probabilities(values):
        ensemble = with_weights(model, name, rows, values).ensemble_
        logits = ensemble.outputs(Examples(encoded), members=slice(member, member + 1))
        return log_softmax(logits.astype(np.float64))[answers]

    wanted = by_differences(log_probabilities, model.to_file().tensors[name][rows], 1e-3)
    np.testing.assert_allclose(influence_table(report), wanted, 0.03, 1e-3)


def test_a_translators_influence_matches_finite_differences(case):
    model = case("translate")[0]
    source = encoded(model._tokenizers[0], ["one must rely"])
    assert len(set(source.values)) == len(source.values)
    first = Ragged.of([np.array(model._search(source)[0][:1], np.int32)])

    end = np.int32(model._tokenizers[1].newline)

    def log_probability(values):
        ensemble = with_weights(model, "m0.source.weight", source.values, values).ensemble_
        network, tape = ensemble.members[0], Tape(ensemble.backend)
        start = Ragged.of([np.array([end])])
        x, _ = network.decode(tape, network.encode(tape, source), start, start.sequences.owners)
        return -np.float64(network.softmax.losses(x.value, first.values))

    table = model.to_file().tensors["m0.source.weight"]
    wanted = by_differences(log_probability, table[source.values], 1e-2) / (12**0.5 / 2)
    found = influence_table(model.inspect("one must rely"))
    np.testing.assert_allclose(found[:1], wanted, 0.03, 2e-4)


def test_a_forecasters_influence_matches_finite_differences(case):
    model, history, report = case("forecast")
    network, batch = (
        model.ensemble_.members[0],
        Forecasting(model, Request(history)).windows.take([0]),
    )

    def corrections(segments):
        changed = batch._replace(segments=segments.astype(np.float32))
        return network(Tape(model.ensemble_.backend), changed).value[0, :8].astype(np.float64)

    wanted = by_differences(corrections, batch.segments, 1e-2)
    assert wanted.max() > 1e-3
    np.testing.assert_allclose(influence_table(report), wanted, 0.02, 2e-5)


def test_a_chains_influence_matches_finite_differences(case):
    chain, x, report = case("chain")
    twin = chain.with_precision("float64")
    order = np.argsort(-twin(x[None])[0][0])
    wanted = by_differences(lambda x: twin(x[None])[0][0, order], x, 1e-6)
    # Its first link reads backwards, and the page shows the input in that order.
    np.testing.assert_allclose(influence_table(report), wanted[:, ::-1], 1e-3, 1e-7)

    chain, ids, report = case("chain of tokens")
    twin, weights = chain.with_precision("float64"), chain.state_dict()

    def lengths(table):
        twin.load_state_dict(weights | {"embedding.weight": table})
        return np.linalg.norm(twin(ids[None])[0][0], axis=1)

    wanted = by_differences(lengths, weights["embedding.weight"], 1e-6)[:, ids]
    np.testing.assert_allclose(np.nan_to_num(influence_table(report)), wanted, 1e-3, 1e-7)


@pytest.mark.parametrize(
    ("w", "verdict"),
    [
        (0.001, "vanishing"),
        (0.9, "vanishing"),
        (0.95, "stable"),
        (1.0, "stable"),
        (1.5, "exploding"),
    ],
)
def test_the_gradient_of_a_linear_cell_is_a_power(w, verdict):
    (found,) = linear_layer(w).inspect([1, 0, 0, 2]).data["gradients"]
    np.testing.assert_allclose(found["sizes"], w ** np.arange(100), rtol=1e-12)
    assert found["verdict"] == verdict


def test_a_linear_unit_remembers_until_its_power_is_a_tenth():
    x = np.arange(600)[:, None] % 2 + np.zeros(3)  # so that every change is of size 1
    (layer,) = linear_layer(0.0, 0.5, 0.9).inspect(x).data["strands"][0]["fading"]["layers"]
    assert layer["spans"] == {"h": [1, 4, 22]}


@pytest.mark.parametrize("kind", ["layer", "both ways"])
def test_fading_is_what_running_the_changed_input_gives(case, kind):
    layer, x, report = case(kind)
    fading, before = report.data["strands"][0]["fading"], layer.trace(x[None])[2]
    assert fading["places"] == list(range(len(x)))
    for place, donor in enumerate(fading["donors"]):
        after = layer.trace(np.where(np.arange(len(x))[:, None] == place, x[donor], x)[None])[2]
        names = [name for name in before if name.endswith(".h")]
        for name, found in zip(names, fading["layers"], strict=True):
            moved = np.linalg.norm(after[name][0] - before[name][0], axis=1)
            wanted, effects = (
                moved[place :: -1 if "reverse" in name else 1],
                found["effects"][place],
            )
            np.testing.assert_allclose(effects[np.isfinite(effects)], wanted, atol=1e-5)


def test_surprise_and_neighbours_are_the_language_models_own(case):
    model, text, report = case("language")
    surprise = report.data["predictions"]["surprise"]
    assert surprise.mean() == pytest.approx(model.evaluate(text)["loss"], rel=1e-5)
    found = report.data["embeddings"]
    place = found["labels"].index("e")
    labels, distances = zip(*model.neighbours("e", 8), strict=True)
    assert [found["labels"][token] for token in found["neighbours"][place]] == list(labels)
    np.testing.assert_allclose(found["distances"][place], distances, atol=1e-5)


def test_predictions_are_the_tasks_own(case):
    model, text, report = case("classify")
    found, words = report.data["predictions"], text.split()
    columns = [model.classes_.tolist().index(name) for name in found["names"]]
    wanted = model.predict_proba([" ".join(words[: step + 1]) for step in range(len(words))])
    np.testing.assert_allclose(found["values"], wanted[:, columns], atol=1e-6)

    model, x, report = case("regress")
    np.testing.assert_allclose(
        report.data["predictions"]["values"][-1], model.predict([x])[0], 1e-4
    )
    model, words, report = case("tag")
    assert [report.data["predictions"]["tags"]] == model.predict([words])

    model, history, report = case("forecast")
    found, wanted = report.data["predictions"], model.predict(history)
    for name, column in {"forecast": "load", "low": "load_q10", "high": "load_q90"}.items():
        np.testing.assert_allclose(found[name], wanted[column])
    assert found["dates"][-8:] == wanted["day"].astype(str).tolist()


def test_attention_is_what_the_decoder_read(case):
    model, source, report = case("translate")
    found, (encoder, _, answering) = report.data["predictions"], report.data["strands"]
    values = np.hstack([layer["signals"]["h"] for layer in encoder["layers"]])
    np.testing.assert_allclose(found["weights"] @ values, answering["x"], atol=1e-5)
    assert "".join(found["translation"]).strip() == model.predict([source])[0]


def test_a_long_input_is_cut_and_the_page_says_so():
    report = linear_layer(0.5).inspect(np.ones(MOST_STEPS + 1))
    assert len(report.data["strands"][0]["tokens"]) == MOST_STEPS
    assert "only its first 2,000 steps" in report.html
