"""A last row of totals, which is no observation."""

import logging
import re
from dataclasses import replace

from greycells.errors import InputError
from greycells.readers.numerals import is_amount, is_sum
from greycells.readers.tables import Table

_TOTAL = re.compile(r"(grand |sub)?(totals?|totale|totaal|sum|summe|gesamt|итого|合计|合計)\b\W*")

logger = logging.getLogger("greycells")


def ends_with_total(table: Table) -> bool:
    """Whether the first cell of the last row calls it a total."""
    return any(_TOTAL.fullmatch(str(cell).casefold()) for cell in table.frame.iloc[-1:, 0])


def without_total(table: Table) -> Table:
    """Without a last row that adds up the others."""
    if len(table) < 3:
        return table
    last = table.frame.iloc[-1:].astype("str").fillna("").iloc[0].str.strip().to_dict()
    numbers = {str(c): cell for c, cell in last.items() if is_amount(cell)}
    words = {str(c): cell for c, cell in last.items() if c not in numbers}
    is_named = any(_TOTAL.match(cell.casefold()) for cell in words.values())
    is_dated = any(map(str.isdigit, "".join(words.values())))
    if not (words and numbers) or (is_dated and not is_named):
        return table
    if all(cell in table.texts(column)[:-1] for column, cell in words.items()):
        return table
    sums = (is_sum(cell, table.texts(c)[:-1]) for c, cell in numbers.items())
    place = table.place(len(table) - 1)
    if any(sums) if is_named else all(sums):
        logger.warning("Leaving out %s, which is the total of the rows above it.", place)
        return replace(table, frame=table.frame[:-1], lines=table.lines and table.lines[:-1])
    if any(_TOTAL.fullmatch(cell.casefold()) for cell in words.values()):
        raise InputError(f"{place}, is called a total. Remove that row, or rename it.")
    return table
