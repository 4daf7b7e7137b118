"""Several labels for an example: a list in one cell, or a column of 0 and 1 for each label."""

import ast
import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from greycells.errors import InputError
from greycells.readers.tables import Table

Labels = tuple[str, ...]  # sorted

_LIST = re.compile(r"\[(|['\"].*|[^\s,]*[\s,].*)\]|\(['\"][^,]*,.*\)|\{['\"].*\}", re.DOTALL)
_HALF_OPEN = re.compile(r"\([^,]+,[^,]+\]|\[[^,]+,[^,]+\)")  # then [0, 10] is an interval too
_BETWEEN_LABELS = re.compile(r"[,;|]")
_FEWEST_SPACED_LISTS = 2


def first_list(table: Table, column: str, known: Collection[str] = ()) -> int | None:
    """The first row that shows the column to hold lists. A `known` label is no list.

    Without brackets, it takes parts that occur in another order too, or that all occur alone.
    """
    if isinstance(table.frame[column].iloc[0], np.ndarray):  # as Parquet gives a list
        return 0
    cells = list(map(str.strip, table.texts(column)))
    distinct, orders = dict.fromkeys(cells), dict[frozenset[str], list[str]]()
    if any(map(_HALF_OPEN.fullmatch, distinct)):
        return None
    if spaced := _spaced_lists(distinct, known):
        return cells.index(spaced[0])
    for cell in distinct:
        parts = list(map(str.strip, _BETWEEN_LABELS.split(cell)))
        is_reordered = orders.setdefault(frozenset(parts), parts) != parts
        is_joined = len(parts) > 1 and all(part and part in distinct for part in parts)
        is_bare_list = (is_reordered or is_joined) and not table.is_numeric(column)
        if (is_bare_list or _LIST.fullmatch(cell)) and _normal(cell) not in known:
            return cells.index(cell)
    return None


def lists_in(table: Table, column: str, known: Collection[str] = ()) -> list[Labels]:
    """From cells such as ["a", "b"], or a, b, or a b. An empty one has no labels."""
    texts, known = list(map(str.strip, table.texts(column))), set(known)
    are_spaced = bool(_spaced_lists(dict.fromkeys(texts), known))

    def parts(text: str) -> Any:
        if text in known:
            return [text]
        return text.split() if are_spaced or known.issuperset(text.split()) else _parts(text)

    found: dict[str, Labels] = {}
    lists = []
    for row, (cell, text) in enumerate(zip(table.frame[column], texts, strict=True)):
        if isinstance(cell, np.ndarray):
            found[text] = _labels(cell.tolist(), table.place(row, column))
        elif text not in found:
            found[text] = _labels(parts(text), table.place(row, column))
        lists.append(found[text])
    return lists


def indicated(table: Table, columns: Sequence[str]) -> list[Labels]:
    """For each row, the columns that hold 1, yes or true."""
    columns = sorted(columns)
    marks = np.column_stack([table.numbers(column) for column in columns])
    for row, index in np.argwhere((marks != 0) & (marks != 1))[:1]:
        raise InputError(
            f"{table.place(row, columns[index])}: {table.texts(columns[index])[row]!r} is not 0 or "
            "1. With several label columns, each cell says whether the example has that label."
        )
    return [tuple(columns[index] for index in np.flatnonzero(row)) for row in marks]


def _spaced_lists(distinct: Collection[str], known: Collection[str]) -> list[str]:
    """The cells that have spaces between labels, if the column is written so.

    One class can be called "science fiction" beside "science" and "fiction". So it takes several
    cells whose words all occur alone too, and they must be most of those with a space. Names
    such as "north east" keep each word in its place, so some word must start one and end another.
    """
    if any(_BETWEEN_LABELS.search(cell) or _LIST.fullmatch(cell) for cell in distinct):
        return []
    phrases = [cell for cell in distinct if " " in cell]
    alone = {*distinct, *known}
    lists = [c for c in phrases if alone.issuperset(c.split()) and _normal(c) not in known]
    firsts, lasts = ({cell.split()[end] for cell in lists} for end in (0, -1))
    is_most = len(lists) >= _FEWEST_SPACED_LISTS and 2 * len(lists) > len(phrases)
    return lists if is_most and firsts & lasts else []


def _parts(cell: str) -> Any:
    if cell == "set()":  # as Python writes an empty one
        return []
    if not (cell.endswith(("]", "}", ")")) and cell[0] + cell[-1] in ("[]", "{}", "()")):
        return _BETWEEN_LABELS.split(cell)
    # NumPy writes no commas, and Python would join two strings without one.
    with_commas = re.sub(r"(?<=[^,\s\[]')\s+'", ", '", cell)
    for parse, text in ((json.loads, cell), (ast.literal_eval, with_commas)):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return _BETWEEN_LABELS.split(cell[1:-1])


def _labels(parts: Any, place: str) -> Labels:
    is_list = isinstance(parts, list | tuple | set)
    if not (is_list and all(isinstance(part, str | int | float) for part in parts)):
        raise InputError(f'{place}: {parts!r:.80} is no list of labels. Write it as ["a", "b"].')
    return tuple(sorted({_normal(str(part)) for part in parts} - {""}))


def _normal(label: str) -> str:
    return unicodedata.normalize("NFC", label.strip())
