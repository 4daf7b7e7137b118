"""Word and character error rates: the edits that mend the transcripts, over the true length."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance.Levenshtein import distance

from greycells.training.validation import Comparison

Transcripts = Sequence[Sequence[str]]


def error_rates(written: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    return {
        "wer": float(_errors(_words(written), _words(references)).mean()),
        "cer": float(_errors(written, references).mean()),
    }


def compare_with_silence(written: Sequence[str], references: Sequence[str]) -> Comparison:
    ours, silence = (
        _errors(_words(texts), _words(references)) for texts in (written, [""] * len(written))
    )
    return Comparison.of(
        "word error rate", ours, "writing nothing", silence, higher_is_better=False
    )


def _errors(written: Transcripts, references: Transcripts) -> np.ndarray:
    """For each transcript, over the references' mean length, so that their mean is the rate."""
    edits = np.array([distance(*pair) for pair in zip(written, references, strict=True)])
    return edits * len(edits) / max(1, sum(map(len, references)))


def _words(texts: Sequence[str]) -> Transcripts:
    return [text.split() for text in texts]
