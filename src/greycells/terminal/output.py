"""Results go to standard output; progress, notices and errors to standard error."""

import errno
import io
import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from greycells.errors import InputError


class _GuardedFile(io.FileIO):
    """A standard stream that fails at most once. Failing to show progress stops nothing."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            if self.fileno() != 1:
                return len(data)
            is_closed = sys.platform == "win32" and error.errno == errno.EINVAL
            if is_closed or isinstance(error, BrokenPipeError):  # the reader has all that it wants
                sys.exit(0)
            raise InputError(
                f"Cannot write to standard output: {error.strerror}. Send it somewhere else."
            ) from None


@contextmanager
def standard_streams() -> Iterator[None]:
    """Write UTF-8, and end without a traceback if the results have nowhere to go."""
    sys.stdout, sys.stderr = _guarded(sys.stdout), _guarded(sys.stderr)
    try:
        yield
    finally:
        sys.stdout.flush()


def _guarded(stream: Any) -> TextIO:
    if stream is not None and stream.isatty():
        stream.reconfigure(encoding="utf-8", errors="replace")
        return stream
    file = (
        _GuardedFile(stream.fileno(), "w", closefd=False)
        if stream
        else _GuardedFile(os.devnull, "w")
    )
    by_line = bool(stream and (stream.line_buffering or stream.write_through))
    return io.TextIOWrapper(io.BufferedWriter(file), "utf-8", "replace", line_buffering=by_line)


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
        print(f"{name.replace('_', ' '):{width}}  {_shown(value)}")


def _shown(value: Any) -> str:
    if type(value) is int:
        return f"{value:,}"
    return f"{value:.5g}" if type(value) is float else printable(str(value))


def print_table(header: Sequence[Any], rows: Sequence[Sequence[Any]]) -> None:
    """Names on the left, and numbers to the right."""
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for name, *numbers in cells:
        print(name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), sep="  ")


def printable(text: str) -> str:
    """Text on one line, with nothing in it that a terminal would obey."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
