"""The parts of C source: names, literals, constant arrays and blocks.

Names are written with the prefix `model_` or `MODEL_`, which the header replaces with its own.
"""

import re
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from greycells.backends.protocol import Array

WIDTH = 100  # of a line
INDENT = "    "
_NOT_FINITE = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}


def identifier(text: str) -> str:
    """Letters, digits and single underscores. A letter of another alphabet is spelled by number."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    spelled = "".join(f"u{ord(c):x}" if c.isalpha() and not c.isascii() else c for c in letters)
    return "_".join(re.findall("[A-Za-z0-9]+", spelled))


def quoted(text: str) -> str:
    """A string literal that is also safe in a comment, whatever the text."""

    def escaped(character: str) -> str:
        if character.isprintable() and character.isascii() and character not in '"\\?*':
            return character
        known = {'"': '\\"', "\\": "\\\\", "?": "\\?", "\n": "\\n", "\t": "\\t"}
        octal = "".join(f"\\{byte:03o}" for byte in character.encode(errors="replace"))
        return known.get(character, octal)

    return f'"{"".join(map(escaped, text))}"'


def number(value: float) -> str:
    """The shortest literal that is this float32."""
    return _literals(np.array([value], float))[0]


def _literals(values: Array) -> list[str]:
    if values.dtype.kind == "i":
        return list(map(str, values.tolist()))
    with np.errstate(over="ignore"):
        texts = values.astype(np.float32).astype(str).tolist()
    return [_NOT_FINITE.get(text) or f"{text}f" for text in texts]


def padded(width: int) -> str:
    """The length of a row of whole vectors."""
    return f"MODEL_PADDED({width})"


def pointer(array: str, *offsets: int | str) -> str:
    """To an element. GCC warns wrongly of bounds where a number is added to a row of an array."""
    index = " + ".join(str(offset) for offset in offsets if offset)
    return f"&{array}[{index}]" if index else array


class Source:
    """C as it is being written, with a count of the bytes that its arrays take."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.constant_bytes = 0
        self._depth = 0

    def line(self, *lines: str) -> None:
        self.lines += (INDENT * self._depth + line if line else "" for line in lines)

    @contextmanager
    def block(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def array(self, name: str, values: Array, pad: bool = True) -> str:
        """Define a constant array of float32, int8 or int32, and give a pointer to its start.

        With `pad`, C fills each row up with zeros to whole vectors, however wide those are.
        """
        is_whole = values.dtype.kind == "i"
        *outer, width = values.shape
        shape = "".join(f"[{size}]" for size in [*outer, padded(width) if pad else width])
        kind = f"{values.dtype}_t" if is_whole else "float"
        with self.block(f"static const {kind} {name}{shape} MODEL_ALIGNED ="):
            self.line(*_initialiser(values))
        self.lines[-1] += ";"
        self.constant_bytes += values.size * min(values.itemsize, 4)
        return f"(const {kind} *)&{name}" if outer else name

    def __str__(self) -> str:
        return "\n".join(self.lines)


def wrapped(items: Iterable[str], indent: str = "") -> list[str]:
    """Items with commas between them, in lines that break only between items."""
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > WIDTH - 10:
            lines.append("")
        lines[-1] += f"{item}, "
    return textwrap.indent("\n".join(map(str.rstrip, lines))[:-1], indent).split("\n")


def _initialiser(values: Array) -> list[str]:
    if values.ndim == 1:
        literals, count = _literals(values), 6 if values.dtype.kind == "f" else 12
        return [", ".join(literals[i : i + count]) + "," for i in range(0, len(literals), count)]
    lines = []
    for part in values:
        inner = _initialiser(part)
        inner[-1] = inner[-1].removesuffix(",") + "},"
        lines += ["{" + inner[0], *(" " + line for line in inner[1:])]
    return lines
