"""The word features of a classifier, a regressor or a tagger, from version 1."""

from typing import Any

import numpy as np

from greycells.storage.structs import from_plain


def word_features(words: dict[str, Any]) -> dict[str, Any]:
    """A tagger's. The hashes were a list in the header."""
    return words | {"known": np.unique(np.array(from_plain(words["known"], list[int]), np.uint32))}


def text_features(words: dict[str, Any]) -> dict[str, Any]:
    """Version 1 cut words at combining marks, and read only the two ends of a long text."""
    return word_features(words) | {"splitting": {"unicode_words": False, "most_words": 2_000}}
