"""Numbers as people write them: decimal commas, grouped digits, units and words for "missing"."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from greycells.errors import InputError

# "plain" is how programs write numbers: a point is decimal, and nothing is known of commas.
DecimalMark = Literal[".", ",", "plain"]
Place = Callable[[int], str]  # names a cell for a message

_MISSING = {"", "-", "--", "–", "—", ".", "..", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "\\n"}
_MISSING |= {"nan", "null", "none", "nil", "missing"}
_MISSING |= {"#div/0!", "#value!", "#num!", "#ref!", "#name?"}  # as a workbook's errors are
_PLAIN_CHARACTERS = re.compile(r"[-+.0-9eE]*")
_GAPS = " '’\u00a0\u2009\u202f"
_CURRENCY = r"[A-Z]{0,2}\$|[€£¥￥₹₽₩₪₺₫₴₱₦฿元円]|USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|INR|kr\.?|zł|Kč|Ft"
_UNIT = re.compile(rf"\s?(%|{_CURRENCY})\s*")
_SAMPLE_CELLS = 200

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


_POINT, _COMMA = _Notation(decimal=".", group=","), _Notation(decimal=",", group=".")
_NOTATIONS = {".": _POINT, ",": _COMMA}


def is_number(cell: str) -> bool:
    """Whether a cell is a number in either notation."""
    return bool(_POINT.fits(cell) or _COMMA.fits(cell))


def is_amount(cell: str) -> bool:
    """Whether a cell is a number, with or without a currency or a percent sign."""
    return is_number(cell) or is_number(_without_unit(cell))


def present_rows(cells: Sequence[str], missing: Sequence[str] = ()) -> list[int]:
    """The rows whose cell is neither a usual word for "missing" nor one of the given ones."""
    words = _MISSING | {word.strip().lower() for word in missing}
    return [row for row, cell in enumerate(cells) if cell.lower() not in words]


def without_markers(values: NDArray[np.float64], missing: Sequence[str]) -> NDArray[np.float64]:
    """The values with NaN for each marker that is a number, so that -999 covers -999.0 too."""
    markers = [_POINT.value(word.strip()) for word in missing]
    return np.where(np.isin(values, markers), np.nan, values)


def fitting_marks(cells: list[str], expected: DecimalMark | None = None) -> list[DecimalMark]:
    """The decimal marks that a column may have: none in whole numbers, both if it is ambiguous.

    The `expected` one holds wherever most cells fit it, so that a typo cannot rescale a column.
    """
    joined = "".join(cells)
    if "." not in joined and "," not in joined:
        return []
    if expected in _NOTATIONS:
        marked = [cell for cell in cells if "." in cell or "," in cell]
        sample = marked[:: len(marked) // _SAMPLE_CELLS + 1]
        if 2 * _count_fitting(sample, expected) > len(sample):
            return [expected]
    if all(map(_COMMA.fits, cells)):
        return [".", ","] if all(map(_POINT.fits, cells)) else [","]
    is_comma = "," in joined and _count_fitting(cells, ",") > _count_fitting(cells, ".")
    return [","] if is_comma else ["."]


def is_plain(cells: list[str]) -> bool:
    """Whether a program may have written these. None writes 1,200, or 1.200 beside 950."""
    is_mixed = has_hundreds(cells)
    return not any("," in c or (is_mixed and "." in c and c.endswith("0")) for c in cells)


def has_hundreds(cells: list[str]) -> bool:
    """Whether a cell is a whole number of three digits, the largest that is never grouped."""
    return any(len(cell) == 3 and cell.isdigit() for cell in cells)


def parse_numbers(cells: list[str], mark: DecimalMark) -> NDArray[np.float64]:
    """The cells' numbers, with NaN for each that is none in this notation."""
    # Most columns are plain, and `float` alone reads them several times as fast.
    if mark != "," and _PLAIN_CHARACTERS.fullmatch("".join(cells)):
        with suppress(ValueError):
            return np.array(list(map(float, cells)), np.float64)
    return np.array(list(map(_NOTATIONS.get(mark, _POINT).value, cells)), np.float64)


def is_sum(total: str, cells: list[str]) -> bool:
    """Whether a cell holds the sum of several others, in either notation, but for rounding."""

    def values(part: list[str], mark: DecimalMark) -> NDArray[np.float64]:
        numbers = parse_numbers(list(map(_without_unit, part)), mark)
        return numbers[np.isfinite(numbers) & (numbers != 0)]

    sample = cells[:: -(len(cells) // _SAMPLE_CELLS + 1)]
    for mark in (".", ","):
        wanted = values([total], mark).sum()
        if 0.99 * abs(wanted) > np.abs(values(sample, mark)).max(initial=0):
            terms = values(cells, mark)
            if len(terms) > 2 and np.isclose(terms.sum(), wanted, rtol=1e-3, atol=0):
                return True
    return False


def without_units(cells: list[str], place: Place) -> list[str]:
    """Numbers as they are shown, so 12% is 12. All of a column must be in one unit."""
    joined = "".join(cells)
    if _PLAIN_CHARACTERS.fullmatch(joined) or not (_UNIT.search(joined) or "(" in joined):
        return cells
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


def _count_fitting(cells: list[str], mark: str) -> int:
    return sum(1 for _ in filter(_NOTATIONS[mark].fits, cells))
