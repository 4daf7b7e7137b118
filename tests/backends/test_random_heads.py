"""Random cells with matrices and heads: the reference against finite differences, and the kernels
and streams against the reference."""

import inspect
import operator
from random import Random

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import greycells as gc
from greycells.backends.cpu.launcher import Launcher
from greycells.graph.cell import _OTHER_OPERATIONS

# Each stays bounded and well conditioned. Branches meet at their boundary, so rounding cannot tell.
UNARY = [
    *(gc.sigmoid, gc.tanh, gc.silu, gc.gelu, gc.sin, gc.cos, operator.neg),
    lambda a: gc.exp(-(a**2)),
    lambda a: gc.where(a > 0, a * gc.tanh(a), 0.0),
    lambda a: (a <= 0) * gc.tanh(a) ** 2 + 0.5 * a,
]
BINARY = [
    lambda a, b: 0.5 * (a + b),
    lambda a, b: 0.5 * (a - b),
    lambda a, b: a * gc.tanh(b),
    lambda a, b: a / (1 + b * b),
    lambda a, b: gc.where(a < b, a * gc.tanh(a - b) ** 2, b * gc.tanh(a - b) ** 2),
]


class Writer:
    """Keeps one step's values by their shapes, and adds to them at random."""

    def __init__(self, random, p, x, widths, features, x_width, stops):
        self.random, self.p, self.x, self.stops = random, p, x, stops
        self.widths, self.features, self.count = widths, features, 0
        self.values = [(x, (x_width,))]

    def name(self):
        self.count += 1
        return f"w{self.count}"

    def any(self, rank):
        found = [entry for entry in self.values if len(entry[1]) == rank]
        return self.random.choice(found[-2:] if self.random.random() < 0.5 else found)

    def pick(self, *shape):
        found = [value for value, own in self.values if own == shape]
        if found and self.random.random() < 0.8:
            return self.random.choice(found[-3:])
        if len(shape) == 2:
            return gc.tanh(self.pick(shape[0]))[:, None] * gc.tanh(self.pick(shape[1]))[None, :]
        return self.linear(*shape)

    def linear(self, size):
        random, p, x = self.random, self.p, self.x
        options = {"size": size, "bias": random.choice([0.0, None])}
        match random.choice("xxslo"):
            case "x":
                return p.linear(self.name(), x, **options)
            case "s":
                return p.linear(self.name(), x[self.features // 2 :], shared=True, **options)
            case "l":
                low = gc.tanh(p.linear(self.name(), x, size=3, shared=True))
                return p.linear(self.name(), low, shared=random.random() < 0.5, **options)
        return p.linear(self.name(), self.any(1)[0], x, self.any(1)[0], **options)

    def add(self):
        random, p = self.random, self.p
        (a, (n,)), (matrix, (rows, columns)) = self.any(1), self.any(2)
        value, shape = random.choice([(a, (n,)), (matrix, (rows, columns))])
        unary, binary = random.choice(UNARY), random.choice(BINARY)
        match random.choice("uubbb1rcvm@@@tsSjknNgx"):
            case "u":
                return unary(value), shape
            case "b":
                return binary(value, self.pick(*shape)), shape
            case "1":
                return binary(*random.sample([value, self.pick(1)], 2)), shape
            case "r":
                return binary(matrix, unary(self.pick(columns)[None, :])), (rows, columns)
            case "c":
                return binary(unary(self.pick(rows)[:, None]), matrix), (rows, columns)
            case "v":
                return binary(a, unary(p.vector(self.name(), size=n))), (n,)
            case "m":
                learned = p.matrix(self.name(), shape=(rows, columns))
                return binary(matrix, unary(learned)), (rows, columns)
            case "@":
                return random.choice(
                    [
                        lambda: (matrix @ self.pick(columns) / columns, (rows,)),
                        lambda: (self.pick(rows) @ matrix / rows, (columns,)),
                        lambda: (a @ self.pick(n) / n, (1,)),
                    ]
                )()
            case "t":
                return value.sum() / np.prod(shape), (1,)
            case "S":
                return matrix.sum(axis=0) / rows, (columns,)
            case "s":
                start = random.randrange(n)
                stop = random.randint(start + 1, n)
                return unary(a + self.pick(n))[start:stop], (stop - start,)
            case "j":
                return gc.concat(a + self.pick(n), self.linear(2)), (n + 2,)
            case "k":
                groups = random.choice([1, "depthwise", 2 - n % 2])
                options = {"kernel": random.randint(1, 3), "dilation": random.randint(1, 2)}
                return p.conv(self.name(), a + self.linear(n), n, groups=groups, **options), (n,)
            case "n":
                return gc.rms_norm(gc.concat(a + self.linear(n), gc.cos(0 * self.linear(1)))), (
                    n + 1,
                )
            case "N":
                return gc.layer_norm(a, self.linear(8))[0], (n,)
            case "g":
                return p.gate(self.name(), unary(value)), shape
        return (gc.stop_gradient(value) * 0.5 + unary(value) if self.stops else value), shape


def random_cell(random, head_width, features, x_width, stops=True):
    widths = [head_width, random.choice([2, 5, 16, 19, 32, 70]), 1]
    matrix = tuple(random.choices(widths[:2], k=2))
    shapes = [(random.choice(widths),) for _ in range(random.randint(0, 2))]
    shapes.insert(random.randint(0, len(shapes)), matrix)

    def step(p, x, *states):
        writer = Writer(random, p, x, widths, features, x_width, stops)
        writer.values += zip(states, shapes, strict=True)
        for _ in range(random.randint(2, 9)):
            writer.values.append(writer.add())

        def fresh(shape):
            sides = [gc.tanh(writer.linear(size)) for size in shape]
            return sides[0][:, None] * sides[1][None, :] if len(shape) == 2 else sides[0]

        new = [0.6 * gc.tanh(writer.pick(*shape)) + 0.4 * fresh(shape) for shape in shapes]
        if len(shapes[0]) == 1 and random.random() < 0.5:
            return tuple(new)
        read = new[shapes.index(matrix)] @ writer.pick(matrix[1]) / matrix[1]
        return gc.concat(read, gc.tanh(writer.any(1)[0] + writer.linear(1))), *new

    names = ["p", "x", *(f"s{i}" for i in range(len(shapes)))]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    step.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return gc.cell(step)


class Case:
    def __init__(self, seed, stops=True):
        random, self.rng = Random(seed), np.random.default_rng(seed)
        self.heads, width = random.choice([1, 2, 3]), random.choice([3, 8, 16, 21])
        self.hidden = self.heads * width
        self.features = random.choice([self.hidden, self.hidden, 7, 34])
        x_width = width if self.features == self.hidden else self.features
        self.cell = random_cell(random, width, self.features, x_width, stops)
        batch, steps = random.choice([(1, 67), (3, 33), (7, 3)])
        noise = 0.25 * (random.random() < 0.3)
        self.options = {
            "bidirectional": random.random() < 0.3,
            "recurrent_dropout": noise,
            "zoneout": noise,
            "recompute_every": random.choice([None, None, None, 5]),
        }
        self.x = self.like(np.empty((batch, steps, self.features)))
        self.call = {
            "lengths": self.rng.integers(0, steps + 1, batch) if batch > 1 else None,
            "resets": self.rng.random((batch, steps)) < 0.2 if random.random() < 0.3 else None,
            "training": True,
        }
        self.is_traced = random.random() < 0.3
        layer = self.layer("float64", None)
        self.weights = {
            name: self.like(w) / np.sqrt(w[0].size) for name, w in layer.state_dict().items()
        }
        outputs, state = layer(self.x)
        self.state, self.d_state = ([self.like(part) for part in state] for _ in range(2))
        self.d_outputs = self.like(outputs)

    def like(self, array):
        return self.rng.standard_normal(array.shape, np.float32).astype(np.float64)

    def layer(self, precision, weights):
        sizes, options = (self.features, self.hidden), self.options | {"heads": self.heads}
        return gc.Recurrent(
            self.cell, *sizes, precision=precision, seed=0, weights=weights, **options
        )

    def results(self, precision):
        layer = self.layer(precision, self.weights)
        outputs, final, backward = layer.vjp(self.x, self.state, **self.call)
        d_x, d_state, gradients = backward(self.d_outputs, self.d_state)
        found = {"outputs": outputs, "d_x": d_x, "d_state": d_state, "final": final, **gradients}
        return found | (layer.trace(self.x, self.state, **self.call)[2] if self.is_traced else {})


def assert_close(found, expected, name=""):
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, name)
    else:
        tolerance = 1e-5 * np.abs(expected).max(initial=1)
        np.testing.assert_allclose(found, expected, 0, tolerance, err_msg=name)


def check_gradients(seed):
    case = Case(seed, stops=False)
    found, arrays = (
        case.results("float64"),
        {"x": case.x, **case.weights, **dict(enumerate(case.state))},
    )
    gradients = found | {"x": found["d_x"], **dict(enumerate(found["d_state"]))}
    change = {key: case.like(array) for key, array in arrays.items()}

    def loss(distance):
        moved = {key: array + distance * change[key] for key, array in arrays.items()}
        layer = case.layer("float64", {key: moved[key] for key in case.weights})
        outputs, final = layer(moved["x"], [moved[i] for i in range(len(case.state))], **case.call)
        return sum(map(np.vdot, [outputs, *final], [case.d_outputs, *case.d_state]))

    slope = sum(np.vdot(gradients[key], change[key]) for key in arrays)
    assert slope == pytest.approx((loss(1e-6) - loss(-1e-6)) / 2e-6, rel=1e-5, abs=1e-5)


def check_kernels(seed):
    case = Case(seed)
    expected = case.results("float64")
    for parts in (1, 2):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Launcher, "parts", lambda cpu, _, parts=parts: min(parts, cpu.threads))
            patch.setattr("greycells.layers.heads.GROUP", 1)
            found = case.results("float32")
        for name, value in expected.items():
            assert_close(found[name], value, name)


