"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import logging
from collections.abc import Iterable, Sequence

from greycells.readers.numerals import is_number

_SIGNS = "=+-@"

logger = logging.getLogger("greycells")


def csv_text(rows: Iterable[Sequence[object]]) -> str:
    """A text that a spreadsheet would run as a formula gets an apostrophe before it."""
    output, is_changed = io.StringIO(), False
    writer = csv.writer(output, lineterminator="\n")
    for row in rows:
        cells = [f"'{cell}" if _is_formula(cell) else cell for cell in row]
        is_changed |= cells != list(row)
        writer.writerow(cells)
    if is_changed:
        logger.warning(
            "Texts that a spreadsheet would run as formulas are written with an apostrophe "
            "before them. --json leaves them as they are."
        )
    return output.getvalue()


def _is_formula(cell: object) -> bool:
    """Signs alone, such as + or --, are none."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(tuple(_SIGNS)):
        return False
    return bool(cell.strip(_SIGNS + " ")) and not is_number(cell)
