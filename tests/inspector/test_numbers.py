"""The report's numbers, against the library's own answers and against finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings

from greycells import LanguageModel, Recurrent, cell
from greycells.inspector import fading, saliency
from greycells.inspector.traces import MOST_STEPS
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


def saliency_table(report, index=0):
    """(predictions, steps), with NaN where nothing was measured."""
    found = report.data["saliency"][index]
    steps = len(report.data["inputs"][found["input"]]["tokens"])
    table = np.full((len(found["names"]), steps), np.nan)
    for row, first, sizes in zip(table, found["first"], found["sizes"], strict=True):
        row[max(first, 0) : first + len(sizes)] = sizes[max(-first, 0) :]
    return table


def with_table(network, name, function):
    """The function of a float64 network, as a function of one of its tables."""
    twin, weights = network.with_precision("float64"), network.state_dict()

    def result(table):
        twin.load_state_dict(weights | {name: table})
        return function(twin)

    return result, weights[name]


def lengths(outputs):
    return np.linalg.norm(outputs[0], axis=1)


def log_softmax(logits):
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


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


def test_a_networks_layers_and_named_values_are_its_own_trace(case):
    network, x, report = case("strided")
    traces, (block, top, share, mean) = network.trace(x[None])[2], report.data["strands"]
    for strand, name in (block, "keep"), (top, "c"):
        wanted = traces[f"{strand['name']}.l0.{name}"][0]
        np.testing.assert_allclose(strand["layers"][0]["signals"][name], wanted, atol=1e-6)
    np.testing.assert_allclose(share["layers"][0]["signals"]["share"], traces["share"][0], 1e-5)
    np.testing.assert_allclose(mean["layers"][0]["signals"]["mean"], traces["mean"], atol=1e-6)
    assert top["origins"] == share["origins"] == [0, 2, 4, 6, 8] and mean["origins"] == [8]


@pytest.mark.parametrize("kind", ["layer", "both ways", "residual"])
def test_saliency_at_each_step_matches_finite_differences(case, kind):
    network, x, report = case(kind)
    twin = network.with_precision("float64")
    wanted = by_differences(lambda x: lengths(twin(x[None])[0]), x, 1e-6)
    np.testing.assert_allclose(np.nan_to_num(saliency_table(report)), wanted, 1e-3, 1e-7)


@pytest.mark.parametrize("kind", ["layer", "residual"])
def test_short_windows_cut_saliency_off_but_do_not_change_it(case, kind, monkeypatch):
    network, x, whole = case(kind)
    monkeypatch.setattr(saliency, "WORK", 1)
    report = network.inspect(x)
    table = saliency_table(report)
    assert np.isfinite(table).sum(axis=1).tolist() == [1, 2, 3, 4, 4, 4, 4, 4, 4]
    np.testing.assert_allclose(table, saliency_table(whole) + 0 * table, 1e-5)
    assert "3 steps back" in report.data["saliency"][0]["note"]


def test_any_networks_saliency_is_the_gradient_that_vjp_gives(random_networks):
    @settings(max_examples=12, deadline=None, derandomize=True, database=None)
    @given(random_networks())
    def check(drawn):
        network, x = drawn.network(), drawn.inputs(1, 11)
        report, (outputs, _, backward) = network.inspect(x), network.vjp(x)
        is_several = isinstance(outputs, tuple)
        outputs = outputs if is_several else [outputs]
        for index, output in enumerate(outputs):
            table, seeds = saliency_table(report, index), list(map(np.zeros_like, outputs))
            if output.ndim == 3:
                row = len(table) // 2
                seeds[index][0, row] = output[0, row] / max(np.linalg.norm(output[0, row]), 1e-30)
            else:
                row = 0
                seeds[index][0, output.argmax()] = 1
            wanted = lengths(backward(seeds if is_several else seeds[0])[0])
            np.testing.assert_allclose(np.nan_to_num(table[row]), wanted, 2e-3, 1e-5)

    check()


def test_each_input_has_its_own_saliency(case):
    network, (x, ids), report = case("two inputs")
    twin = network.with_precision("float64")
    wanted = by_differences(lambda x: lengths(twin((x[None], ids[None]))[0]), x, 1e-6)
    np.testing.assert_allclose(np.nan_to_num(saliency_table(report, 0)), wanted, 1e-3, 1e-7)
    of_table = with_table(network, "words.weight", lambda n: lengths(n((x[None], ids[None]))[0]))
    wanted = by_differences(*of_table, 1e-6)[:, ids]
    np.testing.assert_allclose(np.nan_to_num(saliency_table(report, 1)), wanted, 1e-3, 1e-7)


@pytest.mark.parametrize("kind", ["imported", "convolutions"])
def test_a_pooled_networks_saliency_and_estimates_are_its_own(case, kind):
    network, x, report = case(kind)
    twin = network.with_precision("float64")
    order = np.argsort(-twin(x[None])[0][0])
    wanted = by_differences(lambda x: twin(x[None])[0][0, order], x, 1e-6)
    np.testing.assert_allclose(saliency_table(report), wanted, 1e-3, 1e-7)
    wanted = [twin(x[None, : end + 1])[0][0] for end in range(len(x))]
    np.testing.assert_allclose(report.data["predictions"]["values"], wanted, atol=1e-5)


@pytest.mark.parametrize("has_convolution", [False, True])
def test_a_language_models_saliency_matches_finite_differences(case, has_convolution):
    model, text = case("language")[0], "the brain,"  # no token twice, so a row is a position
    if has_convolution:
        model = LanguageModel(
            network=lambda p, x: p.recurrent("top", p.conv("front", x)), hidden_size=6, steps=2
        ).fit(text * 40)
    ids = model.tokenizer_.encode(text)

    def log_probabilities(network):
        return log_softmax(network(ids[None])[0][0])[np.arange(len(ids) - 1), ids[1:]]

    of_table = with_table(model.network_, "embedding.weight", log_probabilities)
    found = np.nan_to_num(saliency_table(model.inspect(text)))
    np.testing.assert_allclose(found[:-1], by_differences(*of_table, 1e-6)[:, ids], 1e-3, 1e-6)


@pytest.mark.parametrize("kind", ["regress", "follow"])
def test_a_regressors_saliency_matches_finite_differences(case, kind):
    model, x, report = case(kind)
    spread = np.array(model.schema_.numbers.spread)  # the network reads scaled numbers
    wanted = by_differences(lambda z: model.predict([z * spread])[0], x / spread, 2e-3)
    np.testing.assert_allclose(np.nan_to_num(saliency_table(report)), wanted, 0.02, 2e-3)


@pytest.mark.parametrize("kind", ["classify", "own body"])
def test_a_words_saliency_is_what_leaving_it_out_does_to_the_log_odds(case, kind):
    model, text, report = case(kind)
    words, best = text.split(), model.predict_proba([text])[0].argmax()
    lacking = [" ".join(words[:at] + words[at + 1 :]) for at in range(len(words))]
    shares = model.predict_proba([text, *lacking])
    odds = np.log(shares[:, best] / shares[:, 1 - best])
    wanted = odds[0] - odds[1:]
    np.testing.assert_allclose(saliency_table(report), [wanted, -wanted], atol=1e-5)


def test_a_long_texts_words_are_left_out_in_groups(case):
    model, words = case("classify")[0], ["one", "grey", "brain", "must"] * 75
    (found,) = model.inspect(" ".join(words)).data["saliency"]
    shares = model.predict_proba([" ".join(words), " ".join(words[:-3])])
    odds = np.abs(np.log(shares[:, 0] / shares[:, 1]))
    assert found["sizes"][0, -3:] == pytest.approx([odds[0] - odds[1]] * 3, abs=1e-5)
    assert "3 words are left out at a time" in found["note"]


def test_a_taggers_saliency_matches_finite_differences(case):
    """A word's vector is a sum of rows, one of which no other word of this input has."""
    model, words = case("tag")[0], ["little", "grey", "rely"]
    bags = model.schema_.words.encode([words]).take(np.arange(1))
    x = bags.features[None, None].repeat(3, 1), (bags.positions == np.c_[:3])[None] * bags.scales
    answers = np.arange(3), [model.tags_.index(tag) for tag in model.predict([words])[0]]
    weights = model.network_.state_dict()
    twin, rows = model.network_.with_precision("float64"), bags.features[bags.is_identity][:3]

    def log_probabilities(values):
        table = weights["m0.embedding.weight"].astype(np.float64)
        table[rows] = values
        uncalibrated = {"calibration.log_temperature": [0], "m0.embedding.weight": table}
        twin.load_state_dict(weights | uncalibrated)
        return twin(x)[0][0][answers]

    wanted = by_differences(log_probabilities, weights["m0.embedding.weight"][rows], 1e-6)
    np.testing.assert_allclose(saliency_table(model.inspect(words)), wanted, 1e-3, 1e-6)


