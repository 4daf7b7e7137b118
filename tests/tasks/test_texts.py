"""The text classifier's linear model, several labels, pretrained vectors, weights and groups."""

import gzip
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer, normalize
from sklearn.svm import LinearSVC
from typer.testing import CliRunner

from greycells import Classifier, InputError, Regressor, Tagger, load, onnx_inputs
from greycells.backends import make_backend
from greycells.cli import app
from greycells.data.pretrained import load_pretrained
from greycells.networks.operations.embedding import Bags
from greycells.tasks.classify import linear
from greycells.tasks.classify.blending import best_blend
from greycells.tasks.classify.svm import Design, fit_svm, interleaved
from greycells.tasks.supervised.weighting import Weighting
from greycells.training import budget
from greycells.training.ensemble import Examples, hold_out

SMALL = {"hidden_size": 8, "embedding_size": 8, "members": 1, "threads": 1, "seed": 0}
RNG = np.random.default_rng(0)
FILLERS = ["the", "very", "some", "our", "was", "and"]
TOPICS = {"food": "meal", "room": "bed", "staff": "waiter"}
LISTS = [[topic for topic in TOPICS if RNG.random() < 0.4] for _ in range(90)]
TEXTS = [" ".join([*RNG.choice(FILLERS, 3), *map(TOPICS.get, own)]) for own in LISTS]
FIRST = [own[0] if own else "none" for own in LISTS]
# Words that share no piece, so that only their vectors tell which are alike.
WORDS = {"animal": ["cat", "dog", "hen", "pig"], "fruit": ["fig", "plum", "kiwi", "yuzu"]}
VOCABULARY = ["[UNK]", *FILLERS, *WORDS["animal"], *WORDS["fruit"]]
TABLE = RNG.normal(0, 0.05, (15, 6)).astype(np.float32)
TABLE[7:, :3] += np.repeat([1, -1], 4)[:, None]


def run(command):
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def weights_of(model):
    return model.to_file().tensors


@pytest.fixture(scope="module")
def multilabel():
    return Classifier(steps=5, **SMALL).fit(TEXTS, LISTS)


def test_the_svm_is_liblinears():
    x = RNG.normal(size=(60, 12)).astype(np.float32) * (RNG.random((60, 12)) < 0.5) / 2
    y, costs = x[:, :3].argmax(axis=1), RNG.uniform(0.5, 2, 60).astype(np.float32)
    rows, columns = (axis.astype(np.int32) for axis in np.nonzero(x[:, :9]))
    design = Design([interleaved(Bags(rows, columns, x[rows, columns]))], 9, x[:, 9:].copy())
    ours = fit_svm(make_backend(threads=1), design, y[:, None] == np.arange(3), costs[:, None])
    theirs = LinearSVC(fit_intercept=False, tol=1e-8).fit(x, y, costs).coef_.T
    np.testing.assert_allclose(ours, theirs, atol=0.03)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_blend_is_the_best_without_a_negative_factor(sign):
    y, usual = RNG.integers(4, size=300), np.array([0.6, 2.0])
    parts = RNG.normal(size=(2, 300, 4)) + np.array([sign, 0.7])[:, None, None] * np.eye(4)[y]

    def cost(factors):
        loss = -log_softmax(np.tensordot(factors, parts, 1), axis=1)[range(300), y].sum()
        return loss + 2 * ((factors / usual - 1) ** 2).sum()

    best = minimize(cost, usual, bounds=[(0, None)] * 2).x
    np.testing.assert_allclose(best_blend(parts, y, usual), best, atol=0.03)


