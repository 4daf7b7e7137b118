"""Each task's export in ONNX Runtime against the library itself, at sizes that export never saw."""

import base64
import re
import zlib

import numpy as np
import onnx
import pandas as pd
import pytest
import sentencepiece

import greycells
from greycells import InputError, import_model, onnx_inputs

BRIEFLY = {"steps": 25, "hidden_size": 8, "seed": 0, "threads": 1, "precision": "float32"}
TEXTS = ["a good film", "a very bad plot", "good", "Bad, bad acting in 2 films", "fine and good"]


@pytest.mark.parametrize("options", [{"cell": "lstm"}, {"tied": True, "embedding_size": 8}])
def test_a_language_model(options, exported, agree):
    model = greycells.LanguageModel(**BRIEFLY, **options).fit(" ".join(TEXTS) * 5)
    run, facts, path = exported(model)
    ids = np.array([[3, 1, 4]])
    agree(import_model(path)(ids)[0], run(x=ids)["outputs"])
    assert (facts["states"][0]["input"], facts["states"][0]["output"]) == ("initial_h", "final_h")
    for prompts in ["a"], ["a go", "very bad p", "f"]:
        feed = onnx_inputs(model, prompts)
        assert feed["x"][0].tolist()[: len(prompts[0])] == [
            *map(facts["vocabulary"].index, prompts[0])
        ]
        logits = run(**feed)["outputs"][range(len(prompts)), feed["lengths"] - 1]
        for row, likeliest in zip(np.exp(logits), model.predict(prompts), strict=True):
            chances = dict(zip(facts["vocabulary"], row / row.sum(), strict=True))
            agree([chances[token] for token, _ in likeliest], [p for _, p in likeliest])


def test_a_model_of_lines_reads_its_opening_before_a_prompt(exported, agree):
    model = greycells.LanguageModel(**BRIEFLY).fit(TEXTS * 5)
    run, facts, _ = exported(model)
    feed = onnx_inputs(model, (prompt for prompt in ["go"]))
    assert facts["lines"] and feed["x"][0, 0] == facts["opening"]
    chances = np.exp(run(**feed)["outputs"][0, -1])
    ((token, chance),) = model.predict("go", top_k=1)
    agree(chances[facts["vocabulary"].index(token)] / chances.sum(), chance)


def test_a_regressor_keeps_small_differences_between_large_targets(exported):
    model = greycells.Regressor(members=1, **BRIEFLY).fit(TEXTS, 1e9 + np.arange(5))
    run, _, path = exported(model)
    outputs = run(**onnx_inputs(model, TEXTS))["outputs"]
    np.testing.assert_allclose(outputs[:, 0], model.predict(TEXTS), 0, 1e-5)
    with pytest.raises(InputError, match='export of a "regress" model'):
        import_model(path)


def test_a_classifier_of_texts(exported, agree):
    labels = ["+", "-", "+", "?", "+"] + ["+"] * 5
    model = greycells.Classifier(members=2, **BRIEFLY).fit(TEXTS * 2, labels)
    calibration = {"calibration.log_temperature": [0.3], "calibration.logit_adjustment": [0.5]}
    model.network_.load_state_dict(model.network_.state_dict() | calibration)
    run, facts, _ = exported(model)
    assert facts["labels"] == model.classes_.tolist()
    for texts in ["good"], ["", "an unheard-of good plot", *TEXTS]:
        agree(run(**onnx_inputs(model, texts))["outputs"], model.predict_proba(texts))


def test_a_tagger_from_its_metadata_alone(exported):
    """The features are made as the manual says, with no help from the library."""
    sentences = [text.split() for text in TEXTS]
    tags = [["B-x" if len(word) > 3 else "O" for word in words] for words in sentences]
    model = greycells.Tagger(members=2, **BRIEFLY).fit(sentences, tags)
    run, facts, _ = exported(model)
    known = {number: place for place, number in enumerate(facts["words"]["known"])}

    def bag(word):
        shape = "".join(
            "X" if c.isupper() else "x" if c.isalpha() else "9" if c.isdigit() else c for c in word
        )
        marked, sizes = f"<{word.lower()}>", range(facts["words"]["shortest"], 5)
        pieces = [marked[i : i + n] for n in sizes for i in range(len(marked) - n + 1)]
        whole = ["\0", "\1" + re.sub(r"(.)\1+", r"\1\1", shape), "\2" + word.lower()]
        found = [(name, 1) for name in whole] + [(name, len(pieces) ** -0.5) for name in pieces]
        hashed = [(zlib.crc32(name.encode()), scale) for name, scale in found]
        pairs = [(known[number], scale) for number, scale in hashed if number in known]
        return pairs + [(0, 0)] * (40 - len(pairs))

    words = ["A", "goodish", "plot", "in", "3", "films"]
    x, scales = np.moveaxis(np.array([[bag(word) for word in words]]), -1, 0)
    scores = run(x=x.astype(np.int64), scales=scales.astype(np.float32))["outputs"]
    assert [[facts["labels"][i] for i in scores[0].argmax(axis=1)]] == model.predict([words])
    together = run(**onnx_inputs(model, [["a"], words, []]))["outputs"]
    np.testing.assert_allclose(together[1], scores[0], atol=1e-5)
    with pytest.raises(InputError, match="list of strings"):
        onnx_inputs(model, ["not cut into words"])


