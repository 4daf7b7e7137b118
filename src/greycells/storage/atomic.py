"""Check an output's path before the work starts, and write the file atomically."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from greycells.errors import InputError


def check_output(path: str | Path, *, inputs: Sequence[Path] = (), force: bool = False) -> None:
    """Refuse now an output that would fail, or destroy something, at the end of a long run."""
    path = Path(path)
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()  # from Python 3.14, `exists` would hide that a name is too long
            _check_replaceable(path, inputs, force)
        folder = _destination(path).parent
        if not folder.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {folder}. Create it first.")
        try_writing(folder, len(path.name))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def try_writing(folder: Path, name_length: int = 0) -> None:
    """Raise the OSError that making a file there would, with so long a name.

    Permission bits say nothing of read-only mounts or access lists. And on Windows, `tempfile`
    takes a refusal for a clash of names, and tries two billion others.
    """
    probe = folder / f".greycells-{secrets.token_hex(8)}.tmp".ljust(name_length, "p")
    probe.open("xb").close()
    probe.unlink()


def write_atomically(path: str | Path, data: bytes) -> None:
    """Write `data` so that, whatever happens, `path` holds either all of it or what it held."""
    with replacing(path) as file:
        file.write(data)


@contextmanager
def replacing(path: str | Path) -> Iterator[BinaryIO]:
    """A file to write bit by bit, which takes the place of `path` if the block ends well."""
    destination = _destination(path)
    temporary = destination.with_name(f"{_temporary_prefix(destination)}{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            with suppress(OSError):  # a private file stays private
                shutil.copymode(destination, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(destination)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Put that right, or choose another place."
        ) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def remove_drafts(path: str | Path) -> None:
    """Delete the temporary files that killed writers left. The caller must be its only writer."""
    destination = _destination(path)
    for temporary in destination.parent.glob(f"{_temporary_prefix(destination)}*.tmp"):
        with suppress(OSError):
            temporary.unlink()


def _temporary_prefix(destination: Path) -> str:
    return f".greycells-{hashlib.sha256(os.fsencode(destination.name)).hexdigest()[:16]}-"


def _check_replaceable(path: Path, inputs: Sequence[Path], force: bool) -> None:
    if not path.is_file():
        what = "a folder" if path.is_dir() else "a device or a pipe"
        raise InputError(f"The output {path} is {what}. Give the name of a file.")
    if any(_is_read_as(path, source) for source in inputs):
        raise InputError(f"The output {path} is also an input. Choose another name.")
    if not force:
        raise InputError(f"{path} already exists. Pass --force to replace it, or use another name.")


def _is_read_as(path: Path, source: Path) -> bool:
    """An input folder's files are inputs too, but for the models kept there."""
    if source.is_dir():
        is_model = path.suffix in (".safetensors", ".checkpoint")
        return not is_model and any(map(source.samefile, _destination(path).parents))
    return source.exists() and path.samefile(source)


def _destination(path: str | Path) -> Path:
    """Where a write lands: a symbolic link is written through, not replaced."""
    return Path(os.path.realpath(path))
