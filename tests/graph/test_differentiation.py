"""The float64 evaluator's values against NumPy, and its gradients against finite differences."""

import numpy as np
import pytest

import greycells as gc

OPERATIONS = {
    "add": (lambda a, b: a + b,) * 2,
    "subtract": (lambda a, b: 2 - a - b,) * 2,
    "multiply": (lambda a, b: 3 * a * b,) * 2,
    "divide": (lambda a, b: a / (2 + b * b) + 1 / (3 + a * a),) * 2,
    "negate": (lambda a, b: -a,) * 2,
    "abs": (lambda a, b: abs(a),) * 2,
    "maximum": (gc.maximum, np.maximum),
    "minimum": (gc.minimum, np.minimum),
    "tie": (lambda a, b: gc.maximum(a, a) + gc.minimum(b, b), np.add),
    "sigmoid": (lambda a, b: gc.sigmoid(a), lambda a, b: 1 / (1 + np.exp(-a))),
    "tanh": (lambda a, b: gc.tanh(a), lambda a, b: np.tanh(a)),
    "relu": (lambda a, b: gc.relu(a), lambda a, b: a.clip(0)),
    "softplus": (lambda a, b: gc.softplus(a), lambda a, b: np.log(1 + np.exp(a))),
    "exp": (lambda a, b: gc.exp(-abs(a)), lambda a, b: np.exp(-abs(a))),
    "log": (lambda a, b: gc.log(1 + a * a), lambda a, b: np.log(1 + a * a)),
    "sqrt": (lambda a, b: gc.sqrt(1 + a * a), lambda a, b: np.hypot(1, a)),
    "layer_norm": (
        lambda a, b: gc.layer_norm(a),
        lambda a, b: (a - a.mean()) / np.sqrt(a.var() + 1e-5),
    ),
}


def check_gradients(cell, rng, resets=None, **options):
    """Along a random direction for each array. Every layer is new, so that noise is repeated."""

    def build():
        return gc.Recurrent(cell, 4, 4, precision="float64", seed=0, **options)

    def like(array):
        return rng.normal(size=array.shape)

    def run(arrays):
        layer = build()
        layer.load_state_dict({key: arrays[key] for key in weights})
        state = [arrays[i] for i in range(len(final))]
        return layer.vjp(arrays["x"], state, [3, 0, 2], resets=resets, training=True)

    def loss(arrays):
        outputs, state, _ = run(arrays)
        return np.vdot(outputs, d_outputs) + sum(map(np.vdot, state, d_final))

    x, weights = rng.normal(size=(3, 3, 4)), build().state_dict()
    outputs, final = build()(x)
    d_outputs, d_final = like(outputs), list(map(like, final))
    arrays = {key: like(a) / 2 for key, a in {"x": x, **weights, **dict(enumerate(final))}.items()}
    d_x, d_state, gradients = run(arrays)[2](d_outputs, d_final)
    for key, gradient in {"x": d_x, **gradients, **dict(enumerate(d_state))}.items():
        nudge = 1e-6 * like(gradient)
        above, below = (loss(arrays | {key: arrays[key] + side * nudge}) for side in (1, -1))
        assert np.vdot(gradient, nudge) == pytest.approx((above - below) / 2, 1e-5, 1e-13), key


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation(name):
    ours, numpys = OPERATIONS[name]
    rng = np.random.default_rng(0)
    x, h = rng.normal(size=(2, 1, 1, 4))
    layer = gc.Recurrent(lambda p, x, h: ours(x, h), 4, 4, precision="float64")
    np.testing.assert_allclose(layer(x, [h])[0], numpys(x, h), 1e-12)
    check_gradients(lambda p, x, h: ours(p.linear("a", x, h), h * p.vector("b") + x), rng)


def joint(p, x, h, c):
    return gc.layer_norm(x + h, p.linear("wide", x, c, size=7))


def one_value_for_two_states(p, x, h, c):
    new = gc.tanh(p.linear("new", x, h) + c)
    return new, new


def idle_parts(p, x, h, unused, constant):
    p.gate("shown", gc.sigmoid(p.linear("feeds_nothing", x, h)))
    return gc.tanh(p.linear("new", x, x, h)) * constant, unused, 0.5


def swapped_states(p, x, h, c):
    return c, h + p.linear("of_vector", p.vector("learned"), gc.layer_norm(x))


@pytest.mark.parametrize("cell", [joint, one_value_for_two_states, idle_parts, swapped_states])
def test_awkward_cell(cell):
    check_gradients(cell, np.random.default_rng(1))


def test_every_option_at_once():
    rng = np.random.default_rng(2)
    noise = {"dropout": 0.3, "recurrent_dropout": 0.3, "zoneout": 0.3}
    shape = {"layers": 2, "bidirectional": True, "projection_size": 3, "recompute_every": 2}
    check_gradients("lstm", rng, rng.random((3, 3)) < 0.4, **noise, **shape)


def test_joint_layer_norm_treats_unequal_widths_as_one_row():
    layer = gc.Recurrent(joint, 4, 4, precision="float64", seed=0)
    x = np.random.default_rng(0).normal(size=4)
    row = np.concatenate([x, layer.state_dict()["l0.wide.weight"][:, :4] @ x])
    found = np.concatenate(layer(x[None, None])[1], axis=None)
    np.testing.assert_allclose(found, (row - row.mean()) / np.sqrt(row.var() + 1e-5))
