"""A table in Weka's ARFF format."""

import csv
import re

import pandas as pd

from greycells.errors import InputError
from greycells.readers.headers import distinct
from greycells.readers.tables import Table

_OPENING = re.compile(r"(?:\s*+%.*+)*+\s*+@(?:relation|attribute)\s", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|\S+)\s*(\w*)""", re.IGNORECASE)


def is_arff(text: str) -> bool:
    return bool(_OPENING.match(text))


def arff_table(name: str, text: str) -> Table:
    """A column for each attribute. A missing value is an empty cell."""
    stripped = enumerate(map(str.strip, text.split("\n")), 1)
    lines = ((number, line) for number, line in stripped if line[:1] not in "%")
    columns = []
    for number, line in lines:
        if line.lower() == "@data":
            break
        if attribute := _ATTRIBUTE.match(line):
            if attribute[2].lower() == "relational":
                raise InputError(
                    f"{name}, line {number}: relational attributes are not read. "
                    "Give the sequences as a .ts file, or as a table with a row for each step."
                )
            columns.append(attribute[1].strip("'\""))
    rows = {number: _cells(f"{name}, line {number}", line, len(columns)) for number, line in lines}
    if not rows:
        raise InputError(f"{name} has no rows. Put them below a line that says @data.")
    frame = pd.DataFrame(list(rows.values()), columns=distinct(name, columns), dtype=object)
    return Table(name, frame, list(rows))


def _cells(place: str, line: str, count: int) -> list[str]:
    quote = min("'\"", key=lambda mark: (line + mark).index(mark))
    escaped = line.replace("\\n", " ").replace("\\t", " ")
    try:
        [cells] = csv.reader([escaped], quotechar=quote, escapechar="\\", skipinitialspace=True)
    except csv.Error:
        cells = []
    if len(cells) != count or line.startswith("{"):
        raise InputError(
            f"{place}: expected {count} values with commas between them, one for each attribute. "
            "Correct that line; if the file is sparse, save it with every value."
        )
    return ["" if cell == "?" else cell for cell in map(str.strip, cells)]
