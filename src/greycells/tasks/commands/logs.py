"""Predict for a log, with answers that can be matched to its rows or its series."""

import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from greycells.terminal.requests import Answer, PredictRequest

if TYPE_CHECKING:
    from greycells.readers.example_layout import ExampleLayout

ROWS_AT_ONCE = 65_536

logger = logging.getLogger("greycells")


def predict(
    layout: "ExampleLayout",
    request: PredictRequest,
    predictions: Callable[[list[Any]], Any],
    answer: Callable[[Any], Answer],
) -> Iterator[str]:
    """A line for each row, in the file's order; or for each series, in order of first appearance.

    JSON and a .csv file also have the columns that name the series and the time.
    """
    import numpy as np

    from greycells.readers.names import listed
    from greycells.readers.unlabelled import read_log
    from greycells.terminal.spreadsheets import csv_text

    log = read_log(request.source, layout, request.encoding, request.sheet)
    found, keys = predictions(log.sequences), list(log.layout.series)
    if layout.per_step:
        rows = np.arange(len(log.table))
        found = np.concatenate(found)[np.argsort(np.concatenate(log.rows))]
        keys += [column for column in log.layout.times if column in log.table.frame]
    else:
        rows = np.array([own[0] for own in log.rows])
        logger.info("There is one answer for each value of %s, in the file's order.", listed(keys))
    is_table = request.output is not None and request.output.suffix.lower() == ".csv"
    if is_table and not request.json:
        yield csv_text([[*keys, layout.label]])
    for first in range(0, len(rows), ROWS_AT_ONCE):
        part = slice(first, first + ROWS_AT_ONCE)
        answers = map(answer, found[part])
        if not (request.json or is_table):
            yield request.lines(answers)
            continue
        cells = log.table.frame[keys].iloc[rows[part]].astype("str").fillna("").to_numpy().tolist()
        pairs = zip(cells, answers, strict=True)
        if request.json:
            yield request.lines(
                (plain, {**fields, "keys": dict(zip(keys, row, strict=True))})
                for row, (plain, fields) in pairs
            )
        else:
            yield csv_text([*row, plain] for row, (plain, _) in pairs)