def check_streams(seed):
    case = Case(seed)
    case.options = {}
    weights = {name: w for name, w in case.weights.items() if "reverse" not in name}
    layer, x = case.layer("float64", weights), np.float32(case.x[[0, -1]])
    outputs, state = layer(x)
    one, two = layer.stream(), layer.stream(batch=2)
    assert_close(np.vstack([one.step(x[0, 0]), one.process(x[0, 1:])]), outputs[0])
    assert_close(one.state, tuple(part[:, :1] for part in state))
    assert_close(np.hstack([two.step(x[:, 0])[:, None], two.process(x[:, 1:])]), outputs)
    assert_close(two.state, state)


def test_the_cells_use_every_operation():
    used = {node.op for seed in range(30) for node in Case(seed).cell.nodes}
    assert used >= {*_OTHER_OPERATIONS, "sin", "cos", "erf", "if_positive", "stop_gradient"}


@settings(max_examples=20, phases=[Phase.generate])  # shrinking a seed gains nothing
@given(st.integers(0, 2**32))
def test_the_reference_agrees_with_finite_differences(seed):
    check_gradients(seed)


@pytest.mark.parametrize(
    ("cpu", "seed"),
    list(zip(["host", "avx2", "sse2"] * 2, range(6), strict=True)),
    indirect=["cpu"],
)
def test_kernels_agree_with_the_reference(cpu, seed):
    check_kernels(seed)


@pytest.mark.parametrize("seed", range(4))
def test_streams_agree_with_the_reference(seed):
    check_streams(seed)
