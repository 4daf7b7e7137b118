"""One writer for a path. The system drops a dead process's lock, so a stale one never blocks."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from greycells.errors import InputError


@contextmanager
def locked(path: Path) -> Iterator[None]:
    lock = Path(f"{os.path.realpath(path)}.lock")
    try:
        descriptor = _acquire(lock)
    except BlockingIOError:
        raise InputError(
            f"Another run is writing {path}. Wait for it to end, or choose another name."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot write {lock}: {error.strerror}. Choose another place.") from None
    try:
        yield
    finally:
        _release(lock, descriptor)


def _acquire(lock: Path) -> int:
    while True:
        descriptor = os.open(lock, os.O_CREAT | os.O_RDWR, 0o666)
        try:
            _try_locking(descriptor)
        except BlockingIOError:
            os.close(descriptor)
            raise
        except OSError:  # a file system without locks must not stop a run
            return descriptor
        if os.fstat(descriptor).st_nlink:  # or its last holder has deleted it meanwhile
            return descriptor
        os.close(descriptor)


def _try_locking(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            raise BlockingIOError from None
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _release(lock: Path, descriptor: int) -> None:
    """POSIX must delete the file while it is still locked; Windows cannot while it is open."""
    if sys.platform == "win32":
        os.close(descriptor)
    with suppress(OSError):
        if not lock.stat().st_size:  # or it is someone's file of that name
            lock.unlink()
    if sys.platform != "win32":
        os.close(descriptor)
