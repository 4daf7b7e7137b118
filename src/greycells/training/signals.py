"""Put off Ctrl-C, so that it never lands in the middle of an update or a save."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def interrupts_deferred() -> Iterator[threading.Event]:
    """Turn signals that would raise KeyboardInterrupt into a flag. A second Ctrl-C raises."""
    interrupted = threading.Event()
    ours = [
        number
        for number in (signal.SIGINT, signal.SIGTERM)
        if threading.current_thread() is threading.main_thread()
        and signal.getsignal(number) is signal.default_int_handler
    ]

    def note(number: int, _: object) -> None:
        interrupted.set()
        if number == signal.SIGINT:  # a person insists; a scheduler may only be repeating itself
            signal.signal(number, signal.default_int_handler)

    for number in ours:
        signal.signal(number, note)
    try:
        yield interrupted
    finally:
        for number in ours:
            signal.signal(number, signal.default_int_handler)