def test_the_svm_reads_tf_idf_and_answers_before_the_networks_can():
    model = Classifier(steps=1, **SMALL).fit(TEXTS, FIRST)
    assert model.score(TEXTS, FIRST) > 0.95
    assert Classifier(steps=1, svm=False, **SMALL).fit(TEXTS, FIRST).score(TEXTS, FIRST) < 0.8

    examples, weights = Examples(model.reader_.encode(TEXTS)), weights_of(model)
    bags, counts = examples.inputs.take(np.arange(90)), np.zeros((90, model.info()["features"]))
    np.add.at(counts, (bags.sequences.owners[bags.positions], bags.features), bags.scales)
    tf_idf = normalize(np.sqrt(counts) * (1 + np.log(91 / (1 + (counts > 0).sum(axis=0)))))
    wanted = tf_idf @ weights["svm.terms.weight"] + weights["svm.bias"]
    np.testing.assert_allclose(model._forward(examples, ["svm.outputs"]), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("fine_tuned", "many", "lanes"), [(False, 1_000, 16), (True, 1_000, 6), (False, 100, 1)]
)
def test_validation_never_sees_the_svm_on_its_own_examples(fine_tuned, many, lanes, monkeypatch):
    monkeypatch.setattr(linear, "MANY", many)
    monkeypatch.setattr(linear, "LANES", lanes)
    words = ["".join(RNG.choice(list("abcdefghijklmnop"), 9)) for _ in range(200)]
    texts, labels = list(map(" ".join, RNG.choice(words, (300, 6)))), RNG.integers(2, size=300)
    model = Classifier(steps=1, **SMALL | {"members": 3}).fit(texts, labels)
    if fine_tuned:
        model = Classifier(steps=1, init=model, seed=0).fit(texts, labels)
    assert model.info()["score"] < 0.7


def test_fine_tuning_on_the_same_texts_learns_their_corrected_labels():
    model = Classifier(steps=1, **SMALL).fit(TEXTS, FIRST)
    corrected = [{"food": "room", "room": "food"}.get(label, label) for label in FIRST]
    assert Classifier(steps=1, init=model).fit(TEXTS, corrected).score(TEXTS, corrected) > 0.9


def test_a_run_grows_while_it_improves_and_resumes_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(budget, "FEWEST_STEPS", 36)
    settings = SMALL | {"svm": False, "learning_rate": 0.03, "dropout": 0.1}
    whole = Classifier(**settings).fit(TEXTS, FIRST)
    done = [entry["done"] for entry in whole.training_["history"]]
    assert whole.record_.steps > 36 and done == sorted(done)
    assert Classifier(steps=36, **settings).fit(TEXTS, FIRST).record_.steps <= 36

    checkpoint = {"checkpoint": tmp_path / "checkpoint"}
    Classifier(**settings).fit(TEXTS, FIRST, callback=lambda now: now.step == 20, **checkpoint)
    resumed = Classifier(**settings).fit(TEXTS, FIRST, resume=True, **checkpoint)
    np.testing.assert_equal(weights_of(resumed), weights_of(whole))


def test_lists_of_labels(multilabel, tmp_path):
    assert multilabel.predict(["our meal and bed", "the very"]) == [["food", "room"], []]
    assert multilabel.predict([]) == []
    wanted = [[*own, "new"] if i % 7 == 0 else own[:1] for i, own in enumerate(LISTS)]
    binary = MultiLabelBinarizer().fit(wanted)
    pair = binary.transform(wanted), binary.transform(multilabel.predict(TEXTS))
    scores = multilabel.evaluate(TEXTS, wanted)
    for average in ("micro", "macro"):
        assert scores[f"{average}_f1"] == pytest.approx(f1_score(*pair, average=average))
    multilabel.save(tmp_path / "model")
    assert load(tmp_path / "model").predict(TEXTS) == LISTS
    assert "“food”" in multilabel.inspect("our meal").html


def test_an_indicator_matrix_gives_one(multilabel):
    matrix = MultiLabelBinarizer().fit_transform(LISTS)
    model = Classifier(steps=5, **SMALL).fit(TEXTS, pd.DataFrame(matrix, columns=list(TOPICS)))
    assert model.classes_.tolist() == list(TOPICS)
    np.testing.assert_array_equal(model.predict(TEXTS), matrix)
    np.testing.assert_array_equal(model.predict_proba(TEXTS), multilabel.predict_proba(TEXTS))
    assert model.score(TEXTS, matrix) == model.score(TEXTS, LISTS) == 1
    with pytest.raises(InputError, match="2 columns, but the model has 3"):
        model.score(TEXTS, matrix[:, :2])


