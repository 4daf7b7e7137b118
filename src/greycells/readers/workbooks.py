"""The rows of an Excel worksheet, as the text that its cells show."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from greycells.errors import InputError
from greycells.readers.grids import Grid, Row, check_cells
from greycells.readers.text_file import check_unpacked, unreadable

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_ROWS = 1 << 20  # as in Excel


def is_workbook(path: Path, sheet: str | None) -> bool:
    """Whether the file is a workbook, as it must be if a sheet is asked for."""
    workbook = path.suffix.lower() in WORKBOOK_SUFFIXES
    if sheet is not None and not workbook:
        raise InputError(f"{path} is not an .xlsx workbook, so it has no sheets. Drop --sheet.")
    return workbook


def worksheet_grid(path: Path, sheet: str | None) -> Grid:
    with worksheet(path, sheet) as (name, rows):
        return Grid.of(name, rows).padded()


@contextmanager
def worksheet(path: Path, sheet: str | None) -> Iterator[tuple[str, Iterator[Row]]]:
    """A name for messages and the rows, of the given sheet or of the only one that is not empty."""
    with closing(_workbook(path)) as book:
        filled = [s for s in book.worksheets if any(cells for _, cells in _rows(path, s))]
        if not filled:
            raise InputError(f"There is nothing to read: {path} is empty. Give a file with rows.")
        if sheet is None:
            chosen = [s for s in filled if s.sheet_state == "visible"]
        else:
            chosen = [s for s in filled if s.title.lower() == sheet.lower()]
        if len(chosen) != 1:
            titles = ", ".join(s.title for s in filled)
            raise InputError(f"{path} has data in these sheets: {titles}. Choose one with --sheet.")
        yield _name(path, chosen[0]), _rows(path, chosen[0])


def _workbook(path: Path) -> Any:
    import openpyxl  # type: ignore[import-untyped]

    with _explaining_failure(path), warnings.catch_warnings(action="ignore"):  # about styles
        with zipfile.ZipFile(path) as archive:  # which never gives more than a part says it has
            unpacked = sum(part.file_size for part in archive.infolist())
        check_unpacked(str(path), unpacked, path.stat().st_size)
        return openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise unreadable(path, error) from None
    except Exception as error:  # the zip, XML and workbook readers share no narrower base
        raise InputError(f"{path} is not an Excel workbook. Save it as .xlsx or CSV.") from error


def _name(path: Path, sheet: Any) -> str:
    return f"{path}, sheet {sheet.title}"


def _rows(path: Path, sheet: Any) -> Iterator[Row]:
    """Each ends at its last filled cell."""
    sheet.reset_dimensions()  # which some programs write wrongly
    name, read, filled = _name(path, sheet), 0, 0
    with _explaining_failure(path):
        for number, row in enumerate(sheet.iter_rows(), 1):
            if number > MAX_ROWS:
                raise InputError(f"{name} has more than {MAX_ROWS:,} rows. Save it as CSV.")
            if not row:
                yield number, ()
                continue
            shown = {i: _shown(cell) for i, cell in enumerate(row) if cell.value is not None}
            read, filled = read + len(row), filled + len(shown)
            check_cells(name, read, filled)
            yield number, tuple(shown.get(i, "") for i in range(max(shown, default=-1) + 1))


def _shown(cell: Any) -> str:
    if cell.data_type == "e":  # such as #DIV/0!
        return ""
    if cell.data_type != "n":
        return str(cell.value).strip()
    if cell.number_format.endswith("0%"):  # as the same sheet has it in CSV
        return f"{100 * cell.value:.15g}%"
    return str(int(cell.value) if float(cell.value).is_integer() else cell.value)
