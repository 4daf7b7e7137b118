"""Each operation of each backend against the reference, in arrays with canaries all around them."""

import itertools
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from greycells import Recurrent, sqrt
from greycells.backends import make_backend
from greycells.backends.cpu.memory import Recycler
from greycells.backends.protocol import RuntimeScalar, Sampling
from greycells.backends.reference import ReferenceBackend
from greycells.graph.formula import formula

REFERENCE = ReferenceBackend()
SHAPES = [(0, 5), (1, 1), (1, 37), (7, 1), (5, 16), (13, 67), (131, 515)]
CANARY = 0x7FC0_BEEF  # a NaN, so that reading it shows too
MARGIN = 256


@pytest.fixture
def guarded(device, monkeypatch):
    """Every array that a backend makes gets margins, and starts as NaN. So do those from here."""
    blocks, place = [], make_backend(device=device).asarray

    def inside(block, shape, gap):
        return block[MARGIN:-MARGIN].reshape(*shape[:-1], shape[-1] + gap)[..., : shape[-1]]

    def empty(*shape, gap=0):
        size = math.prod(shape[:-1]) * (shape[-1] + gap) + 2 * MARGIN
        blocks.append((place(np.full(size, CANARY, np.int32).view(np.float32)), shape, gap))
        return inside(*blocks[-1])

    def normal(*shape, gap=3):
        array = empty(*shape, gap=gap)
        array[...] = rng.normal(size=shape)
        return array

    rng = np.random.default_rng(0)
    monkeypatch.setattr(Recycler, "empty", staticmethod(empty))
    if device == "cuda":
        monkeypatch.setattr(
            "greycells.backends.cuda.launcher.Launcher.new", lambda _, *shape: empty(*shape).tensor
        )
    yield normal
    for block, shape, gap in blocks:
        words = np.asarray(block).view(np.int32)
        inside(words, shape, gap)[...] = CANARY
        assert (words == CANARY).all(), f"a kernel wrote outside an array of shape {shape}"


@pytest.fixture
def backend(device, guarded):
    return make_backend(device=device)


def exact(array):
    return array.astype(np.float64)


def to_bfloat16(array):
    mantissa, exponent = np.frexp(exact(array))
    return np.ldexp(np.round(mantissa * 256) / 256, exponent)


def indices(low, high, count):
    return np.random.default_rng(0).integers(low, high, count, np.int32)


def skip_unless_it_has(device, precision):
    if (device, precision) == ("cuda", "int8"):
        pytest.skip("int8 is for CPUs")


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
def test_matmul(device, guarded, precision):
    skip_unless_it_has(device, precision)
    backend = make_backend(precision, device=device)
    # A GPU's big products keep more bits than bfloat16 has: those of TF32.
    rounded = to_bfloat16 if (precision, device) == ("bfloat16", "cpu") else exact
    error = 1e-2 if (precision, device) == ("bfloat16", "cuda") else 1e-5
    error = 0.1 if precision == "int8" else error  # five standard deviations, at 7 bits
    shapes = [(0, 3, 4), (3, 0, 4), (1, 1, 1), (1, 70, 33), (9, 1, 65), (5, 33, 1), (50, 97, 48)]
    for rows, depth, columns in [*shapes, (7, 1030, 130), (135, 200, 80), (13, 515, 300)]:
        lefts = guarded(rows, depth), guarded(depth, rows).T
        rights = guarded(depth, columns), guarded(columns, depth).T
        for left, right in itertools.product(lefts, rights):
            expected = REFERENCE.matmul(rounded(left), rounded(right))
            row, out = guarded(1, columns), guarded(rows, columns)
            before, tolerance = exact(out), error * np.sqrt(depth + 1)
            assert_allclose(backend.matmul(left, right), expected, 0, tolerance)
            assert_allclose(
                backend.matmul(left, backend.pack(right), row), expected + row, 0, tolerance
            )
            backend.matmul(left, right, add=out, out=out)
            assert_allclose(out, expected + before, 0, tolerance)


def test_int8_scales_each_row_and_column_by_itself(cpu):
    backend, rng = make_backend("int8"), np.random.default_rng(0)
    rows, columns = (10.0 ** rng.uniform(-12, 12, shape) for shape in ((50, 1), (1, 70)))
    left, right = rng.normal(size=(50, 500)), rng.normal(size=(500, 70))
    for order in "CF":
        factors = (np.array(a, np.float32, order=order) for a in (left * rows, right * columns))
        error = backend.matmul(*factors) / (rows * columns) - left @ right
        assert error.std() < 0.025 * (left @ right).std()


