"""Each operation on the CPU against the reference, in arrays with canaries all around them."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from greycells import Recurrent, sqrt
from greycells.backends import make_backend
from greycells.backends.cpu.memory import Recycler
from greycells.backends.protocol import Changing, Sampling
from greycells.backends.reference import ReferenceBackend
from greycells.graph.formula import formula

REFERENCE = ReferenceBackend()
SHAPES = [(0, 5), (1, 1), (1, 37), (7, 1), (5, 16), (13, 67), (131, 515)]
CANARY = 0x7FC0_BEEF  # a NaN, so that reading it shows too
MARGIN = 256


@pytest.fixture(autouse=True)
def guarded(monkeypatch):
    """Every array that a backend makes gets margins, and starts as NaN. So do those from here."""
    blocks = []

    def empty(*shape, gap=0):
        wider = (*shape[:-1], shape[-1] + gap)
        block = np.full(np.prod(wider) + 2 * MARGIN, CANARY, np.int32)
        inside = block[MARGIN:-MARGIN].reshape(wider)[..., : shape[-1]]
        blocks.append((block, inside))
        return inside.view(np.float32)

    def normal(*shape, gap=3):
        array = empty(*shape, gap=gap)
        array[...] = rng.normal(size=shape)
        return array

    rng = np.random.default_rng(0)
    monkeypatch.setattr(Recycler, "empty", staticmethod(empty))
    yield normal
    for block, inside in blocks:
        inside[...] = CANARY
        assert (block == CANARY).all(), f"a kernel wrote outside an array of shape {inside.shape}"


def exact(array):
    return array.astype(np.float64)


def to_bfloat16(array):
    mantissa, exponent = np.frexp(exact(array))
    return np.ldexp(np.round(mantissa * 256) / 256, exponent)


def indices(low, high, count):
    return np.random.default_rng(0).integers(low, high, count, np.int32)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_matmul(cpu, guarded, precision):
    cpu, rounded = make_backend(precision), exact if precision == "float32" else to_bfloat16
    shapes = [(0, 3, 4), (3, 0, 4), (1, 1, 1), (1, 70, 33), (9, 1, 65), (5, 33, 1), (50, 97, 48)]
    for rows, depth, columns in [*shapes, (7, 1030, 130), (135, 200, 80), (13, 515, 300)]:
        lefts = guarded(rows, depth), guarded(depth, rows).T
        rights = guarded(depth, columns), guarded(columns, depth).T
        for left, right in itertools.product(lefts, rights):
            expected = REFERENCE.matmul(rounded(left), rounded(right))
            row, out = guarded(1, columns), guarded(rows, columns)
            before, tolerance = exact(out), 1e-5 * np.sqrt(depth + 1)
            assert_allclose(cpu.matmul(left, right), expected, 0, tolerance)
            assert_allclose(cpu.matmul(left, cpu.pack(right), row), expected + row, 0, tolerance)
            cpu.matmul(left, right, add=out, out=out)
            assert_allclose(out, expected + before, 0, tolerance)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-5), ("bfloat16", 5e-2)])
@pytest.mark.parametrize("cell", ["gru_classic", "lstm_norm"])
def test_scan(cpu, guarded, cell, precision, tolerance):
    def run(precision):
        layer = Recurrent(cell, features, hidden, bidirectional=True, precision=precision, seed=0)
        outputs, state, backward = layer.vjp(x, lengths=indices(0, 6, batch) | 1)
        d_x, _, gradients = backward(d_outputs)
        return [outputs, *state, d_x, *gradients.values()]

    for batch, features, hidden in [(1, 9, 17), (7, 33, 64), (2, 131, 259), (70, 5, 67)]:
        x, d_outputs = guarded(batch, 5, features), guarded(batch, 5, 2 * hidden)
        for found, expected in zip(run(precision), run("float64"), strict=True):
            assert_allclose(found, expected, 0, tolerance * abs(expected).max())


@formula
def two_results(a, b, c, *, rate):
    return a - rate * c / sqrt(b * b + 1), a * b


def test_apply(cpu, guarded):
    for shape in [*SHAPES, (0,), (1,), (33,), (50_001,)]:
        arrays = [guarded(*shape, gap=gap) for gap in range(3)]
        expected = list(map(exact, arrays))
        cpu.apply(two_results, *arrays, 0.3)
        REFERENCE.apply(two_results, *expected, 0.3)
        assert_allclose(arrays, expected, 1e-6, 1e-6)


def test_apply_to_some_rows(cpu, guarded):
    for count, columns in SHAPES:
        arrays = [guarded(count, columns, gap=gap) for gap in range(3)]
        expected = list(map(exact, arrays))
        for rows in (np.arange(count, dtype=np.int32)[::-2].copy(), indices(0, 1, 0)):
            cpu.apply(two_results, *arrays, 0.3, rows=rows)
            REFERENCE.apply(two_results, *expected, 0.3, rows=rows)
            assert_allclose(arrays, expected, 1e-6, 1e-6)


def test_take_rows_and_add_rows(cpu, guarded):
    for count, columns in SHAPES:
        table, source = guarded(4, columns), guarded(count, columns)
        rows = indices(-1, 4, count)
        assert_array_equal(cpu.take_rows(table, rows), REFERENCE.take_rows(table, rows))
        for rows in (None, indices(0, 4, count)):
            REFERENCE.add_rows(expected := exact(table), source, rows)
            cpu.add_rows(table, source, rows)
            assert_allclose(table, expected, 0, 1e-4)


def test_sum_of_squares(cpu, guarded):
    for values in map(guarded, (0, 1, 17, 200_003)):
        expected = REFERENCE.sum_of_squares(exact(values))
        assert cpu.sum_of_squares(values) == pytest.approx(expected, 1e-4)


def test_dropout(cpu, guarded):
    for shape, rate in itertools.product(SHAPES, (0, 0.25)):
        values = guarded(*shape)
        assert_allclose(
            cpu.dropout(values, rate, Changing(7), 2),
            REFERENCE.dropout(values, rate, Changing(7), 2),
            1e-6,
        )


@pytest.mark.parametrize("scale", [None, 0.5])
def test_cross_entropy(cpu, guarded, scale):
    for (rows, columns), spread in itertools.product(SHAPES, (1, 300)):
        logits, targets = guarded(rows, columns), indices(0, columns, rows)
        logits *= spread
        losses = REFERENCE.cross_entropy(expected := exact(logits), targets, scale)
        assert_allclose(cpu.cross_entropy(logits, targets, scale), losses, 1e-6, 1e-5)
        assert_allclose(logits, expected, 0, 1e-6)


def test_draw(cpu, guarded):
    options = [(0,), (1e-6,), (1,), (100,), (0.7, 3), (1, 1000), (1, 0, 0.6), (2, 5, 0.8)]
    for (rows, columns), sampling in itertools.product(SHAPES[1:], options):
        logits, results = guarded(rows, columns), []
        for backend, values in ((REFERENCE, exact(logits)), (cpu, logits)):
            seeds, out = indices(0, 2**30, rows), np.full((4, rows), -1, np.int32)
            backend.draw(values, Sampling(*sampling), seeds, out)
            results.append(np.vstack([seeds, out]))
        assert_array_equal(*results)


def test_repeatable(cpu, guarded):
    def run(backend, a, b, matrix):
        def work():
            backend.apply(two_results, a, b, backend.matmul(a, matrix), 0.1)

        backend.repeatable(work)(3)
        return a

    arrays = guarded(3, 9), guarded(3, 9), guarded(9, 9)
    expected = run(REFERENCE, *map(exact, arrays))
    assert_allclose(run(cpu, *arrays), expected, 1e-5, 1e-5)
