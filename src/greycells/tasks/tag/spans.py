"""BIO tags: which sequences of them are valid, the spans that they mark, and how those score."""

from collections.abc import Iterable, Sequence

import numpy as np

from greycells.backends.protocol import Array, Indices
from greycells.backends.sequences import Sequences


def is_bio(tags: Iterable[str]) -> bool:
    others = set(tags) - {"O"}
    return bool(others) and all(tag[:2] in ("B-", "I-") or tag in ("B", "I") for tag in others)


def repaired(tags: Sequence[str]) -> list[str]:
    """An I that continues nothing begins a span, as conlleval reads it. That covers IOB1 too."""
    return [
        "B" + tag[1:] if tag[0] == "I" and (before == "O" or before[1:] != tag[1:]) else tag
        for before, tag in zip(["O", *tags], tags, strict=False)
    ]


def spans(sentences: Iterable[Sequence[str]]) -> set[tuple[int, int, int, str]]:
    """Each span's sentence, first and last word, and type."""
    found = set()
    for number, sentence in enumerate(sentences):
        tags, first = repaired(sentence), 0
        for place, (tag, after) in enumerate(zip(tags, [*tags[1:], "O"], strict=False)):
            first = place if tag[0] == "B" else first
            if tag != "O" and after[0] != "I":
                found.add((number, first, place, tag[1:]))
    return found


def span_f1(wanted: Iterable[Sequence[str]], given: Iterable[Sequence[str]]) -> float:
    a, b = spans(wanted), spans(given)
    return 2 * len(a & b) / (len(a) + len(b)) if a or b else 1.0


def best_valid_tags(scores: Array, sequences: Sequences, names: Sequence[str]) -> Indices:
    """Viterbi's algorithm, over all the sentences at once: an I follows only its own B or I."""
    own = np.arange(len(names))
    inside = np.array([name[0] == "I" for name in names])
    begin = np.array([names.index("B" + name[1:]) if name[0] == "I" else 0 for name in names])
    _, starts, lengths = sequences.longest_first.T
    running = [starts[lengths > step] + step for step in range(sequences.steps)]
    totals, came_from = np.array(scores, np.float64), np.zeros(scores.shape, np.int32)
    for step, places in enumerate(running):
        if step == 0:
            totals[places] -= np.where(inside, np.inf, 0)
            continue
        before = totals[places - 1]
        within = np.where(before > before[:, begin], own, begin)
        came_from[places] = origins = np.where(inside, within, before.argmax(axis=1)[:, None])
        totals[places] += np.take_along_axis(before, origins, axis=1)
    tags = totals.argmax(axis=1).astype(np.int32)  # right for each sentence's last word
    for places in running[:0:-1]:
        tags[places - 1] = came_from[places, tags[places]]
    return tags
