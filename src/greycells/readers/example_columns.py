"""The role of each column in a table of examples. What has no evidence for it is not guessed."""

import logging
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec

from greycells.errors import InputError
from greycells.readers.audio import is_audio
from greycells.readers.example_layout import ExampleLayout
from greycells.readers.grids import Grid
from greycells.readers.headers import numbers_columns
from greycells.readers.logs import categories_in
from greycells.readers.names import listed
from greycells.readers.numerals import is_amount, is_number, present_rows
from greycells.readers.recordings import sound_column, sound_columns
from greycells.readers.table_sequences import likely_series, step_columns, time_columns
from greycells.readers.tables import Table

TEXT_NAMES = ("text", "sentence", "review", "message", "comment", "tweet", "content", "body")
_LABEL_NAMES = ("label", "labels", "class", "category", "target", "sentiment", "intent", "y")
_VALUE_NAMES = ("label", "target", "score", "rating", "value", "y")

_SAMPLE_ROWS = 1000
_WORDS_IN_PROSE, _LETTERS_IN_UNSPACED_PROSE = 3, 8
_MOST_WORDS_IN_NAME, _FEW_ROWS = 4, 20

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Columns:
    """The columns that the user named, and the layout of the training file if this is another."""

    text: str | None = None
    label: str | None = None
    series: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    trained: ExampleLayout | None = None
    per_step: bool = False  # whether every row of a log is known to have its own label

    @property
    def are_named(self) -> bool:
        return bool(self.text or self.label not in (None, "full") or self.series or self.inputs)

    @property
    def of_log(self) -> list[str]:
        """The series and the label, if this is a log."""
        trained = self.trained or ExampleLayout()
        if not (self.series or self.inputs or trained.is_log):
            return []
        return [*(self.series or trained.series), *filter(None, [self.label or trained.label])]

    def to_table(self, grid: Grid) -> Table:
        """Without a header, the columns are numbered as in training, even if the label is gone."""
        trained = self.trained or ExampleLayout()
        names = [self.text, self.label, *self.series, *self.inputs]
        names += [trained.text, trained.label, *trained.series, *trained.inputs]
        table = Table.from_grid(grid, header=_has_header(grid, names, expected=trained.header))
        if table.header_lines or not trained.numbered or self.text:
            return table
        unlabelled = [column for column in trained.numbered if column != trained.label]
        if len(table.columns) == len(unlabelled):
            return replace(table, frame=table.frame.set_axis(unlabelled, axis="columns"))
        if len(table.columns) not in (1, len(trained.numbered)):
            raise InputError(
                f"{table.name} has {len(table.columns)} columns and no header, but the training "
                f"file had {len(trained.numbered)}. Give the same ones, with or without the label."
            )
        return table

    def layout(self, table: Table, *, numeric: bool) -> ExampleLayout:
        """Which columns hold the inputs, and which the labels, or the values if `numeric`."""
        label = self._found(table, "label")
        if self.trained and self.trained.inputs:
            layout = self.sequence_layout(table)
        elif sound := self._sound_column(table):
            layout = ExampleLayout(sound=sound)
        elif self.series or self.inputs:
            layout = self._row_for_each_step(table, label, numeric)
        elif text := self._found(table, "text") or _text_column(table, label):
            layout = ExampleLayout(text=text)
        else:
            layout = _row_for_each_case(table, label, numeric)
        taken = {layout.text, layout.sound, *layout.inputs}
        others = [column for column in table.columns if column not in taken]
        label = label or layout.label or _label_column(table, others, numeric)
        if label in taken:
            raise InputError(f"Column {label} cannot be both input and label. Choose two columns.")
        header = bool(table.header_lines or not table.places)
        numbered = () if header else tuple(table.columns)
        return msgspec.structs.replace(layout, label=label, header=header, numbered=numbered)

    def text_column(self, table: Table) -> str:
        """Of a table that need have no labels."""
        column = self._found(table, "text") or _text_column(table, self._found(table, "label"))
        if not column and len(table.columns) > 1:
            raise InputError(f"{_no_texts(table)} Name the column of texts with --text.")
        column = column or table.columns[0]
        logger.info("Reading the texts of %s from column %r.", table.name, column)
        return column

    def sequence_layout(self, table: Table) -> ExampleLayout:
        """The training table's columns of sequences, as this table spells them."""
        assert self.trained
        if self.text:
            raise InputError("The model reads numeric sequences, not texts. Leave out --text.")
        spelling = {column.strip().casefold(): column for column in table.columns}
        series, inputs, times = (
            tuple(c if c in table.frame else spelling.get(c.strip().casefold(), c) for c in group)
            for group in (self.trained.series, self.trained.inputs, self.trained.times)
        )
        table.require_trained(series + inputs)
        categories = {
            own: self.trained.categories[column]
            for own, column in zip(inputs, self.trained.inputs, strict=True)
            if column in self.trained.categories
        }
        found = ExampleLayout(series=series, inputs=inputs, times=times, categories=categories)
        return msgspec.structs.replace(found, per_step=self.trained.per_step)

    def _sound_column(self, table: Table) -> str | None:
        """Beside a column of texts, file names are only read if that is asked for."""
        if self.trained and self.trained.sound:
            return sound_column(table, next(iter(self.inputs), None), self.trained.sound)
        if self.series or self.text or (self.trained and self.trained.text):
            return None
        found = sound_columns(table)
        if self.inputs:
            return next((c for c in table.matching(*self.inputs) if c in found), None)
        has_texts = set(table.matching(*TEXT_NAMES)) - set(found) and len(table.columns) > 2
        return sound_column(table) if found and not has_texts else None

    def _found(self, table: Table, role: str) -> str | None:
        """The column that was asked for, or else the one used in training if it is here."""
        if (asked := getattr(self, role)) is not None:
            return table.find(asked, role)
        used = getattr(self.trained, role, None)
        return table.find(used, role) if used and table.matching(used) else None

    def _row_for_each_step(self, table: Table, label: str | None, numeric: bool) -> ExampleLayout:
        if self.text or not (self.series or self.per_step or numeric):
            raise InputError(
                "A table with a row for each step needs --series, the column that says which "
                "sequence a row belongs to, and takes no --text."
            )
        series = tuple(dict.fromkeys(table.find(name, "series") for name in self.series))
        inputs = tuple(dict.fromkeys(table.find(name, "input") for name in self.inputs))
        others = [column for column in table.columns if column not in (*series, label)]
        label = label or _label_column(table, [c for c in others if c not in inputs], numeric)
        others = [column for column in others if column != label]
        times = tuple(time_columns(table, series, others))
        measured = {*_measurements(table, others), *(c for c in others if table.kind(c) == "flag")}
        inputs = inputs or tuple(c for c in others if c in measured and c not in times)
        if not inputs:
            raise InputError(
                f"{table.name} has no measurements among {listed(table.columns)}. "
                "Name each column of numbers to read with --input."
            )
        return ExampleLayout(
            label=label,
            series=series,
            inputs=inputs,
            times=times,
            categories={c: categories_in(table, c) for c in inputs if table.kind(c) == "text"},
            per_step=self.per_step or not series,
        )


