"""Columns that hold one category for a whole series, such as a shop's region."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from greycells.errors import InputError, spelled
from greycells.readers.groups import labels, series_codes
from greycells.readers.tables import Table

MOST_CATEGORIES = 50


def static_categories(
    table: Table, keys: Sequence[str], named: Sequence[str], candidates: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """The commonest categories of the `named` columns, and of the `candidates` that are static.

    A candidate must divide the series into groups, of two or more on average.
    """
    if named and not keys:
        raise InputError(
            f"{spelled('static')} describes each of several series. "
            f"Name the column that tells them apart with {spelled('series')}."
        )
    columns = [c for c in dict.fromkeys([*named, *candidates]) if c in named or [c] != keys]
    if not columns:
        return {}
    owners, found = series_codes(table, keys, may_be_blank=True), {}
    for column in columns:
        cells, changes = _first_cells(table, column, owners)
        counts = cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        if column in named and changes.any():
            raise InputError(
                f"{table.place(int(changes.argmax()), column)}: the category changes within a "
                f"series, so it is not static. Correct it, or name it with {spelled('known')}."
            )
        if column in named or (not changes.any() and 2 <= len(counts) <= len(cells) / 2):
            found[column] = tuple(map(str, counts.index[:MOST_CATEGORIES]))
    return found


def static_cells(table: Table, columns: Iterable[str], owners: np.ndarray) -> list[dict[str, str]]:
    """For each series, its cell in each of the columns that the table has."""
    cells = {c: _first_cells(table, c, owners)[0].dropna() for c in columns if c in table.columns}
    return [
        {column: own[series] for column, own in cells.items() if series in own.index}
        for series in range(owners.max() + 1)
    ]


def _first_cells(table: Table, column: str, owners: np.ndarray) -> tuple[pd.Series, np.ndarray]:
    """Each series' first cell that is not blank, and which rows hold another."""
    cells = labels(table, column)
    cells = cells.mask(cells == "")
    first = cells.groupby(owners).first()
    return first, cells.notna().to_numpy() & (cells.to_numpy() != first.to_numpy()[owners])
