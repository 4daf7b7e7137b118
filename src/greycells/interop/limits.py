"""How much an importer will read. Anyone may have written the file, so sizes are checked first."""

import math
import zipfile
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from greycells.errors import InputError

MAX_BYTES = 2**31 - 1  # of a file, and of an archive unpacked
MAX_JSON_BYTES = 2**27
MAX_NUMBERS = 2**29
MOST_AXES = 16
MAX_ITEMS = 20_000  # tensors, graph nodes, or members of an archive

# Trained weights hardly compress, so a file that expands much further is a decompression bomb.
GROWTH, ALLOWANCE = 64, 2**24


class LimitError(InputError):
    """A file is larger than an importer reads."""


def check_count(what: str, count: int, most: int = MAX_ITEMS) -> None:
    if count > most:
        raise LimitError(f"It has {count:,} {what}, and the limit is {most:,}.")


class Budget:
    """How many numbers a file of a given size may declare or compute."""

    def __init__(self, file_bytes: int) -> None:
        self.most = self.left = min(MAX_NUMBERS, ALLOWANCE + GROWTH * file_bytes)

    def check(self, name: str, shape: Iterable[int]) -> int:
        """How many numbers an array of this shape costs, if that many are left."""
        sizes = tuple(map(int, islice(shape, MOST_AXES + 1)))
        cost = math.prod(max(size, 1) for size in sizes)
        if cost > self.left or min(sizes, default=0) < 0 or len(sizes) > MOST_AXES:
            raise LimitError(
                f"{name} has the shape {sizes}, which is past the limit of {self.most:,} numbers "
                "in all for a file of this size."
            )
        return cost

    def spend(self, name: str, shape: Iterable[int]) -> int:
        cost = self.check(name, shape)
        self.left -= cost
        return cost


def checked_archive(path: Path) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(path)
    members = archive.infolist()
    check_count("members", len(members))
    most = min(MAX_BYTES, ALLOWANCE + GROWTH * path.stat().st_size)
    check_count("bytes when unpacked", sum(member.file_size for member in members), most)
    # Python bounds what it inflates at a time only for these two methods.
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise InputError("It is packed by a method that its library never uses. Save it again.")
    return archive
