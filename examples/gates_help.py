"""Ask three cells for the first symbol of 200, and measure how far back their gradients reach."""

import numpy as np

from greycells import Recurrent

STEPS, SYMBOLS, UNITS, BATCH, UPDATES = 200, 4, 32, 32, 500
DISTANCES = (1, 10, 50, 199)
rng = np.random.default_rng(0)
READOUT = rng.normal(size=(UNITS, SYMBOLS))  # fixed, so that only the cell learns


def batch():
    """One of four symbols, and then 199 drawn from four others."""
    symbols = rng.integers(SYMBOLS, size=(BATCH, STEPS)) + SYMBOLS * (np.arange(STEPS) > 0)
    return np.eye(2 * SYMBOLS, dtype=np.float32)[symbols], symbols[:, 0]


def learn_from_batch(layer):
    """The accuracy, and the gradients of the cross-entropy for the input and the weights."""
    x, first = batch()
    outputs, _, backward = layer.vjp(x)
    chances = np.exp(outputs[:, -1] @ READOUT)
    chances /= chances.sum(axis=1, keepdims=True)
    d_outputs = np.zeros_like(outputs)
    d_outputs[:, -1] = (chances - np.eye(SYMBOLS)[first]) @ READOUT.T
    d_x, _, gradients = backward(d_outputs)
    return np.mean(chances.argmax(axis=1) == first), d_x, gradients


def trained(cell):
    layer = Recurrent(cell, 2 * SYMBOLS, UNITS, seed=0)
    weights = layer.state_dict()
    # A gate lets a unit start out remembering for as long as we like (Tallec and Ollivier, 2018).
    spans = np.log(rng.uniform(1, 4 * STEPS, UNITS))
    for name, sign in (("l0.keep.bias", 1), ("l0.forget.bias", 1), ("l0.input.bias", -1)):
        if name in weights:
            weights[name][:] = sign * spans
    means, squares = dict.fromkeys(weights, 0.0), dict.fromkeys(weights, 0.0)
    for update in range(UPDATES):  # Adam
        layer.load_state_dict(weights)
        for name, gradient in learn_from_batch(layer)[2].items():
            means[name] = 0.9 * means[name] + 0.1 * gradient
            squares[name] = 0.99 * squares[name] + 0.01 * gradient**2
            rate = 0.01 * min(1, (update + 1) / 20, 3 * (1 - update / UPDATES))
            weights[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-12)
    return weights


for cell in ("rnn", "gru", "lstm"):
    exact = Recurrent(
        cell, 2 * SYMBOLS, UNITS, precision="float64"
    )  # so that tiny gradients are real
    exact.load_state_dict(trained(cell))
    accuracies, d_x, _ = zip(*(learn_from_batch(exact) for _ in range(8)), strict=True)
    sizes = np.linalg.norm(np.concatenate(d_x), axis=2).mean(axis=0)[::-1]
    reach = "  ".join(f"{distance}: {sizes[distance] / sizes[0]:.0e}" for distance in DISTANCES)
    print(f"{cell:4}  accuracy {np.mean(accuracies):4.0%}  gradient by distance  {reach}")
