"""How a file of examples was read. A model keeps this, and reads later files by it."""

from typing import Literal

from greycells.readers.numerals import DecimalMark
from greycells.storage.structs import Struct


class ExampleLayout(Struct, frozen=True):
    """A table has a column of `text`, one of `sound` files' names, or numeric `inputs`.

    inputs: in a log, a column for each channel; otherwise, a column for each step.
    series: the columns that say which sequence a row is a step of.
    indicators: a column of 0 and 1 for each label, the first of which is `label`.
    times: the columns that order a sequence's rows.
    categories: the values of those inputs that are texts, each of which is a channel.
    per_step: whether each row of a log has an answer of its own.
    numbered: all the columns of a table that had no header.
    coarse: whether the labels of lines were cut at their colon.
    labels_are_words: whether a text too may start as a labelled line does.
    """

    format: Literal["table", "lines", "fasttext", "folder", "ts"] = "table"
    header: bool = True
    label: str | None = None
    text: str | None = None
    sound: str | None = None
    inputs: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    times: tuple[str, ...] = ()
    numbered: tuple[str, ...] = ()
    decimal_marks: dict[str, DecimalMark] = {}  # noqa: RUF012 (msgspec copies it)
    coarse: bool = False
    labels_are_words: bool = False
    indicators: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    per_step: bool = False

    @property
    def is_log(self) -> bool:
        """Whether the table has a row for each step."""
        return bool(self.series) or self.per_step

    @property
    def channels(self) -> list[str]:
        """A log's, in the order in which the model reads them. Each category is one."""
        return [
            name if category is None else f"{name}={category}"
            for name in self.inputs * self.is_log
            for category in self.categories.get(name, [None])
        ]