def test_a_translators_saliency_matches_finite_differences(case):
    model = case("translate")[0]
    source = encoded(model.tokenizers_[0], ["one must rely"])
    assert len(set(source.values)) == len(source.values)
    written = np.array([model.tokenizers_[1].newline, *model.search(source)[0][:2]])

    def log_probabilities(network):
        logits = network((source.values[None], written[None, :-1]))[0][0]
        return log_softmax(logits)[np.arange(len(logits)), written[1:]]

    function, table = with_table(model.network_, "source_embedding.weight", log_probabilities)

    def of_rows(rows):
        changed = table.astype(np.float64)
        changed[source.values] = rows
        return function(changed)

    wanted = by_differences(of_rows, table[source.values], 1e-6)
    found = saliency_table(model.inspect("one must rely"))
    np.testing.assert_allclose(found[: len(wanted)], wanted, 1e-3, 1e-6)


def test_a_forecasters_saliency_matches_finite_differences(case):
    model, history, report = case("forecast")
    batch, trust = model.coming_windows(history)[1].take([0]), model.info()["trust_in_network"]
    twin = model.network_.with_precision("float64")

    def corrections(segments, line):
        return twin((segments[None], line.T))[0][0][0] / trust

    wanted = by_differences(lambda x: corrections(x, batch.line.T), batch.segments, 1e-6)
    assert wanted.max() > 1e-3
    np.testing.assert_allclose(saliency_table(report, 1), wanted, 2e-3, 1e-6)
    wanted = by_differences(lambda line: corrections(batch.segments, line), batch.line.T, 1e-6)
    np.testing.assert_allclose(saliency_table(report, 2), wanted, 2e-3, 1e-6)


