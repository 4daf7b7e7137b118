"""Locking that survives a fork, after which a lock that another thread held is never released."""

import functools
import os
import threading
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

T = TypeVar("T")


def lock_for_forks() -> "threading.RLock":
    """A lock that a fork waits for. Forks take the latest first, as nested uses must."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


class cached_property(functools.cached_property[T]):  # noqa: N801
    """Without the lock that Python 3.11 shares between all objects of a class."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
