"""Read a large, regular CSV file by columns, since a string for each cell would fill the memory."""

from collections.abc import Collection
from pathlib import Path

from greycells.readers.tables import Table

LARGE = 2**23  # bytes


class _Columnar(Table):
    """Its numbers have been parsed, and its first row is on line 2."""

    def place(self, row: int, column: str | None = None) -> str:
        cell = "" if column is None else f", column {column}"
        return f"{self.name}, line {self.frame.index[row] + 2}{cell}"


def large_log(path: Path, names: Collection[str], encoding: str | None) -> Table | None:
    """None unless the file has commas, a header with these names, and a full row on every line.

    The named columns stay texts, which `Table` can still read as numbers.
    """
    is_csv = path.name.lower().removesuffix(".gz").endswith(".csv")
    if encoding or not (names and is_csv and path.is_file() and path.stat().st_size > LARGE):
        return None
    try:
        import pyarrow as pa  # type: ignore[import-untyped]
        from pyarrow import csv
    except ImportError:  # it comes with the extra `parquet`
        return None
    parsing = csv.ParseOptions(ignore_empty_lines=False)
    types = dict.fromkeys(names, pa.string())
    try:
        read = csv.read_csv(path, None, parsing, csv.ConvertOptions(column_types=types))
        header = read.column_names
    except (pa.ArrowInvalid, OSError, UnicodeDecodeError):
        return None
    is_named = set(names) <= set(header) and len(set(map(str.strip, header)) - {""}) == len(header)
    if not is_named or pa.binary() in read.schema.types:
        return None
    frame = read.to_pandas(self_destruct=True).rename(columns=str.strip)
    is_blank = (frame.isna() | (frame == "")).all(axis=1)
    return _Columnar(str(path), frame[~is_blank] if is_blank.any() else frame)
