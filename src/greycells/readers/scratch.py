"""The place for temporary files and arrays as large as a corpus."""

import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import DTypeLike, NDArray

from greycells.errors import InputError
from greycells.storage.atomic import try_writing

IN_MEMORY_BYTES = 32 << 20


def scratch_folder() -> Path:
    """The user's cache folder if it can be written, because /tmp is often held in memory."""
    cache = Path(platformdirs.user_cache_dir("greycells"))
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        try_writing(cache)
        return cache
    return Path(tempfile.gettempdir())


def stored(pieces: Iterable[NDArray[Any]], dtype: DTypeLike, what: str) -> NDArray[Any]:
    """The pieces end to end in one flat, read-only array, which is on disk when it is large."""
    folder = scratch_folder()
    try:
        with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(folder)) as file:
            for piece in pieces:
                file.write(np.ascontiguousarray(piece, dtype).ravel().data)
            if file.tell() > IN_MEMORY_BYTES:
                file.flush()
                return np.memmap(file, dtype, mode="r")  # which keeps the nameless file alive
            file.seek(0)
            return np.frombuffer(file.read(), dtype)
    except OSError as error:
        raise InputError(
            f"Cannot keep {what} in {folder}: {error.strerror}. Make room there."
        ) from None
