"""A link between the ranks of one Linux machine, over Unix sockets.

Gloo hands every message to a thread of its own, which must first win a core from the ranks. For a
small network, that takes longer than the step's arithmetic. Here the caller moves the bytes itself.
"""

import os
import select
import socket
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress

import numpy as np

from greycells.backends.protocol import Array
from greycells.training.ranks import Ranks

SPINNING, TIMEOUT = 2e-3, 1800  # seconds of waiting: before a rank sleeps, and before it gives up
BUFFER = 1 << 22  # bytes, or as many as the system allows


class LocalLink:
    """`ranks` meet over another link. `guard` explains the OSError that a lost rank causes."""

    def __init__(self, ranks: Ranks, guard: Callable[[], AbstractContextManager[None]]) -> None:
        self.rank, self.size, self._guard = ranks.rank, ranks.size, guard
        self._others = [rank for rank in range(self.size) if rank != self.rank]
        self._sockets = {other: socket.socket(socket.AF_UNIX) for other in self._others}
        for other, own in self._sockets.items():
            own.bind("")  # to a new abstract name, which leaves no file behind
            if other > self.rank:
                own.listen()
        names = ranks.everyones({o: s.getsockname().hex() for o, s in self._sockets.items()})
        with guard():
            for other in self._others:
                self._connect(other, bytes.fromhex(names[other][str(self.rank)]))
        self._memory = np.empty(0, np.uint8)

    def _connect(self, other: int, name: bytes) -> None:
        own = self._sockets[other]
        own.settimeout(TIMEOUT)
        if other < self.rank:
            own.connect(name)
        else:
            with own as listener:
                while (accepted := listener.accept())[1] != name:
                    accepted[0].close()
            own = self._sockets[other] = accepted[0]
        own.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER)
        own.setblocking(False)

    def all_reduce(self, array: Array) -> None:
        """Each rank sums one part and hands it out. Two need only swap: a + b is b + a."""
        if self.size == 2:
            array += self._received(dict.fromkeys(self._others, array), array)[0]
            return
        parts = np.array_split(array.reshape(-1), self.size)
        own = parts[self.rank]
        own += self._received({other: parts[other] for other in self._others}, own).sum(axis=0)
        self.swap(dict.fromkeys(self._others, (own,)), {o: [parts[o]] for o in self._others})

    def _received(self, sent: Mapping[int, Array], like: Array) -> Array:
        """An array from each other rank. The memory is used again: new pages cost more."""
        if len(self._memory) < (size := len(sent) * like.nbytes):
            self._memory = np.empty(size, np.uint8)
        theirs = self._memory[:size].view(like.dtype).reshape(len(sent), *like.shape)
        self.swap({o: [a] for o, a in sent.items()}, {o: [theirs[i]] for i, o in enumerate(sent)})
        return theirs

    def gather(self, array: Array) -> Array:
        out = np.repeat(array[None], self.size, axis=0)
        self.swap(dict.fromkeys(self._others, (array,)), {o: [out[o]] for o in self._others})
        return out

    def broadcast(self, array: Array) -> None:
        if self.rank:
            self.swap({}, {0: [array]})
        else:
            self.swap(dict.fromkeys(self._others, (array,)), {})

    def swap(
        self, sent: Mapping[int, Sequence[Array]], received: Mapping[int, Sequence[Array]]
    ) -> None:
        queues = [
            (self._sockets[rank], event, deque(a.data.cast("B") for a in arrays if a.size))
            for event, by_rank in ((select.POLLOUT, sent), (select.POLLIN, received))
            for rank, arrays in by_rank.items()
        ]
        with self._guard():
            sleep_at = time.perf_counter() + SPINNING
            while queues := [each for each in queues if each[2]]:
                if sum(_moved(*each) for each in queues):
                    sleep_at = time.perf_counter() + SPINNING
                elif time.perf_counter() < sleep_at:
                    os.sched_yield()
                else:
                    _sleep_until_ready([(own, event) for own, event, _ in queues])

    def close(self) -> None:
        for own in self._sockets.values():
            own.close()


def _moved(own: socket.socket, event: int, queue: deque[memoryview]) -> int:
    """Send or receive as much of the first buffer as can be without waiting."""
    with suppress(BlockingIOError):
        count = own.recv_into(queue[0]) if event == select.POLLIN else own.send(queue[0])
        if not count:
            raise ConnectionResetError
        if rest := queue.popleft()[count:]:
            queue.appendleft(rest)
        return count
    return 0


def _sleep_until_ready(waiting: Sequence[tuple[socket.socket, int]]) -> None:
    poll = select.poll()
    for own, _ in waiting:
        poll.register(own, sum(event for other, event in waiting if other is own))
    if not poll.poll(1000 * TIMEOUT):
        raise TimeoutError
