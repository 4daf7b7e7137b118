import pytest
import sacrebleu

from greycells import Translator
from greycells.tasks.translate.metrics import translation_scores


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
