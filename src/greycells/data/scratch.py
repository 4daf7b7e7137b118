"""The place for temporary files as large as a corpus."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs


def scratch_folder() -> Path:
    """The user's cache folder if it can be written, because /tmp is often held in memory."""
    cache = Path(platformdirs.user_cache_dir("greycells"))
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
    return cache if os.access(cache, os.W_OK) else Path(tempfile.gettempdir())
