"""Two one-thread ranks beside one, and an estimate for 8 and 64 machines.

Each time is the mean of steps 33 to 96 of a long `fit`, with the batches but no validation.
For the estimate, one rank of so many does its share of the work and talks to nobody, which gives
its compute time and its messages. What the messages would cost is calculated, for a ring.
"""

import argparse
import multiprocessing
import os
import socket
import sys

import numpy as np
from measuring import hardware, keep_to_threads, python_source, table

from greycells import Classifier, LanguageModel
from greycells.training.ranks import Ranks, current_ranks
from greycells.training.torchrun import joined_ranks

ROUNDS = 3  # in which one rank and two take turns; the median counts
NETWORKS = {"1 Gb/s": (1e9 / 8, 100e-6), "10 Gb/s": (10e9 / 8, 30e-6)}  # bytes a second; latency
TEXT = python_source(1_100_000)
SIGNALS = np.random.default_rng(0).normal(size=(4000, 100, 6))
CLASSES = SIGNALS[:, :, 0].sum(axis=1) > 0
GRU = {"hidden_size": 384, "layers": 1, "window": 32}

# The task, its settings and its data.
WORKLOADS = {
    "text, 32 x 32": (LanguageModel, GRU | {"batch_size": 32}, [TEXT]),
    "text, 128 x 32": (LanguageModel, GRU | {"batch_size": 128}, [TEXT]),
    "text, 64 x 32, 256 units": (
        LanguageModel,
        GRU | {"batch_size": 64, "hidden_size": 256},
        [TEXT],
    ),
    "classify, 64 x 100": (Classifier, {"batch_size": 64, "members": 2}, [SIGNALS, CLASSES]),
}


def a_step(workload, steps, meter=lambda: (), **changes):
    """The seconds that a step takes, and what it adds to each of the meter's readings."""
    task, settings, data = WORKLOADS[workload]
    settings = settings | {"threads": 1, "seed": 0, "precision": "float32"} | changes
    first, last, readings = steps // 2, steps // 2 + steps, {}

    def read(progress):
        readings[progress.step] = np.array([progress.seconds, *meter()])
        return progress.step == last

    task(steps=100_000, **settings).fit(*data, callback=read)
    return (readings[last] - readings[first]) / steps


class Unplugged:
    """A link that sends nothing, and adds up what one rank of a ring would have sent."""

    def __init__(self, size):
        self.size, self.bytes, self.hops = size, 0.0, 0

    def all_reduce(self, array):
        self.bytes += 2 * (self.size - 1) / self.size * array.nbytes
        self.hops += 2 * (self.size - 1)

    def gather(self, array):
        self.bytes += (self.size - 1) * array.nbytes
        self.hops += self.size - 1
        return np.broadcast_to(array, (self.size, len(array)))

    def swap(self, sent, received):
        self.bytes += sum(array.nbytes for arrays in sent.values() for array in arrays)
        self.hops += self.size - 1
        for arrays in received.values():
            for array in arrays:
                array[...] = 0


def one_of_many(workload, size, steps, **changes):
    """A step's compute time, bytes sent and hops, for the first of so many ranks."""
    link = Unplugged(size)
    token = current_ranks.set(Ranks(link, 0, size))
    readings = a_step(workload, steps, lambda: (link.bytes, link.hops), **changes)
    current_ranks.reset(token)
    return readings


def as_rank(rank, port, steps, on_this_machine):
    """Each workload's time for a step, among two ranks. Alone on a machine, they use Gloo."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME=loopback)
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE=str(on_this_machine))
    with joined_ranks():
        return {name: a_step(name, steps)[0] for name in WORKLOADS}


def one_rank(steps):
    return {name: a_step(name, steps)[0] for name in WORKLOADS}


def two_ranks(steps, on_this_machine):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        return pool.starmap(as_rank, [(rank, port, steps, on_this_machine) for rank in (0, 1)])[0]


def main(steps):
    keep_to_threads(2)
    print(f"{hardware()}, float32, one thread in each rank\n")
    rounds = [(one_rank(steps), two_ranks(steps, 2), two_ranks(steps, 1)) for _ in range(ROUNDS)]
    alone, local, over_tcp = (
        {name: np.median([times[name] for times in side]) for name in WORKLOADS}
        for side in zip(*rounds, strict=True)
    )
    row = table("Measured" + " " * 16, "one, ms", "two, local link", "two, Gloo", "sent, MB")
    for name, one in alone.items():
        _, sent, _ = one_of_many(name, 2, steps)
        times = (f"{two[name] * 1e3:.1f} ms, {one / two[name]:.2f}x" for two in (local, over_tcp))
        row(name, f"{one * 1e3:.1f}", *times, f"{sent / 1e6:.2f}")

    print("\nAn estimate, for machines as fast as one such thread: throughput over one machine's\n")
    row = table("Estimated" + " " * 9, "machines", "batch", "computing, ms", "sent, MB", *NETWORKS)
    name = next(iter(WORKLOADS))
    usual = WORKLOADS[name][1]["batch_size"]
    for size in (8, 64):
        for batch in (max(usual, size), usual * size):
            compute, sent, hops = one_of_many(name, size, steps, batch_size=batch)
            times = [compute + sent / speed + hops * delay for speed, delay in NETWORKS.values()]
            gains = (f"{alone[name] * batch / usual / step:.1f}" for step in times)
            row("text", size, batch, f"{compute * 1e3:.1f}", f"{sent / 1e6:.2f}", *gains)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=64, help="to time, after half as many")
    main(parser.parse_args().steps)