def test_numeric_sequences_take_lists_too():
    levels = RNG.choice([-1.0, 1.0], (60, 1, 2))
    X, y = levels + RNG.normal(0, 0.1, (60, 8, 2)), (levels[:, 0] > 0).astype(int)
    assert Classifier(steps=5, reservoir_size=32, **SMALL).fit(X, y).score(X, y) > 0.95


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([["a"], "b"], r"y\[1\] is 'b', among lists"),
        ([["a"], ["b", None]], r"y\[1\] is None"),
        ([[], []], "nothing to tell apart"),
        (np.array([[0, 2], [1, 0]]), "a 0 or 1 for each label"),
    ],
)
def test_wrong_lists(y, message):
    with pytest.raises(InputError, match=message):
        Classifier().fit(["one", "two"], y)


def test_several_labels_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {topic: [int(topic in own) for own in LISTS] for topic in TOPICS}
    pd.DataFrame({"text": TEXTS, **columns}).to_csv("a.csv", index=False)
    pd.DataFrame({"text": TEXTS, "labels": LISTS}).to_json("a.jsonl", orient="records", lines=True)
    labels = "--label food --label room --label staff"
    run(f"train classify a.csv {labels} -o m --valid a.csv --steps 5 --hidden-size 8 --members 1")
    assert run("predict m a.csv").splitlines() == list(map(", ".join, LISTS))
    assert json.loads(run("predict m a.jsonl --json").splitlines()[0])["labels"] == LISTS[0]
    for arguments in ("a.csv", f"a.csv {labels}", "a.jsonl"):
        assert json.loads(run(f"evaluate m {arguments} --json"))["micro_f1"] == 1


def write_vectors(folder, form):
    lines = [
        f"{word} {' '.join(map(str, row))}\n" for word, row in zip(VOCABULARY, TABLE, strict=True)
    ]
    folder.mkdir()
    if form == "vec":
        (folder / "a.vec").write_text("15 6\n" + "".join(lines).replace("\n", " \n"))
        return folder / "a.vec"
    if form == "glove":
        (folder / "a.txt.gz").write_bytes(gzip.compress("".join(lines).encode()))
        return folder / "a.txt.gz"
    model = {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##"}
    model |= {"max_input_chars_per_word": 99, "vocab": {w: i for i, w in enumerate(VOCABULARY)}}
    definition = {"version": "1.0", "added_tokens": [], "model": model}
    definition["pre_tokenizer"] = {"type": "Whitespace"}
    (folder / "tokenizer.json").write_text(json.dumps(definition))
    tensors = {"bert.embeddings.word_embeddings.weight": TABLE, "a.position.weight": -TABLE}
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("form", ["vec", "glove", "model"])
def test_vectors_are_read_centred_and_scaled(tmp_path, form):
    vocabulary, table = load_pretrained(write_vectors(tmp_path / "vectors", form))
    centred = TABLE - TABLE.mean(axis=0)
    rows = vocabulary.encode(VOCABULARY[1:]).values
    np.testing.assert_allclose(table[rows], centred[1:] / centred.std(), atol=1e-5)


def test_a_classifier_knows_words_by_their_vectors_and_stands_alone(tmp_path, runtime):
    seen = [(word, kind) for kind, words in WORDS.items() for word in words[:3]]
    X, y = zip(
        *((f"{filler} {word}", kind) for filler in FILLERS for word, kind in seen), strict=True
    )
    folder = write_vectors(tmp_path / "vectors", "model")
    Classifier(steps=5, embeddings=folder, **SMALL).fit(X, y).save(tmp_path / "model")
    shutil.rmtree(folder)
    model, texts = load(tmp_path / "model"), ["our pig", "yuzu yuzu was yuzu", "", "zzz"]
    assert model.predict(texts[:2]).tolist() == ["animal", "fruit"]
    assert str(tmp_path).encode() not in (tmp_path / "model").read_bytes()
    model.export(tmp_path / "model.onnx")
    exported = runtime(tmp_path / "model.onnx")(**onnx_inputs(model, texts))["outputs"]
    np.testing.assert_allclose(exported, model.predict_proba(texts), atol=1e-5)
    assert "animal" in model.inspect(texts[0]).html


def test_a_tagger_knows_words_by_their_vectors(tmp_path):
    seen = [(word, kind) for kind, words in WORDS.items() for word in words[:3]]
    pairs = [([filler, word], ["O", kind]) for filler in FILLERS for word, kind in seen]
    path = write_vectors(tmp_path / "vectors", "vec")
    model = Tagger(steps=80, embeddings=path, learning_rate=0.03, dropout=0.1, **SMALL)
    model.fit(*zip(*pairs, strict=True))
    assert model.predict([["the", "Pig"], ["the", "yuzu"]]) == [["O", "animal"], ["O", "fruit"]]
    np.testing.assert_array_equal(weights_of(model)["pretrained.weight"], load_pretrained(path)[1])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a 1 2\nb 1\n", "line 2, is not a word and 2 finite"),
        ("a 1 2\nb 1 nan\n", "line 2"),
        ("just some words\n", "line 1"),
        ("5 2\n", "0 word vector"),
        (None, "There is no"),
    ],
)
def test_wrong_vectors(tmp_path, content, message):
    if content:
        (tmp_path / "a.vec").write_text(content)
    with pytest.raises(InputError, match=message):
        Classifier(embeddings=tmp_path / "a.vec").fit(TEXTS, FIRST)