@pytest.mark.parametrize(("per_step", "name"), [(False, "gru"), (True, "lstm"), (True, "mingru")])
def test_a_regressor(per_step, name, exported, agree):
    rng = np.random.default_rng(0)
    X = [3 + 2 * rng.normal(size=(steps, 2)) for steps in (3, 8, 5, 1, 6, 7)]
    y = [x.cumsum(axis=0) if per_step else x.sum(axis=0, keepdims=True)[0, :1].item() for x in X]
    model = greycells.Regressor(members=2, cell=name, **BRIEFLY).fit(X, y)
    run, facts, _ = exported(model)
    outputs = run(**onnx_inputs(model, X))["outputs"]
    for found, expected, x in zip(outputs, model.predict(X), X, strict=True):
        agree(found[: len(x)] if per_step else found[0], expected)
    assert facts["scaling"] == {"centre": [0, 0], "spread": [1, 1]}
    x = X[1].astype(np.float32)[None]
    agree(run(x=x)["outputs"][0], outputs[1])
    if per_step:
        state = {k.replace("final", "initial"): v for k, v in run(x=x[:, :3]).items() if "." in k}
        assert {"m0.initial_h", "m1.initial_h"} <= state.keys()
        agree(run(x=x[:, 3:], **state)["outputs"][0], outputs[1, 3:])


def test_a_feature_far_from_zero_and_a_missing_value(exported, agree):
    X = np.random.default_rng(0).normal([1e9, 40], 2, (8, 5, 2))
    model = greycells.Classifier(members=1, **BRIEFLY).fit(X, [0, 1] * 4)
    run, facts, path = exported(model)
    X[0, 1], X[2, 3, 1] = np.nan, np.nan
    centre, spread = facts["scaling"]["centre"], facts["scaling"]["spread"]
    assert centre == pytest.approx([1e9, 0])
    for feed in onnx_inputs(model, X), {"x": np.float32((X - centre) / spread)}:
        (probabilities,) = run(**feed).values()
        agree(probabilities, model.predict_proba(X))
    with pytest.raises(InputError, match="no state to carry"):
        model.export(path, stateful=True)


def test_a_forecaster(exported):
    steps, rng = np.arange(150), np.random.default_rng(0)
    wave = np.sin(steps * 2 * np.pi / 7) + 0.3 * rng.normal(size=150)
    frame = pd.DataFrame(
        {"growth": np.exp(steps / 30 + wave / 5), "level": 1e9 + wave},
        pd.date_range("2020-01-01", periods=150),
    )
    model = greycells.Forecaster(horizon=7, members=2, **BRIEFLY).fit(frame)
    weights = {k: rng.normal(a, 0.1) for k, a in model.network_.state_dict().items()}
    departures = np.sort(weights["calibration.departures"])
    calibration = {"calibration.trust": [0.7], "calibration.departures": departures}
    model.network_.load_state_dict(weights | calibration)
    run, facts, _ = exported(model)
    assert len({own["structure"]["power"] for own in facts["series"][0]["baselines"]}) == 2
    assert "last" not in facts["series"][0]
    for history in None, frame[:100]:
        results, expected = run(**onnx_inputs(model, history)), model.predict(history)
        high = results["quantiles"][..., facts["levels"].index(0.9)]
        found = np.vstack([results["outputs"], high]).T - [0, 1e9, 0, 1e9]
        wanted = expected[["growth", "level", "growth_q90", "level_q90"]] - [0, 1e9, 0, 1e9]
        np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)


