"""Each classic built-in cell against its paper's equations, written out in PyTorch."""

import numpy as np
import pytest
import torch
from torch import cat, exp, relu, sigmoid, tanh

from greycells import Recurrent

GATES = ("input", "forget", "candidate", "output")


class Weights(dict):
    def __call__(self, name, *values):
        return cat(values, 1) @ self[f"{name}.weight"].T + self.get(f"{name}.bias", 0)

    def normalised(self, value, *names):
        """The gates' products as one vector, normalised as a whole, then a gain and a shift."""
        joint = norm(cat([self(name, value) for name in names], 1))
        parts = zip(names, joint.chunk(len(names), 1), strict=True)
        return [z * self[f"{name}_gain"] + self.get(f"{name}_shift", 0) for name, z in parts]


def norm(value):
    return torch.nn.functional.layer_norm(value, value.shape[1:])


def gru(w, x, h):
    r, z = sigmoid(w("reset", x, h)), sigmoid(w("keep", x, h))
    return [torch.lerp(tanh(w("candidate", x) + r * w("recall", h)), h, z)]


def gru_classic(w, x, h):
    r, z = sigmoid(w("reset", x, h)), sigmoid(w("keep", x, h))
    return [torch.lerp(tanh(w("candidate", x, r * h)), h, z)]


def gru_norm(w, x, h):
    r_x, z_x = w.normalised(x, "reset_x", "update_x")
    r_h, z_h = w.normalised(h, "reset_h", "update_h")
    new = tanh(w.normalised(x, "candidate")[0] + sigmoid(r_x + r_h) * w.normalised(h, "recall")[0])
    return [torch.lerp(h, new, sigmoid(z_x + z_h))]


def lstm(w, x, h, c):
    i, f, g, o = (w(gate, x, h) for gate in GATES)
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c


def lstm_peephole(w, x, h, c):
    i, f, g, o = (w(gate, x, h) for gate in GATES)
    c = sigmoid(f + w["forget_peephole"] * c) * c + sigmoid(i + w["input_peephole"] * c) * tanh(g)
    return sigmoid(o + w["output_peephole"] * c) * tanh(c), c


def lstm_norm(w, x, h, c):
    from_x = w.normalised(x, *(f"{gate}_x" for gate in GATES))
    from_h = w.normalised(h, *(f"{gate}_h" for gate in GATES))
    i, f, g, o = (from_x[k] + from_h[k] + w[f"{gate}_shift"] for k, gate in enumerate(GATES))
    c = sigmoid(f) * c + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(norm(c) * w["cell_gain"] + w["cell_shift"]), c


def slstm(w, x, h, c, n, unused):
    """Without the stabiliser, which must change no output."""
    i, f, z, o = (w(gate, x, h) for gate in GATES)
    c, n = exp(f) * c + exp(i) * tanh(z), exp(f) * n + exp(i)
    return sigmoid(o) * c / n, c, n, unused


EQUATIONS = {
    "rnn": lambda w, x, h: [tanh(w("hidden", x, h))],
    "rnn_relu": lambda w, x, h: [relu(w("hidden", x, h))],
    "indrnn": lambda w, x, h: [relu(w("hidden", x) + w["recurrence"] * h)],
    "mingru": lambda w, x, h: [torch.lerp(h, w("candidate", x), sigmoid(w("update", x)))],
} | {f.__name__: f for f in (gru, gru_classic, gru_norm, lstm, lstm_peephole, lstm_norm, slstm)}


@pytest.mark.parametrize(("precision", "tolerance"), [("float64", 1e-11), ("float32", 1e-5)])
@pytest.mark.parametrize("name", EQUATIONS)
def test_outputs_and_gradients(name, precision, tolerance):
    rng = np.random.default_rng(0)
    layer = Recurrent(name, 7, 21, precision=precision, seed=0)
    start = layer.state_dict()
    layer.load_state_dict({key: w + rng.normal(0, 0.1, w.shape) for key, w in start.items()})
    x, d_outputs = rng.normal(size=(3, 6, 7)), rng.normal(size=(3, 6, 21))
    outputs, state, backward = layer.vjp(x)
    d_x, _, gradients = backward(d_outputs)

    def leaf(array):
        return torch.tensor(array, dtype=torch.float64, requires_grad=True)

    w = Weights({key.removeprefix("l0."): leaf(value) for key, value in layer.state_dict().items()})
    inputs, state, steps = leaf(x), [leaf(np.zeros((3, 21))) for _ in state], []
    for x_t in inputs.unbind(1):
        state = EQUATIONS[name](w, x_t, *state)
        steps.append(state[0])
    expected = torch.stack(steps, 1)
    expected.backward(torch.tensor(d_outputs))

    pairs = [(outputs, expected.detach()), (d_x, inputs.grad)]
    for found, wanted in pairs + [(gradients[f"l0.{key}"], w[key].grad) for key in w]:
        scale = max(float(wanted.abs().max()), 0.1)  # the sLSTM's input bias cancels out
        np.testing.assert_allclose(found, wanted, 0, tolerance * scale)


def test_slstm_survives_gates_that_would_overflow():
    x = 1e3 * np.random.default_rng(0).normal(size=(2, 50, 4))
    assert np.isfinite(Recurrent("slstm", 4, 9, seed=0)(x)[0]).all()
