"""BLEU and chrF, with a tokeniser that suits the language of the references."""

import logging
import re

from greycells.readers.word_boundaries import UNSPACED

_HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_LONGEST_NGRAM = 4

logger = logging.getLogger("greycells")


def translation_scores(
    translations: list[str], references: list[str], order: int | None = None
) -> dict[str, float]:
    """From 0 to 100. Without an `order`, BLEU counts no longer n-grams than the references have."""
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    name = bleu_tokenizer(references)
    tokenize = BLEU(tokenize=name).tokenizer
    longest = max(len(tokenize(reference).split()) for reference in references)
    order = order or min(max(longest, 1), _LONGEST_NGRAM)
    logger.info("BLEU is sacreBLEU's, with the tokeniser %s and n-grams up to %d.", name, order)
    metrics = {"bleu": BLEU(force=True, tokenize=name, max_ngram_order=order), "chrf": CHRF()}
    return {key: m.corpus_score(translations, [references]).score for key, m in metrics.items()}


def bleu_tokenizer(references: list[str]) -> str:
    """`zh` for Chinese; `char` for other scripts without spaces, as in Japanese or Thai; `13a`."""
    text = "".join(references)
    unspaced = len(_UNSPACED.findall(text))
    if 5 * unspaced <= sum(map(str.isalpha, text)):
        return "13a"
    return "zh" if len(_HAN.findall(text)) > 0.9 * unspaced else "char"
