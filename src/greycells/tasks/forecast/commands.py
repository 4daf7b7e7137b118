"""The forecaster on the command line: its files, its options and its answers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from greycells.tasks.commands.training import Training, with_training_options
from greycells.terminal import options
from greycells.terminal.options import file, option
from greycells.terminal.output import as_json
from greycells.terminal.requests import EvaluateRequest, PredictRequest


@with_training_options
def train(
    training: Training,
    path: Annotated[Path, file("A table of time series.")],
    horizon: Annotated[int, option("How many steps to forecast.", "N")],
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
    missing: Annotated[
        list[str] | None, option("Another spelling of a missing value.", "VALUE")
    ] = None,
    every: Annotated[str | None, option("Combine rows by day, month, 15min, ...", "STEP")] = None,
    aggregate: Annotated[str | None, option("sum, mean, count, last, min or max.", "HOW")] = None,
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
    """Learn to continue series."""
    own = locals()
    from greycells.readers.tables import read_table
    from greycells.tasks.forecast.model import Forecaster

    def read(source: Path) -> Any:
        return read_table(source, encoding=training.encoding, sheet=sheet)

    model = training.model(Forecaster, own)
    training.run(model, [read(path)], training.valid and read(training.valid), [path])


def predict(
    model: Any,
    request: PredictRequest,
    quantile: list[float] | None = None,
    plot: Path | None = None,
) -> Iterator[str]:
    import pandas as pd

    from greycells.readers.tables import read_table
    from greycells.terminal.spreadsheets import csv_text

    history = request.path and read_table(
        request.path, encoding=request.encoding, sheet=request.sheet
    )
    asked = {"quantiles": quantile} if quantile else {}
    if plot:
        model.plot(plot, history, **asked)
    frame, calendar = model.predict(history, **asked), model.layout.calendar
    header = list(frame.columns)
    if model.layout.date:
        frame[header[0]] = calendar.written(pd.Index(frame[header[0]]))
    rows = [
        [float(f"{v:.12g}") if isinstance(v, float) else v for v in row]
        for row in frame.itertuples(index=False)
    ]
    if request.json:
        yield from (as_json(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    else:
        yield csv_text([header, *rows])


def evaluate(model: Any, request: EvaluateRequest, sheet: str | None = None) -> Any:
    from greycells.readers.tables import read_table

    return model.evaluate(read_table(request.path, encoding=request.encoding, sheet=sheet))


def read_inspected(model: Any, path: Path, encoding: str | None, sheet: str | None = None) -> Any:
    from greycells.readers.tables import read_table

    return read_table(path, encoding=encoding, sheet=sheet)
