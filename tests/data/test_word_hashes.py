import random
import zlib

import pytest

from greycells.data.word_hashes import word_hashes


def hashes(*features):
    return [zlib.crc32(feature.encode(errors="replace")) for feature in features]


def by_word(ragged):
    bounds = zip(ragged.sequences.starts, ragged.sequences.lengths, strict=True)
    return [ragged.values[start : start + length].tolist() for start, length in bounds]


def test_a_word_has_its_shape_itself_and_its_pieces():
    assert by_word(word_hashes(["E\u0301a-123", ""], 4)) == [
        hashes("\0", "\1Xx-99", "\2éa-123", "<éa-", "éa-1", "a-12", "-123", "123>"),
        hashes("\0", "\1", "\2"),
    ]


@pytest.mark.parametrize("shortest", [2, 3])
def test_pieces_have_zlibs_hashes_in_any_script(shortest):
    rng = random.Random(0)
    words = ["".join(rng.choices("abé字😀\0\ud800", k=rng.randrange(25))) for _ in range(200)]
    for word, found in zip(words, by_word(word_hashes(words, shortest)), strict=True):
        marked = f"<{word}>" if len(word) <= 20 else f"<{word[:10]} {word[-10:]}>"
        pieces = [marked[i : i + n] for n in range(shortest, 5) for i in range(len(marked) - n + 1)]
        assert found[3:] == hashes(*pieces)
