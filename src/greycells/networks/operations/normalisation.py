"""Normalise each row's features: layer norm, RMS norm and softmax."""

from typing import Literal

import numpy as np

from greycells.backends.arrays import copied, multiply
from greycells.backends.protocol import Array, Backend
from greycells.backends.sequences import Sequences
from greycells.graph.cell import INPUT, Cell, State
from greycells.graph.formula import formula
from greycells.graph.node import Node
from greycells.graph.operations import exp, layer_norm, rms_norm
from greycells.layers.direction import Input
from greycells.layers.parameters import Parameters
from greycells.layers.stack import Stack
from greycells.networks.operations.base import Operation
from greycells.networks.operations.pooling import weightless
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import Type, require_kind

_NORMS = {
    "layer_norm": Cell("layer_norm", (State("y", 0.0, layer_norm(INPUT)),), ()),
    "rms_norm": Cell("rms_norm", (State("y", 0.0, rms_norm(INPUT)),), ()),
}


class Norm(Operation, frozen=True):
    """It runs as a cell that ignores its state, so any row can be a sequence of one step."""

    kind: Literal["layer_norm", "rms_norm"]

    @property
    def cell(self) -> Cell:
        return _NORMS[self.kind]

    def type(self, x: Type) -> Type:
        require_kind(self.kind, "numbers", x)
        return x

    def declare(self, parameters: Parameters, x: Type) -> Stack:
        return weightless(parameters.backend, self.cell, x.width)

    def forward(self, tape: Tape, stack: Stack, x: Tensor) -> Tensor:
        sequences = x.steps.sequences
        if sequences.batch < tape.backend.threads:  # which share out sequences
            sequences = Sequences.equal(sequences.positions, 1)
        done = stack(Input(x.value), sequences, saving=tape.records)
        return tape.record(
            done.outputs, x.steps, lambda d: tape.send(x, done.backward(d, None, None)[0])
        )


class Softmax(Operation, frozen=True):
    log: bool = False

    def type(self, x: Type) -> Type:
        require_kind("softmax", "numbers", x)
        return x

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        return softmax(tape, x, self.log)


@formula
def _exponential(probabilities: Node, logarithms: Node) -> Node:
    return exp(logarithms)


def softmax(tape: Tape, x: Tensor, log: bool = False) -> Tensor:
    backend = tape.backend
    result = copied(backend, x.value)
    backend.softmax(result, log)

    def backward(gradient: Array) -> None:
        d_logarithms, probabilities = copied(backend, gradient), result
        if log:
            backend.apply(_exponential, probabilities := backend.empty(*result.shape), result)
        else:
            backend.apply(multiply, d_logarithms, result)
        _subtract_scaled_sum(backend, d_logarithms, probabilities)
        tape.send(x, d_logarithms)

    return tape.record(result, x.steps, backward)


def _subtract_scaled_sum(backend: Backend, values: Array, probabilities: Array) -> None:
    """values -= probabilities * values.sum(axis=1, keepdims=True)"""
    rows = np.arange(len(values), dtype=np.int32)
    sums = backend.dot_rows(values, rows, backend.full(-1.0, 1, values.shape[1]), 0 * rows)
    backend.add_scaled_rows(values, rows, probabilities, rows, sums)