def test_int8_keeps_the_small_probabilities_of_a_softmax_gradient(cpu):
    gradient = np.random.default_rng(0).uniform(0.5, 1.5, (200, 380)).astype(np.float32) / 379
    gradient[:, 0] = -1
    for order in "CF":
        sums = make_backend("int8").matmul(np.array(gradient, order=order), cpu.full(1, 380, 1))
        assert abs(sums.mean()) < 0.02  # rounding to nearest gives about -1


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_int8_does_not_hide_what_is_not_finite(cpu, bad):
    for order in "CF":
        left, right = (np.ones(shape, np.float32, order) for shape in ((9, 400), (400, 70)))
        left[2, 399] = right[7, 66] = bad
        is_finite = np.isfinite(make_backend("int8").matmul(left, right))
        assert_array_equal(is_finite, np.isfinite(left).all(1)[:, None] & np.isfinite(right).all(0))


@pytest.mark.parametrize(
    ("cell", "precision", "tolerance"),
    [
        *((cell, "float32", 2e-5) for cell in ("gru_classic", "lstm_norm")),
        *((cell, "bfloat16", 5e-2) for cell in ("gru_classic", "lstm_norm")),
        *((cell, "int8", 6e-2) for cell in ("gru_classic", "lstm")),
    ],
)
def test_scan(device, interpreted, guarded, cell, precision, tolerance):
    skip_unless_it_has(device, precision)

    def run(**options):
        layer = Recurrent(cell, features, hidden, bidirectional=True, seed=0, **options)
        outputs, state, backward = layer.vjp(x, lengths=indices(0, 6, batch) | 1)
        d_x, _, gradients = backward(d_outputs)
        return [outputs, *state, d_x, *gradients.values()]

    shapes = [(1, 9, 17), (7, 33, 64), (2, 131, 259), (70, 5, 67)]
    for batch, features, hidden in [(3, 9, 17)] if device == "cuda" and interpreted else shapes:
        x, d_outputs = guarded(batch, 5, features), guarded(batch, 5, 2 * hidden)
        results = run(precision=precision, device=device), run(precision="float64")
        for found, expected in zip(*results, strict=True):
            assert_allclose(found, expected, 0, tolerance * abs(expected).max())


@formula
def two_results(a, b, c, *, rate):
    return a - rate * c / sqrt(b * b + 1), a * b


def test_apply(backend, guarded):
    for shape in [*SHAPES, (0,), (1,), (33,), (50_001,)]:
        arrays = [guarded(*shape, gap=gap) for gap in range(3)]
        expected = list(map(exact, arrays))
        backend.apply(two_results, *arrays, 0.3)
        REFERENCE.apply(two_results, *expected, 0.3)
        assert_allclose(arrays, expected, 1e-6, 1e-6)


def test_apply_to_some_rows(backend, guarded):
    for count, columns in SHAPES:
        arrays = [guarded(count, columns, gap=gap) for gap in range(3)]
        expected = list(map(exact, arrays))
        for rows in (np.arange(count, dtype=np.int32)[::-2].copy(), indices(0, 1, 0)):
            backend.apply(two_results, *arrays, 0.3, rows=rows)
            REFERENCE.apply(two_results, *expected, 0.3, rows=rows)
            assert_allclose(arrays, expected, 1e-6, 1e-6)


def test_take_rows_and_add_rows(backend, guarded):
    for count, columns in SHAPES:
        table, source = guarded(4, columns), guarded(count, columns)
        rows = indices(-1, 4, count)
        assert_array_equal(backend.take_rows(table, rows), REFERENCE.take_rows(exact(table), rows))
        for rows in (None, indices(0, 4, count)):
            REFERENCE.add_rows(expected := exact(table), exact(source), rows)
            backend.add_rows(table, source, rows)
            assert_allclose(table, expected, 0, 1e-4)


