"""Join the ranks that torchrun started, over `torch.distributed`."""

from __future__ import annotations

import os
import secrets
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError, TrainingError
from greycells.training.local_link import LocalLink
from greycells.training.ranks import Ranks, current_ranks


class LostRankError(TrainingError):
    """Another rank has gone, so nothing more can be agreed."""


@contextmanager
def joined_ranks() -> Iterator[Ranks]:
    """Within this, every `fit` is shared among torchrun's processes. Without torchrun, none is."""
    restarted = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
    size = int(os.environ.get("WORLD_SIZE", 1))
    if size == 1 or not {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys():
        yield Ranks(restarted=restarted)
        return
    link = _Gloo()
    ranks = Ranks(link, link.rank, size, int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    # Each machine counts its own restarts, and one that replaces another has had none.
    ranks = ranks._replace(restarted=any(ranks.everyones(restarted)))
    local = None
    if sys.platform == "linux" and all(ranks.everyones(ranks.on_this_machine == size)):
        ranks = ranks._replace(link=(local := LocalLink(ranks, link.talking)))
    token = current_ranks.set(ranks)
    try:
        yield ranks
    except InputError as error:
        link.explain(f"Rank {ranks.rank} stopped. {error}")
        raise
    finally:
        current_ranks.reset(token)
        if local:
            local.close()
        link.close()


class _Gloo:
    def __init__(self) -> None:
        try:
            import torch.distributed
        except ImportError:
            raise InputError(
                'Training on several ranks needs PyTorch: run pip install ".[torch]" in a clone '
                "of greycells."
            ) from None
        self._tensor = torch.from_numpy
        self._dist: Any = torch.distributed
        try:
            store, self.rank, self.size = next(self._dist.rendezvous("env://"))
            self._store = self._dist.PrefixStore(_attempt(store, self.rank, self.size), store)
            with _new_threads_wait_their_turn():
                self._dist.init_process_group(
                    "gloo", store=self._store, rank=self.rank, world_size=self.size
                )
        except RuntimeError as error:
            raise LostRankError(
                f"The ranks cannot reach each other: {str(error).splitlines()[0]} "
                "Check the address, and name the network interface in GLOO_SOCKET_IFNAME."
            ) from None

    def all_reduce(self, array: Array) -> None:
        with self.talking():
            self._dist.all_reduce(self._tensor(array))

    def gather(self, array: Array) -> Array:
        out = np.empty((self.size, len(array)), array.dtype)
        with self.talking():
            self._dist.all_gather(list(self._tensor(out)), self._tensor(array))
        return out

    def broadcast(self, array: Array) -> None:
        with self.talking():
            self._dist.broadcast(self._tensor(array), 0)

    def swap(
        self, sent: Mapping[int, Sequence[Array]], received: Mapping[int, Sequence[Array]]
    ) -> None:
        with self.talking():
            transfers = [
                start(self._tensor(array), rank, tag=tag)
                for start, by_rank in ((self._dist.irecv, received), (self._dist.isend, sent))
                for rank, arrays in by_rank.items()
                for tag, array in enumerate(arrays)
            ]
            for transfer in transfers:
                transfer.wait()

    def explain(self, reason: str) -> None:
        """Leave word for the other ranks, who will only find the connection closed."""
        with suppress(RuntimeError):
            self._store.compare_set("reason", "", reason)

    def close(self) -> None:
        self._dist.destroy_process_group()

    @contextmanager
    def talking(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ConnectionError, TimeoutError):
            with suppress(RuntimeError):  # the store may have gone with the rank
                if self._store.check(["reason"]):
                    raise InputError(self._store.get("reason").decode()) from None
            raise LostRankError(
                f"Rank {self.rank} has lost another rank. With --max-restarts, torchrun goes on "
                "from the last checkpoint; otherwise run the same command with --resume."
            ) from None


@contextmanager
def _new_threads_wait_their_turn() -> Iterator[None]:
    """Threads that start within this do not take a core from another thread when they wake.

    Gloo's reader would take it from the sender, and then spin on a lock that the sender holds.
    With every core busy, that adds milliseconds to each message.
    """
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    try:
        yield
    finally:
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


def _attempt(store: Any, rank: int, size: int) -> str:
    """A new name that all ranks share: after a restart, the store still has the dead's addresses.

    Each rank asks under a name of its own, so no answer to an earlier attempt can reach it.
    """
    own = secrets.token_hex(8)
    if rank:
        store.set(f"request/{rank}", own)
        attempt = store.get(own).decode()
        store.add(f"{attempt}/answered", 1)
        return attempt
    while store.add(f"{own}/answered", 0) < size - 1:
        for name in store.multi_get([f"request/{other}" for other in range(1, size)]):
            store.set(name.decode(), own)
        time.sleep(0.01)
    return own
