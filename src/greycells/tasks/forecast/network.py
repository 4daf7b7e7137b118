"""The network that corrects the baseline, and says how sure it is."""

from statistics import NormalDist

import numpy as np

from greycells.backends.protocol import Array
from greycells.graph.cell import Cell
from greycells.layers.dense import Dense
from greycells.layers.encoding import run_stack
from greycells.layers.parameters import Parameters
from greycells.layers.stack import Stack
from greycells.layers.tape import Flow, Tape
from greycells.tasks.forecast.windows import Batch, Framing
from greycells.tasks.supervised.ensemble import Hyperparameters

LEVELS = np.linspace(0.01, 0.99, 99)  # at which the errors' quantiles are kept
NORMAL = np.array([NormalDist().inv_cdf(level) for level in LEVELS])


class Corrector:
    """It runs on through the horizon, reading the baseline's forecast and what is known ahead.

    Its outputs start at zero, so an untrained model is exactly the baseline.
    """

    def __init__(
        self,
        parameters: Parameters,
        name: str,
        cell: Cell,
        plan: Hyperparameters,
        framing: Framing,
        features: int,
    ) -> None:
        self.framing, self.dropout = framing, plan.dropout
        self.stack = Stack(
            parameters, cell, features, plan.hidden_size, plan.layers, prefix=f"{name}."
        )
        self.correction = Dense(
            parameters, f"{name}.correction", self.stack.output_size, framing.segment, gain=0
        )
        self.doubt = Dense(parameters, f"{name}.doubt", self.stack.output_size, 1, gain=0)
        self.skip = None
        if framing.skip:
            steps = framing.lookback + framing.ahead
            self.skip = Dense(parameters, f"{name}.skip", steps, framing.horizon, gain=0)

    def __call__(self, tape: Tape, batch: Batch) -> Flow:
        """(forecasts, 2 * horizon): each step's correction, then the log scale of its error."""
        f, count = self.framing, batch.sequences.batch
        x = tape.dropout(Flow(batch.segments), self.dropout / 2)
        outputs = run_stack(tape, self.stack, x, batch.sequences, dropout=self.dropout)[0]
        future = (batch.sequences.starts[:, None] + f.past + np.arange(f.future)).astype(np.int32)
        tape.first_row = tape.before.sequences * f.future
        states = tape.dropout(tape.take(outputs, future.ravel()), self.dropout)
        correction, doubt = self.correction(tape, states), self.doubt(tape, states)
        skip = self.skip and self.skip(tape, Flow(batch.line / np.float32(f.lookback**0.5)))

        def backward(gradient: Array) -> None:
            padded = np.zeros((2, count, f.ahead), gradient.dtype)
            padded[..., : f.horizon] = np.hsplit(gradient, 2)
            tape.send(correction, padded[0].reshape(-1, f.segment))
            tape.send(doubt, padded[1].reshape(-1, f.segment).sum(axis=1, keepdims=True))
            if skip:
                tape.send(skip, gradient[:, : f.horizon])

        corrections = correction.value.reshape(count, -1)[:, : f.horizon]
        if skip:
            corrections = corrections + skip.value
        log_scales = np.repeat(doubt.value.reshape(count, -1), f.segment, axis=1)[:, : f.horizon]
        return tape.result(np.hstack([corrections, log_scales]), backward)

    def loss(self, tape: Tape, batch: Batch, spreads: Array) -> float:
        """Huber's loss for the correction; for the log scale, how well it foretells the error."""
        output = self(tape, batch)
        corrections, log_scales = np.hsplit(output.value, 2)
        present = ~np.isnan(batch.residuals)
        errors, count = (
            np.where(present, corrections - batch.residuals, 0),
            max(int(present.sum()), 1),
        )
        bounded = np.clip(errors, -1, 1)
        surprise = np.minimum(
            np.abs(errors) * 1.25 / spreads * np.exp(-np.clip(log_scales, -9, 9)), 10
        )
        gradient = np.hstack([2 * bounded, 0.2 * present * (1 - surprise)]) / count
        tape.send(output, gradient.astype(output.value.dtype))
        return float((bounded * (2 * errors - bounded)).sum()) / count


def calibrate(
    outputs: Array, residuals: Array, spreads: Array, independent: float, out: Array
) -> float:
    """Settle how far to trust the network, and the errors' quantiles. Returns the squared error.

    `independent` is how many of the forecasts do not overlap. The fewer, the more is left to the
    baseline and the normal distribution. `out` gets the trust, and the quantiles' departures.
    """
    present = ~np.isnan(residuals)
    corrections, log_scales = (part[present].astype(np.float64) for part in np.hsplit(outputs, 2))
    residuals, evidence = residuals[present], independent / (independent + 10)
    best = float(corrections @ residuals) / max(float(corrections @ corrections), 1e-30)
    out[0] = trust = np.clip(min(best, 1.0) * evidence, 0, 1)
    errors = residuals - trust * corrections
    relative = errors / spreads[present] / np.exp(trust * np.clip(log_scales, -3, 3))
    # Widths are taken from the data, but not a bias: that is more likely luck than lasting.
    widths = np.quantile(np.abs(relative), np.abs(2 * LEVELS - 1)) * np.sign(LEVELS - 0.5)
    out[1:] = evidence * (widths - NORMAL)
    return float(np.mean(errors**2))


def offsets(outputs: Array, spreads: Array, calibration: Array, levels: Array) -> Array:
    """(forecasts, horizon, 1 + levels): from the baseline to the forecast, and to each quantile."""
    corrections, log_scales = np.hsplit(outputs.astype(np.float64), 2)
    trust = calibration[0]
    distances = np.append(0, _quantiles(levels, calibration[1:]))
    widths = spreads * np.exp(trust * np.clip(log_scales, -3, 3))
    return trust * corrections[..., None] + widths[..., None] * distances


def _quantiles(levels: Array, departures: Array) -> Array:
    """Of the errors. Beyond the outermost that is kept, they grow as a normal distribution's do."""
    normal = np.array([NormalDist().inv_cdf(level) for level in levels])
    beyond = np.maximum(np.abs(normal) / NORMAL[-1], 1)
    return np.interp(levels, LEVELS, NORMAL + departures) * beyond