@pytest.mark.parametrize("name", ["gru", "lstm_norm"])
def test_a_translator_cut_into_encoder_and_decoder(name, exported, runtime):
    targets = [" ".join(text.upper().split()[::-1]) for text in TEXTS]
    settings = BRIEFLY | {"steps": 120, "hidden_size": 24, "embedding_size": 16, "dropout": 0.0}
    model = greycells.Translator(cell=name, learning_rate=0.02, **settings).fit(TEXTS, targets)
    run, facts, path = exported(model)
    feed = onnx_inputs(model, TEXTS)
    pieces = sentencepiece.SentencePieceProcessor(
        model_proto=base64.b64decode(facts["source_tokenizer"]["model"])
    )
    assert len(pieces) == len(facts["source_vocabulary"])

    memory, whole = ["keys", "values", "mask", "gist"], onnx.load(path)
    finals = [output.name for output in whole.graph.output if "final" in output.name]
    initials = [final.replace("final", "initial") for final in finals]
    assert {"asking.initial_h", "answering.initial_h"} <= set(initials)
    cutter = onnx.utils.Extractor(whole)
    encoder = runtime(cutter.extract_model(["x", "lengths"], memory))
    decoder = runtime(cutter.extract_model([*memory, "written", *initials], ["outputs", *finals]))

    read, written, state = encoder(x=feed["x"], lengths=feed["lengths"]), feed["written"], {}
    for _ in range(30):
        results = decoder(written=written[:, -1:], **read, **state)
        state = dict(zip(initials, map(results.get, finals), strict=True))
        at_once = run(**feed | {"written": written})["outputs"]
        rounding = 1e-4 * np.abs(at_once).max()
        np.testing.assert_allclose(results["outputs"][:, 0], at_once[:, -1], atol=rounding)
        results["outputs"][..., facts["target_banned"]] = -np.inf
        written = np.hstack([written, results["outputs"].argmax(axis=2)])
    texts = ["".join(facts["target_vocabulary"][token] for token in row[1:]) for row in written]
    assert [text.split("\n")[0].strip() for text in texts] == model.predict(TEXTS, beam_size=1)
    assert len(set(texts)) > 1


def body(p, x):
    x = greycells.relu(p.conv("front", x, size=6, kernel=3))
    return x + p.recurrent("block", greycells.rms_norm(x), cell="mingru", size=6)


NUMBERS = np.random.default_rng(0).normal(3, 2, (5, 6, 2))
SENTENCES = [text.split() for text in TEXTS]
SERIES = pd.DataFrame({"y": 5 + np.sin(range(60))}, pd.date_range("2020-01-01", periods=60))


@pytest.mark.parametrize(
    ("task", "options", "data"),
    [
        ("LanguageModel", {}, [TEXTS * 5]),
        ("Classifier", {"members": 2}, [TEXTS, list("+-+-+")]),
        ("Regressor", {"members": 2}, [NUMBERS, NUMBERS.cumsum(axis=1)]),
        ("Tagger", {"members": 1}, [SENTENCES, [[str(len(w)) for w in s] for s in SENTENCES]]),
        ("Translator", {}, [TEXTS, TEXTS[::-1]]),
        ("Forecaster", {"members": 1, "horizon": 3}, [SERIES]),
    ],
)
def test_a_users_network_as_the_body(task, options, data, exported, agree):
    model = getattr(greycells, task)(network=body, **options, **BRIEFLY | {"steps": 3}).fit(*data)
    feed = onnx_inputs(model, data[0])
    outputs = exported(model)[0](**feed)["outputs"]
    if task == "Forecaster":
        agree(outputs[0], model.predict()["y"])
        return
    x, lengths = feed["x"], feed["lengths"]
    if task == "Translator":
        x, lengths = (x, feed["written"]), (lengths, None)
    agree(outputs, model.network_((x, feed["scales"]) if "scales" in feed else x, None, lengths)[0])


def test_a_task_with_no_module_for_its_export_still_exports(exported, agree, monkeypatch):
    model = greycells.Regressor(members=1, **BRIEFLY).fit(NUMBERS, NUMBERS.cumsum(axis=1))
    monkeypatch.setattr("greycells.tasks.registry.find_spec", lambda name: None)
    results = exported(model)[0](x=np.float32(NUMBERS))
    assert list(results) == ["outputs", "m0.recurrent.final_h"]
    agree(results["outputs"], np.array(model.predict(NUMBERS)))


def test_a_model_that_is_not_fitted_is_refused(tmp_path):
    with pytest.raises(InputError, match="fit"):
        greycells.Classifier().export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
