"""The classes or values that a column of labels stands for."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from greycells.errors import InputError
from greycells.readers.tables import Table

_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(?:[.,]00?|\.0{4,})?")


def classes_in(table: Table, column: str, known: Collection[str] = ()) -> list[str]:
    """Each row's class. 1 and 1.0 are one, spelled as in `known`, or else in the shorter way."""
    cells = table.texts(column)
    # macOS writes é as e and an accent, which must not make a second class.
    labels = {cell: unicodedata.normalize("NFC", cell.strip()) for cell in dict.fromkeys(cells)}
    known = set(known)
    for cell, label in labels.items():
        if not label:
            place = table.place(cells.index(cell), column)
            raise InputError(f"{place}: the label is empty. Fill it in, or remove the example.")
    spellings = [*sorted(set(labels.values()), key=lambda s: (len(s), s), reverse=True), *known]
    usual = {_meaning(label): label for label in spellings}
    names = {c: label if label in known else usual[_meaning(label)] for c, label in labels.items()}
    return [names[cell] for cell in cells]


def values_in(table: Table, column: str) -> NDArray[np.float64]:
    values = table.numbers(column)
    if np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        raise InputError(
            f"{table.place(row, column)}: {table.texts(column)[row]!r} is not a finite number. "
            "Correct it, or remove the example."
        )
    return values


def _meaning(label: str) -> str:
    return number[1] if (number := _WHOLE_NUMBER.fullmatch(label)) else label
