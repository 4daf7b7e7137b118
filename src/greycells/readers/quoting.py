"""Lines of cells whose quotes may be their own, or a spreadsheet's."""

import re
from collections.abc import Callable

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


def unquoting(lines: list[str]) -> Callable[[str], str]:
    """What gives a cell's text. Quotes are part of it, unless a spreadsheet put them all there."""
    return unquoted if _is_from_spreadsheet(lines) else str


def _is_from_spreadsheet(lines: list[str]) -> bool:
    """One quotes every cell; or those with a quote, which it doubles, and those with a comma."""
    if not any('"' in line for line in lines):
        return False
    cells = [cell for line in lines for cell in line.split("\t") if cell.strip()]
    with_quotes = [cell for cell in cells if '"' in cell]
    if not all(map(_QUOTED.fullmatch, with_quotes)):
        return False
    if any('""' in cell[1:-1] for cell in with_quotes):
        return True
    has_columns = any("\t" in line.strip() for line in lines)
    return has_columns and with_quotes in (cells, [cell for cell in cells if "," in cell])


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED.fullmatch(cell) else cell


def quoted(text: str, separator: str) -> str:
    """A text as a cell between commas, semicolons or bars. Tabs and spaces need no quotes."""
    needs_quotes = not separator.isspace() and (separator in text or '"' in text)
    return '"' + text.replace('"', '""') + '"' if needs_quotes else text


def split_quoted(line: str, separator: str) -> list[str]:
    """One line's cells, with their quotes, so that they can be written back as they were."""
    if '"' not in line:
        return line.split(separator) if line else []
    mark = re.escape(separator)
    return re.findall(rf"{mark} *({_QUOTED.pattern}(?={mark}|$)|[^{mark}]*)", separator + line)
