"""Group a table's rows by their cells: into series by key columns, or into categories."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from greycells.errors import InputError
from greycells.readers.names import note_near_duplicates
from greycells.readers.tables import Table

Rows = NDArray[np.intp]


class Groups(NamedTuple):
    """A column's distinct texts, without padding, in order of first appearance."""

    names: np.ndarray  # (groups,) of str
    codes: Rows  # (rows,): each row's group
    firsts: Rows  # (groups,): each group's first row


def labels(table: Table, column: str) -> pd.Series:
    """A column's cells as text, without padding."""
    return pd.Series(table.texts(column), dtype=str).str.strip()


def groups_in(table: Table, column: str) -> Groups:
    """Only the distinct cells become text, so a long column costs little."""
    codes, cells = pd.factorize(table.frame[column], use_na_sentinel=False)
    merged, names = pd.factorize(pd.Series(cells).astype("str").fillna("").str.strip())
    return Groups(names.to_numpy(object), merged[codes], first_rows(merged[codes]))


def series_codes(table: Table, keys: Sequence[str], *, may_be_blank: bool = False) -> Rows:
    """(rows,): the number of each row's series, counted in order of first appearance."""
    codes = np.zeros(len(table), np.intp)
    for column in keys:
        groups = groups_in(table, column)
        if not may_be_blank and len(blank := groups.firsts[groups.names == ""]):
            place = table.place(blank[0], column)
            raise InputError(f"{place}: the cell is blank. Name the series on every row.")
        codes = pd.factorize(codes * len(groups.names) + groups.codes)[0]
    return codes


def note_near_duplicate_keys(table: Table, keys: Sequence[str]) -> None:
    for column in keys:
        note_near_duplicates(groups_in(table, column).names, "series")


def first_rows(codes: Rows) -> Rows:
    """Where each code first occurs, given that they are numbered in order of appearance."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
