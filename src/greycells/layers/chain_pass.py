"""One pass of a batch through a chain's links, on a tape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.layers.activations import Activation
from greycells.layers.direction import Input
from greycells.layers.links import (
    AddInput,
    Affine,
    FinalOutput,
    Flip,
    LastStep,
    Link,
    Recurrence,
    Softmax,
)
from greycells.layers.stack import Stack
from greycells.layers.tape import Flow, Tape


@dataclass(frozen=True)
class Stage:
    """A link, and the `Embedding`, `Stack` or `Dense` that does its work, if it needs one."""

    link: Link
    layer: Any = None


class ChainPass:
    """Runs as it is made. Every state is a flow, so that gradients can enter and leave there."""

    def __init__(
        self,
        tape: Tape,
        stages: Sequence[Stage],
        x: Flow,
        sequences: Sequences,
        initial: Sequence[Array],
        trace: bool = False,
    ) -> None:
        self.tape, self.x, self.sequences, self.trace = tape, x, sequences, trace
        self.initial = [Flow(part) for part in initial]
        self.final: list[Flow] = []
        self.traces: dict[str, Array] = {}
        self.outputs = x
        for stage in stages:
            self.outputs = self._through(stage, self.outputs)

    def _through(self, stage: Stage, flow: Flow) -> Flow:
        tape, sequences = self.tape, self.sequences
        match stage.link:
            case Recurrence(direction=direction):
                order = sequences.reversed if direction == "reverse" else sequences
                return self._recurrence(stage.layer, flow, order)
            case Affine():
                return stage.layer(tape, flow)
            case Activation():
                return self._activation(stage.layer, flow)
            case Softmax(log=log):
                return self._softmax(flow, log)
            case Flip():
                sources = sequences.gathered(sequences.reversed.starts, -1)
                return tape.take(flow, sources.astype(np.int32))
            case LastStep():
                return self._last_step(flow)
            case FinalOutput():
                return self._final_output(stage.layer)
            case AddInput():
                return tape.sum(flow, self._first_features(flow.value.shape[1]))
        return flow  # the tokens have been looked up already

    def _recurrence(self, stack: Stack, x: Flow, order: Sequences) -> Flow:
        tape, initial = self.tape, self.initial[len(self.final) :][: len(stack.state_widths)]
        state = [flow.value for flow in initial]
        result = stack(Input(x.value), order, state, saving=tape.learns, trace=self.trace)
        outputs, final = Flow(result.outputs), [Flow(part) for part in result.final]

        def backward() -> None:
            d_outputs, *d_final = map(self.gradient_of, [outputs, *final])
            d_x, d_initial = result.backward(d_outputs, d_final, tape.gradients)
            for flow, gradient in zip([x, *initial], [d_x, *d_initial], strict=True):
                tape.send(flow, gradient)

        tape.on_the_way_back(backward)
        self.final += final
        self.traces |= result.traces
        return outputs

    def _activation(self, stack: Stack, x: Flow) -> Flow:
        """An activation is a cell that forgets, so any order of the rows will do."""
        tape, rows = self.tape, len(x.value)
        order = self.sequences if rows == self.sequences.positions else Sequences.equal(rows, 1)
        result = stack(Input(x.value), order, saving=tape.learns)
        return tape.result(
            result.outputs, lambda d: tape.send(x, result.backward(d, None, tape.gradients)[0])
        )

    def _softmax(self, x: Flow, log: bool) -> Flow:
        shifted = x.value - x.value.max(axis=1, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
        shares = np.exp(logs)

        def backward(gradient: Array) -> None:
            d_logs = gradient if log else gradient * shares
            self.tape.send(x, d_logs - shares * d_logs.sum(axis=1, keepdims=True))

        return self.tape.result(logs if log else shares, backward)

    def _last_step(self, x: Flow) -> Flow:
        """Zeros for an empty sequence."""
        filled = self.sequences.lengths > 0
        ends = self.sequences.reversed.starts

        def backward(gradient: Array) -> None:
            self.gradient_of(x)[ends[filled]] += gradient[filled]

        rows = np.where(filled, ends, -1).astype(np.int32)
        return self.tape.result(self.tape.backend.take_rows(x.value, rows), backward)

    def _final_output(self, stack: Stack) -> Flow:
        state, directions = self.final[-len(stack.state_widths)], len(stack.layers[-1])

        def backward(gradient: Array) -> None:
            self.gradient_of(state)[-directions:] += np.hsplit(gradient, directions)

        return self.tape.result(np.hstack(list(state.value[-directions:])), backward)

    def _first_features(self, count: int) -> Flow:
        def backward(gradient: Array) -> None:
            self.gradient_of(self.x)[:, :count] += gradient

        return self.tape.result(self.x.value[:, :count], backward)

    def gradient_of(self, flow: Flow) -> Array:
        """What has reached the flow so far, to read or to add to."""
        if flow.gradient is None:
            flow.gradient = zeros(self.tape.backend, *flow.value.shape)
        return flow.gradient
