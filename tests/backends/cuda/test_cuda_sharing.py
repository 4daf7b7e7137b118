"""What threads, streams and graphs share. Stand-ins take CUDA's place, so these need no GPU."""

import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from greycells.backends.arrays import fill
from greycells.backends.cuda import replay
from greycells.backends.protocol import RuntimeScalar
from greycells.backends.sequences import Sequences

GPU = torch.device("cuda", 0)


class Graph:
    """Keeps CUDA's rules: one capture at a time, and a pool that ends with its last graph."""

    def capture_begin(self, pool=None, *, capture_error_mode):
        assert not self.events or self.events[-1] != "begin"
        assert pool is None or any(graph.own_pool is pool for graph in self.alive)
        self.own_pool = pool or object()
        self.alive.add(self)
        self.pools.add(self.own_pool)
        self.events.append("begin")

    def capture_end(self):
        self.events.append("end")

    def pool(self):
        return self.own_pool

    def replay(self):
        self.replays.append(None)


@pytest.fixture
def graph(monkeypatch):
    records = {"events": [], "replays": [], "pools": set(), "alive": weakref.WeakSet()}
    monkeypatch.setattr(torch.cuda, "CUDAGraph", type("Graph", (Graph,), records))
    monkeypatch.setattr(torch.cuda, "Stream", lambda _: None)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(replay, "current_stream", lambda _: 0)
    replay._graph_pool.cache_clear()
    yield torch.cuda.CUDAGraph
    replay._graph_pool.cache_clear()


def repeat_three_times(_=None):
    graphs = replay.Graphs(GPU)
    for _ in range(3):
        graphs.run("key", lambda: time.sleep(0.02))


def test_graphs_that_come_and_go_share_one_pool(graph):
    for _ in range(3):
        repeat_three_times()
    assert graph.events == ["begin", "end"] * 3
    assert (len(graph.pools), len(graph.replays)) == (1, 6)


def test_threads_capture_in_turn(graph):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(repeat_three_times, range(3)))
    assert graph.events == ["begin", "end"] * 3


def test_no_graph_runs_beside_the_default_stream(graph, monkeypatch):
    monkeypatch.setattr(replay, "current_stream", lambda _: 7)
    repeat_three_times()
    assert not graph.events


@pytest.mark.parametrize(("own", "later"), [("none", "ieee"), ("tf32", "tf32")])
def test_pytorchs_precision_still_follows_the_general_setting(cuda, own, later):
    general, settings, matrix = torch.backends, torch.backends.cuda.matmul, cuda.full(1.0, 2, 2)
    try:
        general.fp32_precision, settings.fp32_precision = "tf32" if own == "none" else "none", own
        cuda.matmul(matrix, matrix)
        general.fp32_precision = "ieee"
        assert settings.fp32_precision == later
    finally:
        general.fp32_precision = settings.fp32_precision = "none"


def test_assignments_and_copies_are_repeated(cuda):
    source, out = cuda.full(1.0, 2, 3), cuda.full(0.0, 6)

    def work():
        out[:] = source.T.reshape(6).copy()

    repeat = cuda.repeatable(work)
    for turn in range(3):
        source[0] = turn
        repeat(1)
        assert out.tolist() == [turn, 1] * 3


def test_threads_leave_pytorchs_precision_as_it_was(cuda, monkeypatch):
    settings, matrix = torch.backends.cuda.matmul, cuda.full(1.0, 2, 2)
    before, cuda.precision, seen = settings.fp32_precision, "tf32", []

    def slow_product(*_, out):
        time.sleep(0.05)
        seen.append(settings.fp32_precision)

    def multiply(delay):
        time.sleep(delay)
        cuda.matmul(matrix, matrix)

    monkeypatch.setattr(torch, "mm", slow_product)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(multiply, [0, 0.02]))
    assert (seen, settings.fp32_precision) == (["tf32", "tf32"], before)


def test_each_stream_uploads_its_own_order(cuda, monkeypatch):
    sequences, streams = Sequences.end_to_end([1, 2]), iter("aba")
    monkeypatch.setattr("greycells.backends.cuda.launcher.current_stream", lambda _: next(streams))
    first, other, again = (cuda.longest_first(sequences) for _ in range(3))
    assert first is again and first is not other


def test_a_runtime_scalar_of_numpys_keeps_its_fraction(cuda):
    vector, number = cuda.empty(3), RuntimeScalar(np.float32(0.5))
    cuda.repeatable(lambda: cuda.apply(fill, vector, number))(1)
    assert vector.tolist() == [0.5] * 3
