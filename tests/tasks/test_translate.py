import numpy as np
import pytest
import sacrebleu
from msgspec.structs import replace

from greycells import InputError, Translator, load, relu
from greycells.storage.model_file import write_model
from greycells.storage.structs import to_plain
from greycells.tasks.translate.metrics import translation_scores
from greycells.tasks.translate.model import encoded


@pytest.mark.parametrize(
    ("tokenizer", "reference", "near"),
    [
        ("zh", "我们用 Python 看见这只猫。", "我们用 Python 看见这只狗。"),
        ("char", "私は猫を見ます。", "私は犬を見ます。"),
        ("char", "ฉันเห็นแมวตัวนี้", "ฉันเห็นหมาตัวนี้"),
        ("13a", "Je vois le chat gris à 北京.", "Je vois le chat noir à 北京."),
        ("13a", "나는 오늘 작은 고양이를 본다 .", "나는 오늘 작은 고양이를 봤다 ."),
    ],
)
def test_bleu_suits_the_language(tokenizer, reference, near, caplog):
    caplog.set_level("INFO")
    assert translation_scores([reference], [reference]) == pytest.approx({"bleu": 100, "chrf": 100})
    expected = sacrebleu.corpus_bleu([near], [[reference]], tokenize=tokenizer).score
    assert 0 < translation_scores([near], [reference])["bleu"] == pytest.approx(expected)
    assert f"tokeniser {tokenizer} " in caplog.text


def test_exact_translations_of_a_word_or_two_score_100():
    references = ["chat", "merci bien"]
    assert translation_scores(references, references)["bleu"] == pytest.approx(100)
    assert translation_scores(["chien", "merci"], references)["bleu"] < 50


def test_a_short_source_may_have_a_long_translation(caplog):
    caplog.set_level("INFO")
    sources = [
        "a",
        *(f"{n} cats sat on {n + 1} mats, and then they all went home" for n in range(9)),
    ]
    targets = [" ".join("bcdefghijklmnopqrstuvwxyz"), *"123456789"]
    model = Translator(hidden_size=32, embedding_size=32, steps=200, seed=0).fit(sources, targets)
    assert "10 pairs of sentences" in caplog.text and model.info()["beats_baseline"]
    assert model.predict(["a"]) == targets[:1]
    assert "never ended" not in caplog.text


def test_a_translation_that_never_ends_is_named(caplog):
    model = Translator(hidden_size=8, steps=1, seed=0).fit(["a cat"], ["un chat"])
    weights = model.network_.state_dict()
    weights["softmax.bias"][model.tokenizers_[1].newline] = -1e6
    model.network_.load_state_dict(weights)
    assert model.predict(["a cat"]) != [""]
    assert "never ended 1 translation, such as that of 'a cat'" in caplog.text


def encoder(p, x):
    x = x + relu(p.conv("front", x, size=p.width(x), causal=False))
    return p.recurrent("block", x, size=10, bidirectional=True)


@pytest.fixture(scope="module")
def reverser():
    """With an encoder of the user's, it has learned to turn three words around."""
    words = np.random.default_rng(0).choice(["one", "two", "six", "ten"], (200, 3))
    sources, targets = ([" ".join(row) for row in side] for side in (words, words[:, ::-1]))
    sizes = {"hidden_size": 24, "embedding_size": 16, "layers": 2, "cell": "lstm"}
    model = Translator(network=encoder, steps=300, learning_rate=0.02, dropout=0, seed=0, **sizes)
    return model.fit(sources, targets)


def test_a_users_network_is_the_encoder_and_is_saved(reverser, tmp_path):
    reverser.save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert {"body.front.weight", "lower_decoder.l1.forget.weight"} <= {*model.network_.state_dict()}
    assert model.predict(["one two six", "ten ten one"]) == ["six two one", "one ten ten"]


def test_decoding_a_token_at_a_time_follows_the_whole_networks_logits(reverser):
    reading, writing = reverser.tokenizers_
    sentences = ["one", "two six ten one two", "ten six"]
    together = reverser.search(encoded(reading, sentences), beam_size=1)
    for sentence, tokens in zip(sentences, together, strict=True):
        source, written = encoded(reading, [sentence]).values, [writing.newline, *tokens]
        logits, _ = reverser.network_((source[None], np.array([written])))
        assert logits[0].argmax(axis=1).tolist() == [*tokens, writing.newline]


@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("keys", "context", "encoder must read the source alone"),
        ("values", "features", "decoder cannot run a token at a time"),
        ("outputs", "projection", "outputs are misnamed"),
    ],
)
def test_a_graph_that_is_no_translators_is_refused(reverser, tmp_path, name, value, fault):
    file, graph = reverser.to_file(), reverser.network_.graph
    forged = to_plain(replace(graph, names=graph.names | {name: graph.value(value)}))
    write_model(tmp_path / "m", file.kind, file.description | {"graph": forged}, file.tensors)
    with pytest.raises(InputError, match=fault):
        load(tmp_path / "m")


@pytest.mark.parametrize("sources", [["one"], ["one", "two six"]])
def test_no_translation_is_made_of_outputs_that_are_not_finite(reverser, sources):
    model = Translator.from_file(reverser.to_file())
    weights = model.network_.state_dict()
    weights["softmax.bias"][5] = np.nan
    model.network_.load_state_dict(weights)
    with pytest.raises(InputError, match="not finite by token 1"):
        model.predict(sources)
