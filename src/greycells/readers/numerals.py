"""Numbers as people write them: decimal commas, grouped digits, units and words for "missing"."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from greycells.errors import InputError

_MISSING = {"", "-", "--", "–", "—", ".", "..", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "\\n"}
_MISSING |= {"nan", "null", "none", "nil", "missing"}
_MISSING |= {"#div/0!", "#value!", "#num!", "#ref!", "#name?"}  # as a workbook's errors are
_PLAIN_CHARACTERS = re.compile(r"[-+.0-9eE]*")
_GAPS = " '’\u00a0\u2009\u202f"
_CURRENCY = r"[A-Z]{0,2}\$|[€£¥￥₹₽₩₪₺₫₴₱₦฿元円]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|kr\.?|zł|Kč|Ft"
_UNIT = re.compile(rf"\s?(%|{_CURRENCY})\s*")

logger = logging.getLogger("greycells")


class _Notation:
    """One way to write numbers: a decimal mark, and the mark that may group thousands."""

    def __init__(self, decimal: str, group: str) -> None:
        grouped = rf"[1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+"
        digits = rf"(?:\d+|{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+"
        self.fits = re.compile(rf"[-+−]?(?:{digits})(?:[eE][-+−]?\d+)?").fullmatch
        self._plain = str.maketrans(decimal + "−", ".-", group + _GAPS)

    def value(self, cell: str) -> float:
        """The number in a cell, or NaN if it holds none in this notation."""
        return float(cell.translate(self._plain)) if self.fits(cell) else np.nan


_POINT = _Notation(decimal=".", group=",")
_COMMA = _Notation(decimal=",", group=".")


def is_number(cell: str) -> bool:
    """Whether a cell is a number in either notation."""
    return bool(_POINT.fits(cell) or _COMMA.fits(cell))


def is_amount(cell: str) -> bool:
    """Whether a cell is a number, with or without a currency or a percent sign."""
    return is_number(_without_unit(cell))


def present_rows(cells: Sequence[str], missing: Sequence[str] = ()) -> list[int]:
    """The rows whose cell is neither a usual word for "missing" nor one of the given ones."""
    words = _MISSING | {word.strip().lower() for word in missing}
    return [row for row, cell in enumerate(cells) if cell.lower() not in words]


def without_markers(values: NDArray[np.float64], missing: Sequence[str]) -> NDArray[np.float64]:
    """The values with NaN for each marker that is a number, so that -999 covers -999.0 too."""
    markers = [_POINT.value(word.strip()) for word in missing]
    return np.where(np.isin(values, markers), np.nan, values)


def parse_numbers(
    cells: Sequence[str], place: Callable[[int], str], missing: Sequence[str] = ()
) -> NDArray[np.float64]:
    """A column's numbers, all in one notation, with NaN where missing. `place` names a row."""
    rows = present_rows(cells, missing)
    present = [cells[row] for row in rows]
    values = np.full(len(cells), np.nan)
    values[rows] = _parse_present(present, lambda index: place(rows[index]))
    return without_markers(values, missing)


def _parse_present(cells: list[str], place: Callable[[int], str]) -> list[float]:
    joined = "".join(cells)
    if not _PLAIN_CHARACTERS.fullmatch(joined) and (_UNIT.search(joined) or "(" in joined):
        joined = "".join(cells := _without_units(cells, place))
    marked = "." in joined or "," in joined
    if marked and all(map(_COMMA.fits, cells)) and all(map(_POINT.fits, cells)):
        _question_marks(cells, place)
    # Most columns are plain, and `float` alone reads them several times as fast.
    if _PLAIN_CHARACTERS.fullmatch(joined):
        with suppress(ValueError):
            return list(map(float, cells))
    for notation in (_POINT, _COMMA):
        if all(map(notation.fits, cells)):
            return list(map(notation.value, cells))
    usual = max(_POINT, _COMMA, key=lambda notation: sum(1 for _ in filter(notation.fits, cells)))
    index, cell = next((i, cell) for i, cell in enumerate(cells) if not usual.fits(cell))
    if is_number(cell):
        raise InputError(
            f"{place(index)}: {cell!r} has another decimal mark than the rest of the column. "
            "Write all its numbers one way."
        )
    raise InputError(f"{place(index)}: {cell!r} is not a finite number. Correct that cell.")


def _without_unit(cell: str) -> str:
    """Accountants put a loss in brackets, and a dash for nothing."""
    before, *unit_and_after = _UNIT.split(cell, maxsplit=1)
    after = "".join(unit_and_after[1:])
    if before.strip("(-+−") and after.strip(")"):  # in the middle, as in 3€50
        return cell
    bare = before + after
    if bare.startswith("(") and bare.endswith(")"):
        return "-" + bare[1:-1]
    return "0" if bare == "-" and unit_and_after else bare


def _without_units(cells: list[str], place: Callable[[int], str]) -> list[str]:
    """Numbers as they are shown, so 12% is 12. All of a column must be in one unit."""
    bare = [_without_unit(cell) if is_amount(cell) else cell for cell in cells]
    marked = [i for i, cell in enumerate(cells) if cell != bare[i] and _UNIT.search(cell)]
    units = {_UNIT.findall(cells[i])[0]: i for i in reversed(marked)}
    if len(units) > 1 or ("%" in units and len(marked) < len(cells)):
        unmarked = set(range(len(cells))) - set(marked)
        other = sorted(units.values())[1] if len(units) > 1 else min(unmarked)
        raise InputError(
            f"{place(other)}: {cells[other]!r} may not be in the unit of {cells[marked[0]]!r}. "
            "Write all the column's numbers in one unit."
        )
    if marked:
        logger.info("%s: reading %r as %s.", place(marked[0]), cells[marked[0]], bare[marked[0]])
    return bare


def _question_marks(cells: list[str], place: Callable[[int], str]) -> None:
    """Where both notations fit, either mark may group thousands.

    A point passes with a notice, but not as 1.200 beside 950: no program writes decimals so.
    """
    has_hundreds = any(len(cell) == 3 and cell.isdigit() for cell in cells)
    for index, cell in enumerate(cells):
        if "," in cell or (has_hundreds and "." in cell and cell.endswith("0")):
            raise InputError(
                f"{place(index)}: {cell!r} may mean {re.sub('[.,]', '', cell)} or "
                f"{cell.replace(',', '.')}, and no other row settles it. Save the column without "
                "thousands separators, or with a decimal point in every number."
            )
    index = next(i for i, cell in enumerate(cells) if "." in cell)
    logger.warning("%s: reading the point in %r as a decimal point.", place(index), cells[index])
