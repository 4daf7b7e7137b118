"""Results go to standard output; progress, notices and errors to standard error."""

import json
import logging
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class _Notices(logging.Handler):
    last = ""  # a table that is read twice, to plot and to predict, says the same twice

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) != self.last:
            say(("Notice: " if record.levelno >= logging.WARNING else "") + message)
        self.last = message


def show_notices() -> None:
    logger = logging.getLogger("greycells")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Notices())


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def print_fields(fields: Mapping[str, Any]) -> None:
    """Names and values, in two columns."""
    width = max(map(len, fields))
    for name, value in fields.items():
        shown = (
            f"{value:,}"
            if type(value) is int
            else f"{value:.5g}"
            if type(value) is float
            else value
        )
        print(f"{name.replace('_', ' '):{width}}  {printable(str(shown))}")


def print_table(header: Sequence[Any], rows: Sequence[Sequence[Any]]) -> None:
    """Names on the left, and numbers to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *numbers in cells:
        print(name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), sep="  ")


def printable(text: str) -> str:
    """Text on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
