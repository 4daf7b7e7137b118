"""Convolution over time: gather each output's taps, and multiply."""

import math
import re
from typing import ClassVar

import numpy as np

from greycells.backends.arrays import copy, zeros
from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.graph.formula import formula
from greycells.graph.node import CellError, Node
from greycells.layers.parameters import Parameter, Parameters, uniform
from greycells.networks.history import (
    History,
    check_history,
    counting_state,
    counts_in,
    in_blocks,
    reshaped,
)
from greycells.networks.operations.base import Name, Operation, Start
from greycells.networks.operations.features import columns_of, side_by_side
from greycells.networks.operations.linear import Affine
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.networks.types import Axis, State, Type, require_steps
from greycells.storage.structs import Size, require


def strided(axis: Axis, stride: int) -> Axis:
    return Axis(f"{axis.name} with stride {stride}", axis.steps and -(-axis.steps // stride))


def stride_of(axis: Axis) -> int:
    """How many steps of the input one of its steps stands for."""
    return math.prod(map(int, re.findall(r" with stride (\d+)", axis.name)))


class Stride(Operation, frozen=True):
    """Every so many steps of an axis, from the first on. Its value is each one's step there.

    Its state is how many steps have passed since the latest.
    """

    recordable: ClassVar[bool] = False

    stride: Size

    def type(self, x: Type) -> Type:
        require_steps("A stride", x)
        return Type(self.stride, strided(x.axis, self.stride), "steps")

    def states(self, x: Type) -> list[State]:
        return [State(f"stride_{self.stride}.lag", 1, 1, self.stride - 1)]

    def forward(self, tape: Tape, weights: None, x: Tensor, lag: Tensor | None = None) -> Tensor:
        steps, stride = x.steps, self.stride
        if steps.resets is not None:
            raise CellError("A network with a stride takes no resets. Give each episode a row.")
        lengths = steps.sequences.lengths
        lags = np.full_like(lengths, stride - 1) if lag is None else counts_in(lag, stride - 1)
        sequences = Sequences.end_to_end((lengths + lags) // stride)
        padded = int((steps.padded + lags.max(initial=0)) // stride)
        own = Steps(sequences, -(-steps.earlier // stride), padded=padded)
        times = sequences.gathered(stride - 1 - lags, stride)
        return Tensor(times, own, state=[counting_state(tape, (lengths + lags) % stride)])


class Convolution(Operation, frozen=True):
    """Its arguments are x and, with a stride, the `Stride`. Its state is the latest steps of x.

    Zeros stand before the start; unless it is `causal`, half of them stand after the end.
    """

    name: Name
    size: Size
    kernel: Size
    stride: Size = 1
    dilation: Size = 1
    groups: Size = 1
    causal: bool = True
    bias: Start | None = 0.0

    @property
    def reach(self) -> int:
        """From the first tap to the last."""
        return (self.kernel - 1) * self.dilation

    @property
    def history(self) -> int:
        """The steps from which the latest output can be computed again, between two strides."""
        return self.reach + self.stride

    def is_depthwise(self, width: int) -> bool:
        return 1 < self.groups == self.size == width

    def type(self, x: Type, *stride: Type) -> Type:
        require_steps("p.conv", x)
        if x.width % self.groups or self.size % self.groups:
            raise CellError(
                f"groups={self.groups} must divide both the input's width, {x.width}, and "
                f"size={self.size}."
            )
        check_history(self.history, x.width)
        wanted = [Stride(self.stride).type(x)] * (self.stride > 1)
        require(list(stride) == wanted, "A convolution's steps do not follow from its stride.")
        return Type(self.size, (stride or [x])[0].axis)

    def declare(self, parameters: Parameters, x: Type, *stride: Type) -> list[Affine]:
        """A map for each group. The taps lie step by step; users see them as PyTorch has them."""
        inputs = x.width // self.groups
        bound = (inputs * self.kernel) ** -0.5
        pieces = {f"{self.name}.weight": uniform(-bound, bound)}
        if self.is_depthwise(x.width):
            layout = (self.kernel, 1, self.size), (2, 1, 0)
            weight = parameters.vector(pieces, self.kernel * self.size, layout=layout)
        else:
            layout = (self.size, self.kernel, inputs), (0, 2, 1)
            weight = parameters.matrix(pieces, self.size, self.kernel * inputs, layout=layout)
        bias = None
        if self.bias is not None:
            bias = parameters.vector(
                {f"{self.name}.bias": uniform(self.bias, self.bias)}, self.size
            )
        if self.is_depthwise(x.width):
            return [Affine(parameters, weight, bias)]
        return [
            Affine(
                parameters, _share(weight, i, self.groups), bias and _share(bias, i, self.groups)
            )
            for i in range(self.groups)
        ]

    def states(self, x: Type, *stride: Type) -> list[State]:
        return [State(f"{self.name}.past", self.history, x.width)] if self.causal else []

    def looks_ahead(self, *args: Type) -> str | None:
        return None if self.causal else f"the convolution {self.name!r} has causal=False"

    def forward(self, tape: Tape, groups: list[Affine], x: Tensor, *rest: Tensor) -> Tensor:
        stride, past = rest[: self.stride > 1], rest[self.stride > 1 :]
        steps = stride[0].steps if stride else x.steps
        times = stride[0].value if stride else steps.sequences.steps_in
        before = self.reach if self.causal else self.reach // 2
        history = History(tape, x, past[0] if past else None)
        offsets = np.arange(self.kernel) * self.dilation - before
        owners, width = steps.sequences.owners, x.value.shape[1]

        def convolved(rows: slice) -> Tensor:
            places = history.places(owners[rows], times[rows], offsets)
            if self.is_depthwise(width):
                return _depthwise(tape, groups[0], history.take(places.T), len(places), steps)
            inputs, results = width // self.groups, []
            for index, affine in enumerate(groups):
                own = columns_of(tape, history.rows, index * inputs, (index + 1) * inputs)
                taps = tape.take(own, places.ravel(), steps)
                taps = reshaped(tape, taps, steps, len(places), width=self.kernel * inputs)
                results.append(affine(tape, taps))
            return side_by_side(tape, results)

        result = in_blocks(tape, steps, self.kernel * width, convolved)
        if self.causal and tape.keeps_state:
            result.state = [history.latest(self.history)]
        return result


def _share(whole: Parameter, index: int, count: int) -> Parameter:
    """One group's rows of a weight, or its stretch of a bias."""
    rows, columns = whole.shape
    shape = (1, columns // count) if whole.is_vector else (rows // count, columns)
    return Parameter(whole.start + index * shape[0] * shape[1], shape, {}, whole.is_vector)


@formula
def _multiply_add(total: Node, a: Node, b: Node) -> Node:
    return total + a * b


@formula
def _depthwise_gradients(
    d_tap: Node, d_weight: Node, gradient: Node, tap: Node, weight: Node
) -> tuple[Node, Node]:
    return gradient * weight, gradient * tap


def _depthwise(tape: Tape, affine: Affine, taps: Tensor, rows: int, steps: Steps) -> Tensor:
    """Each feature by itself. `taps` holds every output's first tap, then every second, and on."""
    backend, (weight, bias) = tape.backend, affine.arrays
    shape = rows, (width := taps.value.shape[1])
    weights = [np.broadcast_to(row, shape) for row in weight.reshape(-1, width)]
    blocks = [slice(k * rows, (k + 1) * rows) for k in range(len(weights))]
    total = zeros(backend, *shape)
    if bias is not None:
        backend.apply(copy, total, np.broadcast_to(bias, shape))
    for block, row in zip(blocks, weights, strict=True):
        backend.apply(_multiply_add, total, taps.value[block], row)

    def backward(gradient: Array) -> None:
        d_taps, terms = backend.empty(*taps.value.shape), backend.empty(*shape)
        for k, (block, row) in enumerate(zip(blocks, weights, strict=True)):
            backend.apply(
                _depthwise_gradients, d_taps[block], terms, gradient, taps.value[block], row
            )
            if tape.gradients is not None:
                d_weight = affine.weight.of(tape.gradients).reshape(-1, width)
                backend.add_rows(d_weight[k : k + 1], terms)
        if affine.bias and tape.gradients is not None:
            backend.add_rows(affine.bias.of(tape.gradients), gradient)
        tape.send(taps, d_taps)

    return tape.record(total, steps, backward)
