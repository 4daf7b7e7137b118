"""Tab-separated text whose quotes may be its own, or a spreadsheet's."""

import re
from collections.abc import Callable

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


def unquoting(lines: list[str]) -> Callable[[str], str]:
    """What gives a cell's text. Quotes are part of it, unless a spreadsheet put them all there."""
    return _unquoted if _is_from_spreadsheet(lines) else str


def _is_from_spreadsheet(lines: list[str]) -> bool:
    """One quotes every cell; or those with a quote, which it doubles, and those with a comma."""
    if not any('"' in line for line in lines):
        return False
    cells = [cell for line in lines for cell in line.split("\t") if cell.strip()]
    quoted = [cell for cell in cells if '"' in cell]
    if not all(map(_QUOTED.fullmatch, quoted)):
        return False
    if any('""' in cell[1:-1] for cell in quoted):
        return True
    has_columns = any("\t" in line.strip() for line in lines)
    return has_columns and quoted in (cells, [cell for cell in cells if "," in cell])


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell
