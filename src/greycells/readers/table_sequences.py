"""Numeric sequences in a table, with a row for each sequence or a row for each step."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from greycells.errors import InputError
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.groups import groups_in, series_codes
from greycells.readers.logs import Log
from greycells.readers.tables import Table

_TIME_NAME = re.compile(
    r"(date|time|date_?time|time_?stamp|time_?step|step|cycle|frame)s?([\W_]+[mµun]?s(ec)?\W?)?",
    re.IGNORECASE,
)
_NUMBERED_NAME = re.compile(r"(\D*)(\d+(?:\.\d+)?)(\D*)")
_FEWEST_STEPS = 4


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
        names, codes, _ = groups_in(table, column)
        is_in_runs = np.count_nonzero(np.diff(codes)) + 1 == len(names)
        is_key = table.is_identifier(column) or (is_in_runs and all(map(str.isdigit, names)))
        if is_key and 1 < len(names) <= len(table) / 2:
            return column
    return None


def time_columns(table: Table, series: Sequence[str], others: list[str]) -> list[str]:
    """The columns that are called a time, or else the first, if it rises evenly in each series."""
    if named := list(filter(_TIME_NAME.fullmatch, others)):
        return named
    numeric = list(filter(table.is_numeric, others))
    if len(numeric) < 2:
        return []
    owners = series_codes(table, series)
    gaps = pd.Series(table.numbers(numeric[0])).groupby(owners).diff().dropna().to_numpy()
    is_even = len(gaps) > 1 and (numeric[0] == "t" or np.allclose(gaps, gaps[0], rtol=1e-3))
    return numeric[:1] if is_even and (gaps > 0).all() else []


def sequences_in(table: Table, layout: ExampleLayout) -> list[np.ndarray]:
    """Each as (time, channels), in order of first appearance."""
    if layout.is_log:
        return Log.of(table, layout).sequences
    values = np.column_stack([table.numbers(column) for column in layout.inputs])
    if (is_empty := np.isnan(values).all(axis=1)).any():
        raise InputError(f"{table.place(int(is_empty.argmax()))}, has no values. Remove that row.")
    padding = np.isnan(values[:, ::-1]).argmin(axis=1)
    return [row[: len(row) - pad, None] for row, pad in zip(values, padding, strict=True)]