def test_dot_rows_and_add_scaled_rows(backend, guarded):
    for count, columns in SHAPES:
        left, right, scales = guarded(9, columns), guarded(4, columns), guarded(count)
        left_rows, right_rows = indices(0, 9, count), indices(0, 4, count)[::-1].copy()
        expected = REFERENCE.dot_rows(exact(left), left_rows, exact(right), right_rows)
        assert_allclose(backend.dot_rows(left, left_rows, right, right_rows), expected, 0, 1e-4)
        REFERENCE.add_scaled_rows(
            expected := exact(left), left_rows, exact(right), right_rows, exact(scales)
        )
        backend.add_scaled_rows(left, left_rows, right, right_rows, scales)
        assert_allclose(left, expected, 0, 1e-4)


def test_sum_of_squares(backend, guarded):
    for values in map(guarded, (0, 1, 17, 200_003)):
        expected = REFERENCE.sum_of_squares(exact(values))
        assert backend.sum_of_squares(values) == pytest.approx(expected, 1e-4)


def test_dropout(backend, guarded):
    for shape, rate in itertools.product(SHAPES, (0, 0.25)):
        values = guarded(*shape)
        assert_allclose(
            backend.dropout(values, rate, RuntimeScalar(7), 2, 5),
            REFERENCE.dropout(exact(values), rate, RuntimeScalar(7), 2, 5),
            1e-6,
        )


@pytest.mark.parametrize("scale", [None, 0.5])
def test_cross_entropy(backend, guarded, scale):
    for (rows, columns), spread in itertools.product(SHAPES, (1, 300)):
        logits, targets = guarded(rows, columns), indices(0, columns, rows)
        logits *= spread
        losses = REFERENCE.cross_entropy(expected := exact(logits), targets, scale, 0.1)
        assert_allclose(backend.cross_entropy(logits, targets, scale, 0.1), losses, 1e-6, 1e-5)
        assert_allclose(logits, expected, 0, 1e-6)


def test_label_smoothing_is_pytorchs():
    logits, targets = np.random.default_rng(0).normal(size=(5, 7)), indices(0, 7, 5)
    theirs = torch.tensor(logits, requires_grad=True)
    classes = torch.tensor(targets).long()
    torch.nn.functional.cross_entropy(theirs, classes, label_smoothing=0.1).backward()
    REFERENCE.cross_entropy(logits, targets, 1 / 5, 0.1)
    assert_allclose(logits, theirs.grad, 0, 1e-12)


def test_draw(backend, device, interpreted, guarded):
    options = [(0,), (1e-6,), (1,), (100,), (0.7, 3), (1, 1000), (1, 0, 0.6), (2, 5, 0.8)]
    shapes = [*SHAPES[1:-1], (9, 259)] if device == "cuda" and interpreted else SHAPES[1:]
    for (rows, columns), sampling in itertools.product(shapes, options):
        logits, results = guarded(rows, columns), []
        for drawer, values in ((REFERENCE, exact(logits)), (backend, logits)):
            seeds, out = indices(0, 2**30, rows), np.full((4, rows), -1, np.int32)
            drawer.draw(values, Sampling(*sampling), seeds, out)
            results.append(np.vstack([seeds, out]))
        assert_array_equal(*results)


def test_repeatable(backend, guarded):
    def run(backend, a, b, matrix):
        def work():
            backend.apply(two_results, a, b, backend.matmul(a, matrix), 0.1)

        backend.repeatable(work)(3)
        return a

    arrays = guarded(3, 9), guarded(3, 9), guarded(9, 9)
    expected = run(REFERENCE, *map(exact, arrays))
    assert_allclose(run(backend, *arrays), expected, 1e-5, 1e-5)


def test_repeats_see_new_indices_and_numbers(backend, guarded):
    def run(backend, a, b, table):
        rows, rate, seed = np.zeros(3, np.int32), RuntimeScalar(0.0), RuntimeScalar(0)

        def work():
            taken = backend.dropout(backend.take_rows(table, rows), 0.5, seed, 1)
            backend.apply(two_results, a, b, taken, rate)
            backend.add_rows(table, a, rows)

        repeat = backend.repeatable(work)
        for turn in range(4):
            rows[:], rate.value, seed.value = indices(turn, 5, 3), turn / 7, turn
            repeat(1)
        return table

    arrays = guarded(3, 9), guarded(3, 9), guarded(5, 9)
    expected = run(REFERENCE, *map(exact, arrays))
    assert_allclose(run(backend, *arrays), expected, 1e-5, 1e-5)
