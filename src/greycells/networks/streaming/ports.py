"""Streams whose samples or results are not one float32 array: raw values, and tuples."""

from itertools import accumulate
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.layers.padding import as_numbers
from greycells.networks.executor import Executor
from greycells.networks.streaming.lowering import Lowered, Port, lowered
from greycells.networks.streaming.stream import Stream, checked_ids, checked_out, refuse_where


def open_stream(executor: Executor, **options: Any) -> Stream:
    """The kind of stream that the network's inputs and outputs call for."""
    network = lowered(executor)
    ports = network.inputs + network.outputs
    is_raw = any(port.centre is not None for port in ports)
    if is_raw and (len(ports) > 2 or ports[0].table is not None):
        raise InputError("This network cannot stream: it scales one of several inputs or outputs.")
    return (RawStream if is_raw else TupleStream if len(ports) > 2 else Stream)(network, **options)


class RawStream(Stream):
    """It takes any real numbers, NaN for a missing one, and answers in float64, as `predict` does.

    Centres are taken off and put back here, since float32 could not hold a signal far from zero.
    A `scalar` result has no axis for its one output.
    """

    def __init__(self, network: Lowered, scalar: bool = False, **options: Any) -> None:
        super().__init__(network, **options)
        ports = network.inputs[0], network.outputs[0]
        self._centres = [np.zeros(p.width) if p.centre is None else p.centre for p in ports]
        self._is_scalar = scalar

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


class TupleStream(Stream):
    """Several inputs are given as a tuple, and several outputs come as one.

    They may also lie side by side in one array, as they do in `out`.
    """

    def __init__(self, network: Lowered, **options: Any) -> None:
        super().__init__(network, **options)
        self._inputs = [
            p._replace(table=None if p.table is None else p.table.copy()) for p in network.inputs
        ]
        self._ends = list(accumulate(port.width for port in network.outputs))[:-1]

    def step(self, x: Any, out: Array | None = None) -> Any:
        return self._split(super().step(self._joined(x, False), out))

    def process(self, block: Any, out: Array | None = None) -> Any:
        return self._split(super().process(self._joined(block, True), out))

    def _joined(self, given: Any, timed: bool) -> Any:
        inputs, axes = self._inputs, (self.batch is not None) + timed
        has_tokens = any(port.table is not None for port in inputs)
        if len(inputs) == 1 or not (has_tokens or isinstance(given, tuple | list)):
            return given
        if not isinstance(given, tuple | list) or len(given) != len(inputs):
            raise InputError(f"This stream has {len(inputs)} inputs. Give a tuple of them.")
        parts = [self._features(port, x, axes) for port, x in zip(inputs, given, strict=True)]
        shapes = [part.shape for part in parts]
        if shapes != [(*shapes[0][:axes], port.width) for port in inputs]:
            raise InputError(
                f"The inputs must be {[port.width for port in inputs]} wide, and otherwise alike, "
                f"but come to the shapes {shapes}."
            )
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def _features(self, port: Port, given: Any, axes: int) -> Array:
        if port.table is not None:
            return port.table[checked_ids(given, len(port.table))]
        x = self._checked_samples(given)
        return x[..., None] if x.ndim == axes else x

    def _split(self, result: Array) -> Any:
        return tuple(np.split(result, self._ends, axis=-1)) if self._ends else result