def described(table: Table, layout: ExampleLayout) -> str:
    """The layout, and every column with its role."""
    if layout.text:
        form, roles = "text", [f"texts in {layout.text!r}"]
    elif layout.sound:
        form, roles = "recording", [f"sound files in {layout.sound!r}"]
    elif layout.is_log:
        form = "step"
        roles = [f"sequences named by {listed(layout.series)}"] * bool(layout.series)
        roles += [f"time in {listed(layout.times)}"] * bool(layout.times)
        roles += [f"channels in {listed(layout.inputs)}"]
    else:
        first, *_, last = layout.inputs
        form, roles = "sequence", [f"{len(layout.inputs):,} steps in {first!r} to {last!r}"]
    labels = layout.indicators or [layout.label]
    used = {layout.text, layout.sound, *labels, *layout.series, *layout.times, *layout.inputs}
    unused = [column for column in table.columns if column not in used]
    roles += [f"labels in {listed(labels)}", *[f"ignoring {listed(unused)}"] * bool(unused)]
    return f"a table with a row for each {form}: {'; '.join(roles)}"


def _has_header(grid: Grid, names: Iterable[str | None], *, expected: bool) -> bool:
    """Whether the first full row has a usual or given name, or else nothing that looks like data.

    `expected` is False where the training file had no header: then only a name makes one.
    """
    rows = [row for row in grid.rows[:_SAMPLE_ROWS] if any(row)]
    widths = [sum(map(bool, row)) for row in rows]
    if not rows:
        return True
    start = widths.index(max(statistics.multimode(widths)))
    if any(map(is_audio, rows[start])):
        return False
    given = {name.strip().casefold() for name in names if name and not name.isdigit()}
    known = given.union(TEXT_NAMES, _LABEL_NAMES, _VALUE_NAMES)
    repeated = {cell for row in rows[start + 1 :] for cell in row}
    opening = {cell for row in rows[: start + 1] for cell in row if cell} - repeated
    if any(cell.casefold() in known for cell in opening):
        return True
    first, *below = rows[start : start + _FEW_ROWS]
    if expected and (numbers_columns(first, below) or _names_numbers(first, below)):
        return True
    return expected and not any(
        cell in repeated or is_number(cell) or len(cell.split()) > _MOST_WORDS_IN_NAME
        for cell in first
        if cell
    )


