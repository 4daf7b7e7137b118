"""A regressor of steps as a stream, in the units of its training data."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.graph.operations import maximum, minimum
from greycells.layers.padding import as_numbers
from greycells.layers.route import Route
from greycells.layers.stream import Stream, checked_out, refuse_where
from greycells.tasks.regress.following import Follower
from greycells.tasks.regress.schema import RegressSchema
from greycells.tasks.supervised.scaling import MOST_DEVIATIONS


class SignalStream(Stream):
    """It takes any real numbers, NaN for a missing one, and answers in float64, as `predict` does.

    Centres are taken off and put back here, since float32 could not hold a signal far from zero.
    """

    def __init__(self, members: Sequence[Follower], schema: RegressSchema, **options: Any) -> None:
        inputs, targets = schema.numbers, schema.targets
        assert inputs
        super().__init__(_route(members, inputs.spread, targets.spread), **options)
        self._centres = np.array(inputs.centre), np.array(targets.centre)
        self._is_scalar: bool = schema.scalar

    def _renew(self) -> None:
        super()._renew()
        self._sample = np.empty(self.input_size, np.float32)
        self._result = np.empty(self.output_size, np.float32)

    def step(self, x: Any, out: Array | None = None) -> Array:
        if type(x) is np.ndarray and x.shape == self._sample.shape and x.dtype.kind == "f":
            result = self._output(out, self._result_shape((), False))
            np.subtract(x, self._centres[0], self._sample)
            if self._step(self._sample, self._result):
                np.add(self._result, self._centres[1], result.reshape(-1))
                return result
        return self._advance(x, out, timed=False)

    def process(self, block: Any, out: Array | None = None) -> Array:
        return self._advance(block, out, timed=True)

    def _advance(self, given: Any, out: Array | None, timed: bool) -> Array:
        x, shape = self._shaped(given, timed)
        out = self._output(out, shape)
        if x.size:
            centred = np.nan_to_num(np.clip(x - self._centres[0], -1e38, 1e38), copy=False)
            result = np.empty((*x.shape[:2], self.output_size), np.float32)
            self.pipeline.run(centred.astype(np.float32, order="C"), result)
            np.add(result, self._centres[1], out.reshape(result.shape))
        return out

    def _output(self, out: Array | None, shape: tuple[int, ...]) -> Array:
        return checked_out(out, shape, "f" if getattr(out, "dtype", None) == np.float32 else "d")

    def _result_shape(self, outer: tuple[int, ...], is_bare: bool) -> tuple[int, ...]:
        return outer if self._is_scalar else (*outer, self.output_size)

    def _checked_samples(self, given: Any) -> Array:
        x = as_numbers("The sample", given)
        refuse_where(np.isinf(x), x, "but must be finite. Give NaN for a missing value")
        return x


def _route(members: Sequence[Follower], spread: list[float], target_spread: list[float]) -> Route:
    """Every member's stack, and one dense layer that gives their mean in the targets' units."""
    route = Route(len(spread))
    standard = route.elementwise(
        lambda x, spread: minimum(maximum(x / spread, -MOST_DEVIATIONS), MOST_DEVIATIONS),
        [0],
        np.array(spread),
    )
    tops = [route.recurrent(member.stack, standard) for member in members]
    values = members[0].stack.parameters.values
    weights = [member.output.weight.of(values) for member in members]
    weights.append(np.sum([member.skip.weight.of(values) for member in members], axis=0))
    bias = sum(
        layer.bias.of(values) for member in members for layer in (member.output, member.skip)
    )
    share = np.array(target_spread) / len(members)
    route.dense(np.hstack(weights) * share[:, None], bias * share, sources=[*tops, standard])
    return route
