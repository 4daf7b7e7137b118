"""The forecaster on the command line: its files, its options and its answers."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from greycells.errors import InputError
from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file, option
from greycells.terminal.output import as_json, print_fields, print_table
from greycells.terminal.requests import EvaluateRequest, PredictRequest

if TYPE_CHECKING:
    import pandas as pd

    from greycells.tasks.forecast.model import Forecaster


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("A table of time series.")],
    horizon: Annotated[
        int | None, option("How many steps to forecast; needed unless there is an --init.", "N")
    ] = None,
    target: Annotated[
        list[str] | None, option("The column to forecast; by default, every measurement.", "COLUMN")
    ] = None,
    date: Annotated[
        list[str] | None,
        option("The column of the time. Repeat it for a time in several columns.", "COLUMN"),
    ] = None,
    series: Annotated[
        list[str] | None,
        option("The column that names each row's series. Repeat it for several keys.", "COLUMN"),
    ] = None,
    known: Annotated[
        list[str] | None, option("A covariate whose future is known, such as a price.", "COLUMN")
    ] = None,
    static: Annotated[
        list[str] | None, option("A category of each whole series, such as a region.", "COLUMN")
    ] = None,
    missing: Annotated[
        list[str] | None, option("Another spelling of a missing value.", "VALUE")
    ] = None,
    every: Annotated[str | None, option("Combine rows by day, month, 15min, ...", "STEP")] = None,
    aggregate: Annotated[
        str | None, option("How --every combines rows: sum, mean, count, last, min or max.", "HOW")
    ] = None,
    day_first: Annotated[
        bool | None, option("How to read 03/04/2020.", None, "--day-first/--month-first")
    ] = None,
    decimal: options.Decimal = None,
    allow_negative: Annotated[
        bool,
        option("Let a series that was never negative fall below zero.", None, "--allow-negative"),
    ] = False,
    sheet: options.Sheet = None,
    members: options.Members = None,
) -> None:
    """Train a forecaster of time series."""
    own = locals()
    from greycells.readers.tables import read_table
    from greycells.tasks.forecast.model import Forecaster

    def read(source: Path) -> Any:
        return read_table(source, encoding=training.encoding, sheet=sheet)

    model = training.model(Forecaster, own)
    training.run(model, [read(path)], training.valid and read(training.valid), [path])


def predict(
    model: "Forecaster",
    request: PredictRequest,
    quantile: list[float] | None = None,
    plot: Path | None = None,
) -> Iterator[str]:
    from greycells.readers.tables import read_table
    from greycells.terminal.spreadsheets import csv_text

    history = request.path and read_table(
        request.path, encoding=request.encoding, sheet=request.sheet
    )
    asked = {"quantiles": quantile} if quantile else {}
    if plot:
        model.plot(plot, history, **asked)
    header, *rows = _cells(model.predict(history, **asked), model)
    if request.json:
        yield from (as_json(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    else:
        yield csv_text([header, *rows])


def evaluate(
    model: "Forecaster",
    request: EvaluateRequest,
    sheet: str | None = None,
    backtest: Path | None = None,
    quantile: list[float] | None = None,
    by: list[str] | None = None,
) -> dict[str, Any] | None:
    from greycells.readers.tables import read_table
    from greycells.storage.atomic import write_atomically
    from greycells.terminal.spreadsheets import csv_text

    if quantile and not backtest:
        raise InputError("--quantile chooses the columns of --backtest. Add --backtest FILE.")
    table = read_table(request.path, encoding=request.encoding, sheet=sheet)
    scores = model.evaluate(table, by=by)
    if backtest:
        rows = model.backtest(table, **({"quantiles": quantile} if quantile else {}))
        write_atomically(backtest, csv_text(_cells(rows, model)).encode())
    if request.json:
        return scores
    breakdowns = {name: scores.pop(f"by_{name}") for name in dict.fromkeys(by or ())}
    print_fields(scores)
    for name, parts in breakdowns.items():
        header = [name, *(key.replace("_", " ") for key in next(iter(parts.values())))]
        print()
        print_table(header, [[part, *map(_short, own.values())] for part, own in parts.items()])
    return None


def _short(score: float | None) -> str:
    return "" if score is None else f"{score:.5g}"


def _cells(frame: "pd.DataFrame", model: "Forecaster") -> Iterator[list[Any]]:
    """The header and then the rows, with times as the calendar writes them and NaN as a blank."""
    import pandas as pd

    for name in frame.select_dtypes(["datetime", "datetimetz"]):
        frame[name] = model.layout.calendar.written(pd.Index(frame[name]))
    yield list(frame.columns)
    for row in frame.itertuples(index=False):
        yield [_rounded(cell) if isinstance(cell, float) else cell for cell in row]


def _rounded(value: float) -> float | None:
    return None if math.isnan(value) else float(f"{value:.12g}")


def read_inspected(
    model: "Forecaster", path: Path, encoding: str | None, sheet: str | None = None
) -> Any:
    from greycells.readers.tables import read_table

    return read_table(path, encoding=encoding, sheet=sheet)
