"""A whole corpus as one array of token ids, on disk when it is large."""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import NDArray

from greycells.data.tokenizers import Tokenizer
from greycells.errors import InputError
from greycells.readers.corpus import Corpus
from greycells.readers.scratch import stored

_BLANK_LINES = re.compile(r"\n\s*\n")

logger = logging.getLogger("greycells")


@dataclass(frozen=True, eq=False)
class TokenStream:
    """The ids of a corpus, and what was learned about it on the way."""

    ids: NDArray[np.unsignedinteger]
    """(tokens,), read-only, in the smallest type that holds every id."""
    counts: NDArray[np.int64]
    """(vocabulary,): how often each id occurs."""
    characters: int
    """How many characters the ids stand for."""
    dropped: int
    """How many characters were left out because the vocabulary lacks them."""
    digest: str
    """SHA-256 of the ids, by which a resumed run knows its data."""

    @classmethod
    def encode(cls, corpus: Corpus, tokenizer: Tokenizer, *, lines: bool = False) -> Self:
        """Encode a corpus. With `lines`, each line that is not blank lies between two newlines."""
        if lines and tokenizer.newline is None:
            raise InputError(
                "The vocabulary has no line end, so it cannot mark examples. Leave out --lines."
            )
        chunks = _examples(corpus.chunks()) if lines else corpus.chunks()
        dtype = np.min_scalar_type(tokenizer.size - 1)
        counts = np.zeros(tokenizer.size, np.int64)
        digest = hashlib.sha256()
        characters = dropped = 0
        first_unknown: list[str] = []

        def pieces() -> Iterator[NDArray[np.unsignedinteger]]:
            nonlocal counts, characters, dropped, first_unknown
            for chunk in chunks:
                ids = tokenizer.encode(chunk)
                counts += np.bincount(ids, minlength=tokenizer.size)
                digest.update((packed := ids.astype(dtype)).data)
                yield packed

                left_out = tokenizer.count_left_out(chunk, ids)
                characters += len(chunk) - left_out
                dropped += left_out
                if left_out and not first_unknown:
                    first_unknown = tokenizer.unknown(chunk)[:5]

        ids = stored(pieces(), dtype, f"the tokens of {corpus.name}")
        if dropped:
            logger.warning(
                "Left out %d of the characters of %s, which the vocabulary lacks, such as %s.",
                dropped,
                corpus.name,
                ", ".join(map(repr, first_unknown)),
            )
        return cls(ids, counts, characters, dropped, digest.hexdigest())


def _examples(chunks: Iterable[str]) -> Iterator[str]:
    """The text without its blank lines, beginning and ending with a line end."""
    yield "\n"
    at_line_start = True
    for chunk in chain(chunks, ["\n"]):
        if at_line_start and chunk.isspace():
            continue
        before = "\n" if at_line_start else ""
        text = _BLANK_LINES.sub("\n", before + chunk).removeprefix(before)
        whole_lines, line_end, unfinished = text.rpartition("\n")
        if line_end and unfinished.isspace():
            text = whole_lines + line_end
        at_line_start = text.endswith("\n")
        yield text
