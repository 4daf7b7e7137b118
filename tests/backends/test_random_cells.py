"""Random cells: the kernels against the float64 evaluator, however the work is split."""

import inspect
import itertools
import operator
from random import Random

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import greycells as gc
from greycells.backends.cpu import scan
from greycells.backends.cuda.tiling import Tiling

# Each stays finite and well conditioned, whatever it is given.
UNARY = [
    *(gc.sigmoid, gc.tanh, gc.relu, gc.softplus, abs, operator.neg),
    *(gc.silu, gc.gelu, gc.sin, gc.cos),
    lambda a: gc.exp(gc.tanh(a)),
    lambda a: gc.log(1 + a * a),
    lambda a: gc.sqrt(1 + a * a),
    lambda a: 0.5 - a,
]
BINARY = [
    *(operator.add, operator.sub, gc.maximum, gc.minimum),
    lambda a, b: a * gc.tanh(b),
    lambda a, b: a / (1 + abs(b)),
]
GPU_PLANS = [
    Tiling(16, 16, warps=8, resident=True, split=True),
    Tiling(16, 32, warps=4, resident=True),
    Tiling(32, 16, warps=8, split=True, longest_piece=32),
    Tiling(32, 16, warps=4, whole=False, longest_piece=16),
]


def random_cell(random: Random, size: int, x_fits: bool):
    """Values are kept by the `size` of the linear that would give their width."""
    state_sizes = [random.choice([None, None, size]) for _ in range(random.randint(1, 3))]

    def step(p, x, *states):
        values = [*zip(states, state_sizes, strict=True), (x, None if x_fits else "input")]

        def linear(name, size):
            arguments = [value for value, _ in random.choices(values, k=random.randint(1, 3))]
            if random.random() < 0.4:  # linears that read the same values are multiplied as one
                arguments = [x, states[0]]
            return p.linear(name, *arguments, size=size, bias=random.choice([0.0, 0.0, None]))

        def pick(size):
            return random.choice([value for value, width in values if width == size])

        for i in range(random.randint(1, 12)):
            a, width = random.choice(values[-3:] if random.random() < 0.5 else values)
            match random.choice("lllluubbbbvngj"):
                case "l":
                    width = random.choice([None, None, size])
                    new = linear(f"linear{i}", width)
                case "u":
                    new = random.choice(UNARY)(a)
                case "b":
                    new = random.choice(BINARY)(a, pick(width))
                case "v":
                    new = random.choice(BINARY)(a, p.vector(f"vector{i}"))
                    if random.random() < 0.3:
                        values.append((p.vector(f"alone{i}"), None))
                case "n":
                    new = gc.layer_norm(a + p.vector(f"spread{i}"))
                case "g":
                    new = p.gate(f"gate{i}", gc.sigmoid(a))
                case "j":
                    b, other_width = random.choice(values)
                    new, other = gc.layer_norm(a + p.vector(f"spread{i}"), b)
                    values.append((other, other_width))
            values.append((new, width))

        def result(index, width):
            latest = [value for value, found in values if found == width][-1]
            choices = [latest] * 3 + [gc.tanh(latest + pick(width)), pick(width), 0.25]
            mixed = random.random() < 0.3
            return (
                gc.tanh(linear(f"last{index}", width) + latest) if mixed else random.choice(choices)
            )

        return tuple(itertools.starmap(result, enumerate(state_sizes)))

    names = ["p", "x", *(f"s{i}" for i in range(len(state_sizes)))]
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    step.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
    return gc.cell(step)


def tamed(weights, rng):
    """Random ones with a gain near 1, or rounding errors would grow at every step."""
    return {
        key: rng.standard_normal(w.shape, np.float32) / np.sqrt(w.shape[1] if w.ndim == 2 else 1)
        for key, w in weights.items()
    }


def force(patch, way):
    if isinstance(way, Tiling):
        patch.setattr("greycells.backends.cuda.scan._tilings", lambda *_: [way])
    else:
        patch.setattr(scan, "strategy", lambda *_: scan.Strategy(*way))


