"""An echo state network (Jaeger, 2001): a fixed random reservoir, and a readout by least squares.

It forecasts the chaotic Mackey-Glass series 20 steps ahead.
"""

import numpy as np

from greycells import Recurrent, cell, tanh

AHEAD, WARMUP, TRAINING = 20, 200, 2000


def with_spectral_radius(shape, rng):
    """Just below 1, so that old inputs fade slowly."""
    weights = rng.normal(size=shape)
    return 0.95 * weights / np.abs(np.linalg.eigvals(weights)).max()


@cell
def reservoir(p, x, h):
    drive = p.linear("input", x, init=(-1.0, 1.0), bias=(-0.5, 0.5), trainable=False)
    echo = p.linear("echo", h, init=with_spectral_radius, bias=None, trainable=False)
    return 0.7 * h + 0.3 * tanh(drive + echo)


series = [1.2] * 18
for _ in range(3000):
    series.append(0.9 * series[-1] + 0.2 * series[-18] / (1 + series[-18] ** 10))
series = (series - np.mean(series)) / np.std(series)

states = Recurrent(reservoir, 1, 200, seed=0)(series[None, :-AHEAD, None])[0][0].astype(float)
future, seen = series[AHEAD:], states[WARMUP:TRAINING]
readout = np.linalg.solve(seen.T @ seen + 1e-6 * np.eye(200), seen.T @ future[WARMUP:TRAINING])
for name, forecast in (("reservoir", states @ readout), ("last value", series[:-AHEAD])):
    print(f"{name:10}  error {np.sqrt(np.mean((forecast - future)[TRAINING:] ** 2)):.3f}")