def test_a_rows_saliency_is_what_putting_it_on_the_trend_does_to_the_baseline(case):
    model, history, report = case("baseline")
    assert model.info()["trust_in_network"] == 0 and len(report.data["saliency"]) == 1
    found, whole = saliency_table(report), model.predict(history)["load"]
    path = dict(report.data["predictions"]["parts"])["trend and seasons"][:-8]
    assert np.abs(found).max() > 0.05
    for back in 1, 2, 9:
        changed = history.copy()
        changed.loc[len(history) - back, "load"] = path[-back]
        wanted = whole - model.predict(changed)["load"]
        np.testing.assert_allclose(found[:, -back], wanted, atol=1e-6)


def test_the_verdict_on_gradients_does_not_hang_on_a_short_input(case):
    for kind, short in (
        ("language", ["a", "the the", "one must rely"]),
        ("layer", [[[0, 0]], [[9, 1]]]),
    ):
        model, _, report = case(kind)
        for other in short:
            (found,), (wanted,) = model.inspect(other).data["gradients"], report.data["gradients"]
            np.testing.assert_array_equal(found["sizes"], wanted["sizes"])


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
    assert found["fades_at"] == next((d for d in range(100) if found["sizes"][d] < 1e-3), None)


def test_a_linear_unit_remembers_until_its_power_is_a_tenth():
    x = np.arange(600)[:, None] % 2 + np.zeros(3)  # so that every change is of size 1
    (layer,) = linear_layer(0.0, 0.5, 0.9).inspect(x).data["strands"][0]["fading"]["layers"]
    assert layer["spans"] == {"h": [1, 4, 22]}


@pytest.mark.parametrize("kind", ["layer", "both ways"])
def test_fading_is_what_running_the_changed_input_gives(case, kind):
    layer, x, report = case(kind)
    measured, before = report.data["strands"][0]["fading"], layer.trace(x[None])[2]
    assert measured["places"] == list(range(len(x)))
    for place, donor in enumerate(measured["donors"]):
        after = layer.trace(np.where(np.arange(len(x))[:, None] == place, x[donor], x)[None])[2]
        names = [name for name in before if name.endswith(".h")]
        for name, found in zip(names, measured["layers"], strict=True):
            moved = np.linalg.norm(after[name][0] - before[name][0], axis=1)
            wanted, effects = (
                moved[place :: -1 if "reverse" in name else 1],
                found["effects"][place],
            )
            np.testing.assert_allclose(effects[np.isfinite(effects)], wanted, atol=1e-5)


@pytest.mark.parametrize("copies", [1, 3])
def test_wide_layers_run_a_few_copies_at_a_time_to_the_same_result(monkeypatch, copies):
    layer = Recurrent("lstm", 2, 4, bidirectional=True, seed=0)
    x = np.random.default_rng(0).normal(size=(10, 2))
    whole = layer.inspect(x).data
    monkeypatch.setattr(saliency, "MOST_ACTIVATIONS", copies * 100)
    monkeypatch.setattr(fading, "STATES", copies * 200)
    parts = layer.inspect(x).data
    np.testing.assert_allclose(parts["saliency"][0]["sizes"], whole["saliency"][0]["sizes"], 1e-4)
    for found, wanted in zip(
        *(d["strands"][0]["fading"]["layers"] for d in (parts, whole)), strict=True
    ):
        np.testing.assert_allclose(found["effects"], wanted["effects"], atol=1e-6)
        assert found["spans"] == wanted["spans"]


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
    found, (encoder, _, upper) = report.data["predictions"], report.data["strands"]
    values = np.hstack([layer["signals"]["h"] for layer in encoder["layers"]])
    np.testing.assert_allclose(found["weights"] @ values, upper["x"], atol=1e-5)
    assert "".join(found["translation"]).strip() == model.predict([source])[0]


def test_a_long_input_is_cut_and_the_page_says_so():
    report = linear_layer(0.5).inspect(np.ones(MOST_STEPS + 1))
    assert len(report.data["strands"][0]["tokens"]) == MOST_STEPS
    assert "only its first 2,000 steps" in report.html