def check_random_cell(random: Random, device="cpu", small=False) -> None:
    def ways():
        if device == "cuda":
            return [random.choice(GPU_PLANS)]
        return itertools.product((1, 2), (1, 2), (False, True))

    rng = np.random.default_rng(random.getrandbits(32))
    sizes = [5, 16, 19, 32] if small else [5, 16, 37, 64, 65, 70, 128, 139]
    hidden, size = (random.choice(sizes) for _ in range(2))
    x_fits = random.random() < 0.4
    cell = random_cell(random, size, x_fits)
    features = hidden if x_fits else random.choice([6, 33, 131])
    batch, steps = random.choice([(1, 5), (3, 4), (9, 3), (17 if small else 67, 2)])
    noisy = random.random() < 0.3
    options = {
        "bidirectional": random.random() < 0.3,
        "recurrent_dropout": 0.25 * noisy,
        "zoneout": 0.25 * noisy,
        "recompute_every": random.choice([None, None, None, 2]),
    }
    x = rng.standard_normal((batch, steps, features), np.float32)
    resets = rng.random((batch, steps)) < 0.3 if random.random() < 0.2 else None
    traced = random.random() < 0.3

    def results(precision, lengths, device="cpu"):
        layer = gc.Recurrent(
            cell, features, hidden, precision=precision, device=device, seed=0, **options
        )
        rng = np.random.default_rng(1)

        def like(array):
            return rng.standard_normal(array.shape, np.float32)

        layer.load_state_dict(tamed(layer.state_dict(), rng))
        state = [like(part) for part in start]
        call = {"state": state, "lengths": lengths, "resets": resets, "training": True}
        outputs, final, backward = layer.vjp(x, **call)
        d_x, d_state, gradients = backward(like(outputs), [like(part) for part in final])
        found = {"outputs": outputs, "d_x": d_x, **gradients, **dict(enumerate([*final, *d_state]))}
        return found | (layer.trace(x, **call)[2] if traced else {})

    _, start = gc.Recurrent(cell, features, hidden, precision="float64", **options)(x[:, :0])
    for lengths in (None, rng.integers(0, steps + 1, batch)):
        expected = results("float64", lengths)
        for way in ways():
            with pytest.MonkeyPatch.context() as patch:
                force(patch, way)
                found = results("float32", lengths, device)
            for name, value in expected.items():
                tolerance = 1e-4 * np.abs(value).max(initial=1)
                message = f"{name}: {way=} {lengths=}"
                np.testing.assert_allclose(found[name], value, 0, tolerance, err_msg=message)


@settings(max_examples=20, phases=[Phase.generate])  # shrinking a seed gains nothing
@given(st.integers(0, 2**32))
def test_kernels_agree_with_the_evaluator(seed):
    check_random_cell(Random(seed))


@pytest.mark.parametrize("seed", range(12))
def test_streams_agree_with_the_evaluator(seed):
    random, rng = Random(seed), np.random.default_rng(seed)
    hidden, size = (random.choice([3, 8, 16, 37, 64, 70, 139]) for _ in range(2))
    x_fits = random.random() < 0.4
    features = hidden if x_fits else random.choice([1, 6, 131])
    layer = gc.Recurrent(random_cell(random, size, x_fits), features, hidden, precision="float64")
    layer.load_state_dict(tamed(layer.state_dict(), rng))
    x = rng.standard_normal((7, features), np.float32)
    outputs, state = layer(x[None])
    stream = layer.stream()
    found = np.vstack([stream.step(x[0]), stream.process(x[1:])])
    for ours, expected in zip([found, *stream.state], [outputs[0], *state], strict=True):
        np.testing.assert_allclose(ours, expected, 0, 1e-4 * np.abs(expected).max(initial=1))


def test_cuda_kernels_agree_with_the_evaluator(cuda, interpreted):
    for seed in range(1, 4 if interpreted else 7):
        check_random_cell(Random(seed), "cuda", small=interpreted)


def test_no_steps_when_threads_own_units(monkeypatch):
    monkeypatch.setattr(scan, "strategy", lambda *_: scan.Strategy(1, 2, False))
    outputs, _, backward = gc.Recurrent("gru", 3, 70).vjp(np.ones((2, 4, 3)), lengths=[0, 0])
    _, _, gradients = backward(outputs + 1, [np.ones((1, 2, 70))])
    assert not any(gradient.any() for gradient in gradients.values())
