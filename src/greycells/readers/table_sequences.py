"""Numeric sequences in a table, with a row for each sequence or a row for each step."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from greycells.errors import InputError
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.names import listed
from greycells.readers.tables import Table

Rows = NDArray[np.intp]

_TIME_NAME = re.compile(
    r"(date|time|date_?time|time_?stamp|time_?step|step|cycle|frame)s?([\W_]+[mµun]?s(ec)?\W?)?",
    re.IGNORECASE,
)
_NUMBERED_NAME = re.compile(r"(\D*)(\d+(?:\.\d+)?)(\D*)")
_FEWEST_STEPS = 4

logger = logging.getLogger("greycells")


def step_columns(table: Table, others: list[str]) -> list[str]:
    """Columns such as t0, t1, t2, in order, if they are all the measurements of these; or none."""
    groups: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for column in others:
        if (name := _NUMBERED_NAME.fullmatch(column)) and table.kind(column) in ("number", "empty"):
            groups[name[1], name[3]][column] = float(name[2])
    numbers = max(groups.values(), key=len, default={})
    steps = sorted(numbers, key=numbers.__getitem__)
    if steps and not table.header_lines and table.is_identifier(steps[0]):
        del steps[0]
    rest = [column for column in others if column not in numbers]
    is_measured = any(table.is_numeric(c) and not table.is_identifier(c) for c in rest)
    has_steps_in_rows = likely_series(table, others) or any(map(_TIME_NAME.fullmatch, rest))
    return [] if len(steps) < _FEWEST_STEPS or is_measured or has_steps_in_rows else steps


def likely_series(table: Table, others: list[str]) -> str | None:
    """One of the first columns that seems to say which sequence a row belongs to."""
    for column in others[:3]:
        cells = table.texts(column)
        codes, names = pd.factorize(np.array(cells, object))
        is_in_runs = np.count_nonzero(np.diff(codes)) + 1 == len(names)
        is_key = table.is_identifier(column) or (is_in_runs and all(map(str.isdigit, names)))
        if is_key and 1 < len(names) <= len(cells) / 2:
            return column
    return None


def time_columns(table: Table, series: Sequence[str], others: list[str]) -> list[str]:
    """The columns that are called a time, or else the first, if it rises evenly in each series."""
    if named := list(filter(_TIME_NAME.fullmatch, others)):
        return named
    numeric = list(filter(table.is_numeric, others))
    if len(numeric) < 2:
        return []
    owners = _owners(table, series)
    gaps = pd.Series(table.numbers(numeric[0])).groupby(owners).diff().dropna().to_numpy()
    is_even = len(gaps) > 1 and (numeric[0] == "t" or np.allclose(gaps, gaps[0], rtol=1e-3))
    return numeric[:1] if is_even and (gaps > 0).all() else []


def sequences_in(table: Table, layout: ExampleLayout) -> tuple[list[np.ndarray], list[Rows]]:
    """Each as (time, channels), in order of first appearance; and the rows that it came from."""
    values = np.column_stack([table.numbers(column) for column in layout.inputs])
    if layout.series:
        rows = _rows_of_series(table, layout)
        return [values[own] for own in rows], rows
    if (is_empty := np.isnan(values).all(axis=1)).any():
        raise InputError(f"{table.place(int(is_empty.argmax()))}, has no values. Remove that row.")
    padding = np.isnan(values[:, ::-1]).argmin(axis=1)
    sequences = [row[: len(row) - pad, None] for row, pad in zip(values, padding, strict=True)]
    return sequences, list(np.arange(len(values))[:, None])


def one_for_each(table: Table, column: str, labels: np.ndarray, rows: list[Rows]) -> np.ndarray:
    """The label that all the rows of each sequence share."""
    for own in rows:
        if len(other := own[labels[own] != labels[own[:1]]]):
            cells = table.texts(column)
            raise InputError(
                f"{table.place(other[0], column)}: the label changes within a sequence, from "
                f"{cells[own[0]]!r} to {cells[other[0]]!r}, but a table must give each sequence "
                "one label. If these are two sequences, add a --series that tells them apart."
            )
    return labels[[own[0] for own in rows]]


def _owners(table: Table, series: Sequence[str]) -> Rows:
    """The number of each row's sequence."""
    names = pd.DataFrame({c: list(map(str.strip, table.texts(c))) for c in series}, dtype=object)
    for row, index in np.argwhere(names.to_numpy() == "")[:1]:
        place = table.place(row, names.columns[index])
        raise InputError(f"{place}: the cell is blank. Name the sequence on every row.")
    return np.asarray(names.groupby(list(names), sort=False).ngroup(), np.intp)


def _rows_of_series(table: Table, layout: ExampleLayout) -> list[Rows]:
    owners = _owners(table, layout.series)
    order = np.argsort(owners, kind="stable")
    columns = [column for column in layout.times if column in table.frame]
    times = [_times(table, column) for column in columns]
    if any(pd.isna(time).any() for time in times):
        logger.warning(
            "Not every cell of %s is a number or an ISO date, so the steps of %s are taken in "
            "the order of its rows.",
            *(listed(columns), table.name),
        )
    elif (by_time := np.lexsort([*times[::-1], owners])).tolist() != order.tolist():
        repeated = pd.DataFrame(dict(enumerate([owners, *times]))).duplicated().to_numpy()
        if repeated.any():
            raise InputError(
                f"{table.place(int(repeated.argmax()), columns[0])}: this time comes twice in one "
                "sequence, whose rows are out of order. Add a --series that tells them apart."
            )
        logger.info("Putting the rows of %s in the order of %s.", table.name, listed(columns))
        order = by_time
    return np.split(order, np.flatnonzero(np.diff(owners[order])) + 1)


def _times(table: Table, column: str) -> np.ndarray:
    if table.is_numeric(column):
        return table.numbers(column)
    cells = pd.Series(table.texts(column))
    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    return dates.dt.tz_localize(None).to_numpy()
