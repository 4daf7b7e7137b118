"""Two one-thread ranks on loopback beside one, and an estimate for 8 and 64 machines.

Each time is a whole `fit` over its steps: batches, optimiser and validation, but no compiling.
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

NETWORKS = {"1 Gb/s": (1e9 / 8, 100e-6), "10 Gb/s": (10e9 / 8, 30e-6)}  # bytes a second; latency
TEXT = python_source(1_100_000)
SIGNALS = np.random.default_rng(0).normal(size=(4000, 100, 6))
GRU = {"hidden_size": 384, "layers": 1}

# The task, its settings, its data, and its steps.
WORKLOADS = {
    "text, 32 x 32": (LanguageModel, GRU | {"batch_size": 32}, [TEXT], 256),
    "text, 64 x 32": (LanguageModel, GRU | {"batch_size": 64}, [TEXT], 128),
    "text, 128 x 32": (LanguageModel, GRU | {"batch_size": 128}, [TEXT], 64),
    "classify, 64 x 100": (
        Classifier,
        {"batch_size": 64, "members": 2},
        [SIGNALS, SIGNALS[:, :, 0].sum(axis=1) > 0],
        128,
    ),
}


def seconds_a_step(workload, length, **changes):
    task, settings, data, steps = WORKLOADS[workload]
    settings = settings | {"threads": 1, "seed": 0, "precision": "float32"} | changes
    training = task(steps=max(2, round(steps * length)), **settings).fit(*data).training_
    return training["seconds"] / training["steps"], training["steps"]


class Unplugged:
    """A link that sends nothing, and adds up what one rank of a ring would have sent."""

    def __init__(self, size):
        self.size, self.bytes, self.hops = size, 0.0, 0

    def sum(self, array):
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


def one_of_many(workload, size, length, **changes):
    """A step's compute time, bytes sent and hops, for the first of so many ranks."""
    link = Unplugged(size)
    token = current_ranks.set(Ranks(link, 0, size))
    seconds, steps = seconds_a_step(workload, length, learning_rate=1e-6, **changes)
    current_ranks.reset(token)
    return seconds, link.bytes / steps, link.hops / steps


def as_rank(rank, port, length):
    """Each workload's time for a step, among two ranks."""
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME=loopback)
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    with joined_ranks():
        return {name: seconds_a_step(name, length)[0] for name in WORKLOADS}


def main(length):
    keep_to_threads(2)
    print(f"{hardware()}, float32, one thread in each rank\n")
    alone = {name: seconds_a_step(name, length)[0] for name in WORKLOADS}
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        together, _ = pool.starmap(as_rank, [(rank, port, length) for rank in (0, 1)])

    row = table("Measured" + " " * 10, "one, ms", "two, ms", "ratio", "computing, ms", "sent, MB")
    for name, one in alone.items():
        compute, sent, _ = one_of_many(name, 2, length / 2)
        times = f"{one * 1e3:.1f}", f"{together[name] * 1e3:.1f}"
        row(
            name, *times, f"{one / together[name]:.2f}", f"{compute * 1e3:.1f}", f"{sent / 1e6:.2f}"
        )

    print("\nAn estimate, for machines as fast as one such thread: throughput over one machine's\n")
    row = table("Estimated" + " " * 9, "machines", "batch", "computing, ms", "sent, MB", *NETWORKS)
    name = next(iter(WORKLOADS))
    usual = WORKLOADS[name][1]["batch_size"]
    for size in (8, 64):
        for batch in (max(usual, size), usual * size):
            compute, sent, hops = one_of_many(name, size, length / 4, batch_size=batch)
            steps = [compute + sent / speed + hops * delay for speed, delay in NETWORKS.values()]
            gains = (f"{alone[name] * batch / usual / step:.1f}" for step in steps)
            row("text", size, batch, f"{compute * 1e3:.1f}", f"{sent / 1e6:.2f}", *gains)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=float, default=1.0, help="a factor on every run's steps")
    main(parser.parse_args().length)
