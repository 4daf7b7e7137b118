"""What `predict` and `evaluate` were asked, as each kind of model's handler gets it."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import length_hint
from pathlib import Path
from typing import Any

from greycells.errors import InputError
from greycells.terminal.output import as_json

Answer = tuple[str, dict[str, Any]]  # in plain text, and as the fields of JSON


@dataclass(frozen=True)
class PredictRequest:
    path: Path | None
    output: Path | None
    encoding: str | None
    sheet: str | None
    json: bool

    @property
    def source(self) -> Path:
        if self.path is None and sys.stdin.isatty():
            raise InputError("There is nothing to predict from. Give a FILE, or pipe one in.")
        return self.path or Path("-")

    def batches(self, inputs: Iterable[Any]) -> Iterator[list[Any]]:
        """The answers to one batch go out before the next is read."""
        from greycells.readers.line_stream import batches

        for batch in batches(inputs, lambda item: getattr(item, "size", length_hint(item))):
            yield batch
            sys.stdout.flush()

    def line(self, plain: str, **fields: Any) -> str:
        return self.lines([(plain, fields)])

    def lines(self, answers: Iterable[Answer]) -> str:
        """Each answer's fields as JSON; or its plain form, which stays text in a spreadsheet."""
        if self.json:
            return "".join(as_json(fields) + "\n" for _, fields in answers)
        if self.output and self.output.suffix.lower() in (".csv", ".tsv"):
            from greycells.terminal.spreadsheets import csv_text

            return csv_text([plain] for plain, _ in answers)
        return "".join(plain + "\n" for plain, _ in answers)


@dataclass(frozen=True)
class EvaluateRequest:
    path: Path
    encoding: str | None
    json: bool
