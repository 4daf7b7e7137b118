"""Results go to standard output; progress, notices and errors to standard error."""

import json
import logging
import sys
from collections.abc import Mapping
from typing import Any


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("Notice: " if record.levelno >= logging.WARNING else "") + record.getMessage())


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


def printable(text: str) -> str:
    """Text on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
