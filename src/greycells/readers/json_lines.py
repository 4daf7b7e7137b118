"""The cells of JSON Lines, with a column `a.b` for a key inside another."""

import json
import re
from typing import Any

from greycells.errors import InputError

# An array, or objects below a stray line, also count: they are refused, not read as something else.
_JSON_OPENING = re.compile(r'\s*+(?:\[\s*|.*\n)?\{\s*"')
_SURROGATE = re.compile("[\ud800-\udfff]")


def is_json_lines(text: str) -> bool:
    return bool(_JSON_OPENING.match(text))


def json_cells(place: str, line: str) -> dict[str, str]:
    try:
        record = json.loads(line)
        cells = _flattened(record, "") if isinstance(record, dict) else None
    except json.JSONDecodeError as error:
        raise InputError(
            f"{place}, column {error.colno}, is not valid JSON ({error.msg}). "
            "Write one whole object on each line."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{place} is nested too deeply, or has too long a number.") from None
    if cells is None:
        raise InputError(f"{place} is not a JSON object. Write one object on each line.")
    if "\\u" in line:  # a text that was cut inside an emoji has half a surrogate pair
        return {_SURROGATE.sub("\ufffd", k): _SURROGATE.sub("\ufffd", v) for k, v in cells.items()}
    return cells


def _flattened(record: dict[str, Any], prefix: str) -> dict[str, str]:
    cells = {}
    for key, value in record.items():
        if isinstance(value, str):
            cells[prefix + key] = value
        elif isinstance(value, dict):
            cells |= _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            cells[prefix + key] = json.dumps(value, ensure_ascii=False)
    return cells