@pytest.mark.parametrize("svm", [False, True])
def test_weights_decide_between_conflicting_labels(svm):
    X, y = ["good", "good", "fine", "fine"] * 5, ["a", "b"] * 10
    model = Classifier(steps=60, svm=svm, learning_rate=0.03, dropout=0.0, **SMALL)
    model.fit(X, y, sample_weight=[9, 1, 0, 2] * 5)
    assert model.predict(["good", "fine"]).tolist() == ["a", "b"]
    assert model.predict_proba(["good"])[0, 0] == pytest.approx(0.9, abs=0.08)


def test_a_regressor_learns_the_weighted_mean():
    model = Regressor(steps=60, learning_rate=0.03, dropout=0.0, **SMALL)
    model.fit(["same"] * 16, [0.0, 4.0] * 8, sample_weight=[1, 3] * 8)
    assert model.predict(["same"])[0] == pytest.approx(3, abs=0.3)


def test_even_a_few_groups_are_held_out_whole(multilabel):
    groups, weights = np.array(list("abc") * 30), np.arange(90) % 5
    examples = Weighting.of(90, weights, groups).on(Examples(multilabel.reader_.encode(TEXTS)))
    shares, held_out = hold_out(examples, None, 5, 0)
    for share, own in zip(shares, held_out.which, strict=True):
        assert len(set(groups[own])) == 1 and set(groups[own]).isdisjoint(groups[share])
        assert weights[own].all() and weights[share].all()
    assert not held_out.is_training_data


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": [1]}, "each of the 2 examples"),
        ({"sample_weight": [1, -1]}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": [0, 0]}, "Every sample_weight is zero"),
        ({"groups": ["a", None]}, r"groups\[1\] is missing"),
    ],
)
def test_wrong_weights_and_groups(options, message):
    with pytest.raises(InputError, match=message):
        Classifier().fit(["one", "two"], ["a", "b"], **options)


def test_transform_gives_what_the_last_layer_reads(multilabel):
    vectors, weights = multilabel.transform(TEXTS), weights_of(multilabel)
    assert vectors.shape == (90, 32) and multilabel.transform([]).shape == (0, 32)
    logits = multilabel._forward(Examples(multilabel.reader_.encode(TEXTS)), ["m0.output"])
    wanted = vectors @ weights["m0.output.weight"].T + weights["m0.output.bias"]
    np.testing.assert_allclose(logits, wanted, atol=1e-5)