def _names_numbers(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether a word stands above a column of numbers, in a row that holds no fractions."""
    if len(below) < 3 or any(is_number(cell) and not cell.isdigit() for cell in first):
        return False
    words = [i for i in present_rows(first) if not is_amount(first[i])]
    return any(all(i < len(row) and is_number(row[i]) for row in below) for i in words)


def _text_column(table: Table, label: str | None) -> str | None:
    """The column with a usual name for texts, or the only one whose cells look like them."""
    others = [column for column in table.columns if column != label]
    is_pair = len(table.columns) == 2
    named = [column for column in table.matching(*TEXT_NAMES) if column != label]
    if named := [column for column in named if is_pair or table.kind(column) == "text"]:
        return _only(table, named, "texts", "--text")
    label_names = table.matching(*_LABEL_NAMES)
    unnamed = [column for column in others if column not in label_names]
    wordy = [c for c in unnamed if table.kind(c) == "text" and not table.is_identifier(c)]
    if is_pair or not wordy:  # labels have few characters in distinct cells, and texts many
        return max(wordy, key=lambda c: sum(map(len, set(table.sample(c)))), default=None)
    prose = [column for column in wordy if _is_prose(table.sample(column))]
    varied = [column for column in wordy if not _repeats(table.sample(column))]
    if len(_measurements(table, unnamed)) > (label is None):  # which may be the inputs
        found = [column for column in prose if column in varied]
    else:
        found = prose or varied
    return _only(table, found, "texts", "--text") if found else None


def _row_for_each_case(table: Table, label: str | None, numeric: bool) -> ExampleLayout:
    if label is None and len(found := _label_candidates(table, table.columns, numeric)) == 1:
        label = found[0]
    others = [column for column in table.columns if column != label]
    if label and (steps := step_columns(table, others)):
        return ExampleLayout(label=label, inputs=tuple(steps))
    raise InputError(
        f"{_no_texts(table)} If each row is a step of a sequence, name the column that tells the "
        f"sequences apart, as in --series {likely_series(table, others) or 'COLUMN'}. If each row "
        "is a whole sequence, name its label with --label, and keep only numbered columns beside "
        "it, such as t0, t1, t2. If one column does hold the texts, name it with --text."
    )


def _label_column(table: Table, others: list[str], numeric: bool) -> str:
    found = _label_candidates(table, others, numeric)
    found = found or [column for column in others if not table.is_identifier(column)]
    if not found:
        raise InputError(
            f"{table.name} has no column that looks like labels, among {listed(table.columns)}. "
            "Add one, or name it with --label."
        )
    return _only(table, found, "labels", "--label")


def _label_candidates(table: Table, others: list[str], numeric: bool) -> list[str]:
    """The columns with a usual name for labels, or else those whose cells look like them."""
    usual = table.matching(*(_VALUE_NAMES if numeric else _LABEL_NAMES))
    if named := [column for column in others if column in usual]:
        return named
    if numeric:
        return _measurements(table, others)
    return [c for c in others if _repeats(cells := table.sample(c)) and len(set(cells)) > 1]


def _measurements(table: Table, columns: list[str]) -> list[str]:
    return [c for c in columns if table.is_numeric(c) and not table.is_identifier(c)]


def _only(table: Table, candidates: list[str], role: str, option: str) -> str:
    if len(candidates) > 1:
        raise InputError(
            f"Several columns of {table.name} could hold the {role}: {listed(candidates)}. "
            f"Choose one with {option}."
        )
    return candidates[0]


def _no_texts(table: Table) -> str:
    numbers = sum(map(table.is_numeric, table.columns))
    return (
        f"{table.name} has {len(table.columns):,} column(s), {numbers:,} of them numbers, and "
        f"none that looks like texts: {listed(table.columns)}."
    )


def _is_prose(cells: list[str]) -> bool:
    words = statistics.fmean(len(cell.split()) for cell in cells)
    foreign = statistics.fmean(len(cell) - len(cell.encode("ascii", "ignore")) for cell in cells)
    return words >= _WORDS_IN_PROSE or foreign >= _LETTERS_IN_UNSPACED_PROSE


def _repeats(cells: list[str]) -> bool:
    return len(set(cells)) <= len(cells) / 2
