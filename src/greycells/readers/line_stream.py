"""Input of any length, read once and a little at a time. Its format is judged by its opening."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeVar

from greycells.readers.corpus import Corpus, refuse_empty, split_lines, state_encodings
from greycells.readers.text_file import STANDARD_INPUT, TextFile

T = TypeVar("T")

MOST_ITEMS, MOST_SIZE = 4_096, 1 << 20  # of a batch


def batches(items: Iterable[T], size: Callable[[Any], int] = len) -> Iterator[list[T]]:
    """The items in lists of bounded length and size. None is taken before its list is wanted."""
    batch, total = [], 0
    for item in items:
        batch.append(item)
        total += size(item)
        if len(batch) == MOST_ITEMS or total >= MOST_SIZE:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


@dataclass(frozen=True)
class LineStream:
    """Iterating gives every line, the opening included, and can be done once."""

    name: str
    opening: list[str]
    _rest: Iterator[str]

    @classmethod
    def read(cls, path: str | Path, encoding: str | None = None) -> Self:
        """A file, a folder, a gzip archive or a pipe, which is not copied anywhere."""
        if (path := Path(path)) != STANDARD_INPUT and path.is_dir():
            corpus = Corpus.from_paths([path], encoding)
            name, lines = corpus.name, corpus.lines()
        else:
            file = TextFile(path, encoding, once=True)
            state_encodings([file])
            name, lines = file.name, split_lines(file.name, file.blocks())
        opening = next(batches(lines), [])
        if len(opening) < MOST_ITEMS:
            refuse_empty(name, (line + "\n" for line in opening))
        return cls(name, opening, lines)

    def __iter__(self) -> Iterator[str]:
        return chain(self.opening, self._rest)
