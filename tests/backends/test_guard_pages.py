"""No kernel reads or writes outside its arrays: next to each lies a page that kills the process.

Every argument of every launch is moved against such a page, so the backend's scratch space and
index arrays are covered too. Canaries, which test_operations.py uses, cannot see a stray read.
"""

import ctypes
import faulthandler
import mmap
import multiprocessing
import signal
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.lib.array_utils import byte_bounds

import greycells
from greycells import Recurrent
from greycells.backends import make_backend
from greycells.backends.cpu.launcher import Launcher
from greycells.backends.cpu.memory import Recycler
from greycells.backends.protocol import RuntimeScalar, Sampling
from greycells.graph.formula import formula

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs mprotect and fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]

RNG = np.random.default_rng(0)
PAGE, NO_ACCESS = mmap.PAGESIZE, 0


def protect(pages, access):
    address, size = ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(len(pages))
    assert ctypes.CDLL(None).mprotect(address, size, access) == 0


def fenced(size, content=None, writable=True):
    """So many bytes, which begin or end at a forbidden page."""
    room = -(-size // PAGE) * PAGE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * PAGE), np.uint8)
    inside = pages[PAGE + (room - size) * RNG.integers(2) :][:size]
    inside[:] = 0xFF if content is None else content  # NaN
    protect(pages, NO_ACCESS)
    protect(pages[PAGE:-PAGE], mmap.PROT_READ | mmap.PROT_WRITE * writable)
    return inside


def empty(*shape):
    return fenced(4 * int(np.prod(shape))).view(np.float32).reshape(shape)


def launch(self, function, parts, *arguments, plain=Launcher.launch, **options):
    if self.is_recording:
        return plain(self, function, parts, *arguments, **options)
    stretches = []  # of memory, which arguments that overlap must go on sharing
    bounds = {i: byte_bounds(a) for i, a in enumerate(arguments) if type(a) is np.ndarray}
    for index, (low, high) in sorted(bounds.items(), key=lambda item: item[1]):
        if not arguments[index].size:
            continue
        if not stretches or low >= stretches[-1][1]:
            stretches.append([low, high, []])
        stretches[-1][1] = max(stretches[-1][1], high)
        stretches[-1][2].append(index)
    moved, results = list(arguments), []
    for index in bounds:
        if not (array := arguments[index]).size:
            moved[index] = np.ndarray(array.shape, array.dtype, fenced(0), 0, array.strides)
    for low, high, indices in stretches:
        old = np.frombuffer((ctypes.c_char * (high - low)).from_address(low), np.uint8)
        writable = any(arguments[index].flags.writeable for index in indices)
        new = fenced(high - low, old, writable)
        results += [(old, new)] * writable
        for index in indices:
            array = arguments[index]
            offset = array.ctypes.data - low
            moved[index] = np.ndarray(array.shape, array.dtype, new, offset, array.strides)
    plain(self, function, parts, *moved, **options)
    for old, new in results:
        old[:] = new
    return None


def status_of(work, *arguments):
    def fenced_work():
        faulthandler.disable()  # the exit status tells
        Recycler.empty, Launcher.launch = staticmethod(empty), launch
        work(*arguments)

    child = multiprocessing.get_context("fork").Process(target=fenced_work, daemon=True)
    child.start()
    child.join()
    return child.exitcode


def size(least=1):
    """Mostly small, and often next to a multiple of a vector or a panel."""
    return max(least, int(RNG.choice([0, 1, 2, 6, 8, 16, 32, 64, 128, 260]) + RNG.integers(-1, 2)))


def matrix(rows, columns, writable=False, transposable=False):
    if transposable and RNG.integers(2):
        return matrix(columns, rows).T
    array = RNG.normal(size=(rows, columns + RNG.choice([0, 0, 3]))).astype(np.float32)
    array.flags.writeable = writable
    return array[:, :columns]


def indices(count, high, low=0):
    array = RNG.integers(low, high, count, np.int32)
    array.flags.writeable = False
    return array


def as_a_user_has_it(shape):
    """Any type, order, stride and alignment, on pages that cannot be written."""
    dtype = np.dtype(RNG.choice(["f4", "f4", "f4", "f8", "f2", ">f4", "i8", "u1", "?"]))
    steps, order = RNG.choice([1, 1, 1, 2, -1], len(shape)), RNG.choice(["C", "C", "F"])
    values = RNG.random(np.abs(steps) * shape).astype(dtype)
    skew = int(RNG.random() < 0.2)
    content = np.frombuffer(bytes(skew) + values.tobytes(), np.uint8)
    memory = fenced(len(content), content, writable=False)
    array = np.ndarray(values.shape, dtype, memory, skew, order=order)
    array.flags.writeable = False
    return array[tuple(slice(None, None, step) for step in steps)]


@formula
def blend(a, b, *, share):
    return a + share * b


def operations(precision):
    cpu = make_backend(precision)
    for _ in range(60):
        rows, depth, columns, count = size(0), size(), size(), size(0)
        left, right = (
            matrix(rows, depth, transposable=True),
            matrix(depth, columns, transposable=True),
        )
        out, table = matrix(rows, columns, writable=True), matrix(depth, columns, writable=True)
        cpu.matmul(left, right)
        cpu.matmul(left, cpu.pack(right), matrix(1, columns))
        cpu.matmul(left, right, out, out)
        assert np.isfinite(out).all()

        source, chosen = matrix(count, columns), indices(count, depth)
        cpu.apply(blend, out, matrix(rows, columns), 0.5)
        cpu.apply(blend, table, matrix(depth, columns), 0.5, rows=np.unique(chosen))
        cpu.apply(blend, cpu.full(1, rows * depth), cpu.full(2, rows * depth), 0.5)
        cpu.take_rows(table, indices(count, depth, -1))
        cpu.add_rows(table, source)
        cpu.add_rows(table, source, chosen)
        cpu.add_scaled_rows(
            table, chosen, matrix(5, columns), indices(count, 5), cpu.full(1, count)
        )
        cpu.dot_rows(table, chosen, matrix(5, columns), indices(count, 5))
        cpu.sum_of_squares(cpu.full(1, rows * columns))
        cpu.dropout(source, 0.5, RuntimeScalar(1), 2)
        cpu.cross_entropy(out, indices(rows, columns), RNG.choice([None, 0.5]))

        sampling = Sampling(float(RNG.integers(2)), RNG.choice([0, 3, 1000]), RNG.choice([0.5, 1]))
        drawn = np.zeros((3, depth), np.int32)
        table[0, RNG.integers(columns) :] = RNG.choice([0, np.nan, np.inf, -np.inf])
        cpu.draw(table, sampling, indices(depth, 99).copy(), drawn)
        assert ((drawn >= 0) & (drawn < columns)).all()


def layers(cell, precision):
    for _ in range(12):
        batch, steps, features, hidden = min(size(), 70), RNG.integers(1, 5), size(), size()
        both = bool(RNG.integers(2))
        layer = Recurrent(cell, features, hidden, 2, both, dropout=0.2, precision=precision)
        x, lengths = as_a_user_has_it((batch, steps, features)), RNG.integers(0, steps + 1, batch)
        state = [as_a_user_has_it((2 + 2 * both, batch, hidden)) for _ in layer.cell.states]
        given = (x, state, lengths) if RNG.integers(2) else (x,)
        outputs, _, backward = layer.vjp(*given, training=True)
        d_x, d_state, gradients = backward(as_a_user_has_it(outputs.shape), state)
        results = [layer(*given)[0], outputs, d_x, *d_state, *gradients.values()]
        if not both and x.dtype == np.float32:
            stream = layer.stream()
            results += [stream.step(x[0, 0]), stream.process(x[0]), stream.process(x[:, 0])]
        assert all(np.isfinite(result).all() for result in results)


def extras():
    for _ in range(8):
        hidden = size(2)
        rates = {"recurrent_dropout": 0.2, "zoneout": 0.2, "projection_size": size()}
        layer = Recurrent("lstm", size(), hidden, recompute_every=2, **rates)
        x = as_a_user_has_it((min(size(), 40), 5, layer.input_size))
        resets = as_a_user_has_it(x.shape[:2])
        outputs, _, backward = layer.vjp(x, resets=resets, training=True)
        assert np.isfinite(backward(outputs)[0]).all() and layer.trace(x)[2]


def matrix_states():
    def step(p, x, memory, h):
        key = greycells.tanh(p.linear("key", x, h, size=columns))
        value = p.conv("past", p.linear("value", x[-1:], shared=True), kernel=2, groups="depthwise")
        memory = (
            greycells.sigmoid(p.matrix("decay")) * memory
            + (value - memory @ key / columns)[:, None] * key[None, :]
        )
        return (
            greycells.concat(value @ memory, x[:1]),
            memory,
            greycells.tanh(memory @ key + x.sum()),
        )

    for _ in range(4):
        columns, heads, features = size(2), RNG.integers(1, 4), size()
        layer = Recurrent(step, features, heads * min(size(), 33), heads=heads, zoneout=0.1)
        batch, steps = min(size(), 5), RNG.choice([1, 32, 33, 67])
        x, lengths = as_a_user_has_it((batch, steps, features)), RNG.integers(0, steps + 1, batch)
        state = [as_a_user_has_it(part.shape) for part in layer(x[:, :0])[1]]
        outputs, _, backward = layer.vjp(x, state, lengths, training=True)
        d_x, d_state, gradients = backward(as_a_user_has_it(outputs.shape), state)
        streamed = layer.stream(batch=2).process(np.float32(x[[0, 0]]))
        results = [outputs, streamed, layer.stream().process(np.float32(x[0])), d_x, *d_state]
        assert all(np.isfinite(result).all() for result in [*results, *gradients.values()])


def tasks():
    texts = ["the grey cells", "a little brain", "one must rely on it", ""]
    small = {"hidden_size": 17, "embedding_size": 9, "steps": 3, "dropout": 0.1}
    for settings in ({}, {"tokens": "word", "softmax": "sampled", "tied": False}):
        greycells.LanguageModel(**small, **settings).fit(" ".join(texts)).generate(
            "the", 5, count=3
        )
    greycells.Classifier(members=1, **small).fit(texts, [0, 1, 0, 1]).predict(texts)
    greycells.Translator(**small).fit(texts, texts).predict(texts)
    greycells.Forecaster(horizon=3, members=1, **small).fit(pd.Series(RNG.random(40))).predict()


def test_a_stray_read_is_caught():
    def stray():
        for _ in range(20):
            make_backend().take_rows(matrix(3, 5), np.array([3], np.int32))

    assert status_of(stray) == -signal.SIGSEGV


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_operations(cpu, precision):
    assert status_of(operations, precision) == 0


@pytest.mark.parametrize(
    ("cpu", "cell", "precision"),
    [
        ("host", "lstm_norm", "float32"),
        ("avx2", "gru_classic", "bfloat16"),
        ("host", "gru_classic", "int8"),
        ("sse2", "rnn", "float32"),
    ],
    indirect=["cpu"],
)
def test_layers_and_streams(cpu, cell, precision):
    assert status_of(layers, cell, precision) == 0


@pytest.mark.parametrize("work", [extras, matrix_states, tasks])
def test_noise_traces_and_tasks(work):
    assert status_of(work) == 0
