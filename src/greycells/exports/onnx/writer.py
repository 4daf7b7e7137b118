"""Apply the rules to a whole graph, between inputs and outputs that are batch first."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from greycells.errors import InputError
from greycells.exports.exportable import Exportable
from greycells.exports.onnx.builder import Builder, Shape
from greycells.exports.onnx.rules import RULES, Bags, Raw, RuleContext
from greycells.exports.onnx.steps import Steps
from greycells.exports.scaling import OuterScaling
from greycells.networks.executor import Key
from greycells.networks.types import SEQUENCE, Axis, State, Type


class Writer:
    """The inputs are declared at once, and any other value is written when it is asked for.

    A `stateful` graph has no input with a default: its states are required, and it has no lengths.
    """

    def __init__(self, model: Exportable, stateful: bool) -> None:
        self.model, self.graph, self.stateful = model, model.executor.graph, stateful
        self.onnx, self.axes = Builder(), dict[Axis, Steps]()
        self.metadata: dict[str, Any] = {}
        parameters = model.executor.parameters
        self._weights = parameters.named(np.asarray(parameters.values, np.float32))
        self._finals: list[tuple[str, str, Shape]] = []
        self._state_names: Counter[str] = Counter()
        self._values = {value: self._input(value) for value in self.graph.inputs}

    def value(self, key: Key) -> str:
        self._write([wanted := self.graph.value(key)])
        name: str = self._values[wanted]
        return name

    def _write(self, wanted: Sequence[int]) -> None:
        for value in self.graph.needed(wanted, self._values):
            self._values[value] = self._applied(value)

    def output(self, name: str, key: Key) -> None:
        """Give a value as an output, with zeros in its padding.

        Whatever is written later reads that output, so the graph can be cut there.
        """
        onnx, found, value = self.onnx, self.graph.type_of(key), self.graph.value(key)
        dtype = self.model.raw_dtype if found.kind == "raw" else np.float32
        if not found.axis.is_time:
            self._values[value] = onnx.output(name, self.value(key), _shape(found), dtype)
            return
        rows, steps = self.value(key), self.axes[found.axis]
        rows = onnx.swap(steps.masked(rows, np.zeros((), dtype)))
        if steps.shown != steps.time:
            onnx.output(name, onnx("Slice", rows, [0], steps.shown, [1]), _shape(found), dtype)
            return
        self._values[value] = onnx.swap(onnx.output(name, rows, _shape(found), dtype))
        steps.zero_padded.add(self._values[value])

    def network_outputs(self) -> None:
        self._write(self.graph.outputs)  # in one pass, so the states have the order of a call's
        for place, value in enumerate(self.graph.outputs):
            self.output(f"outputs_{place}" if place else "outputs", value)

    def final_states(self) -> None:
        for final in self._finals:
            self.onnx.output(*final)

    def _input(self, value: int) -> Any:
        onnx, found = self.onnx, self.graph.types[value]
        name = "x" if len(self.graph.inputs) == 1 else str(self.graph.name_of(value))
        prefix = "" if value == self.graph.inputs[0] else f"{name}_"
        if found.kind == "bags":
            shape = [*_shape(found)[:-1], "features"]
            ids, scales = onnx.input(name, shape, np.int64), onnx.input(f"{prefix}scales", shape)
            self._declare_axis(found.axis, name)
            return Bags(onnx.swap(ids), onnx.swap(scales))
        if found.kind == "tokens":
            ids = onnx.input(name, _shape(found)[:-1], np.int64)
            steps = self._declare_axis(found.axis, name)
            ids = onnx("Transpose", ids)
            return (
                onnx("Where", onnx("Squeeze", steps.real, [2]), ids, 0) if steps.is_padded else ids
            )
        x = onnx.input(name, _shape(found))
        self._declare_axis(found.axis, name)
        x = onnx.swap(x) if found.axis.is_time else x
        if found.kind != "raw":
            return x
        outer = OuterScaling.of(self.graph, value)
        self.metadata[f"{prefix}scaling"] = outer._asdict()
        return Raw(x, outer)

    def _declare_axis(self, axis: Axis, x: str) -> Steps:
        """Its sizes come from its first input."""
        onnx = self.onnx
        batch, time = onnx("Shape", x, end=1), onnx("Shape", x, start=1, end=2)
        self.axes.setdefault(SEQUENCE, Steps(onnx, batch, onnx.constant([1])))
        if axis not in self.axes:
            lengths = None
            if not self.stateful and axis.name not in self.model.unpadded:
                name = "lengths" if len(self.axes) == 1 else f"{axis.name}_lengths"
                given = onnx.input(name, [f"rows_{name}"], np.int64, np.array([2**31 - 1]))
                lengths = onnx("Expand", onnx("Min", given, time), batch)
            self.axes[axis] = Steps(onnx, batch, time, lengths, self.model.carries(axis.name))
        return self.axes[axis]

    def _applied(self, value: int) -> Any:
        graph, vertex = self.graph, self.graph.vertices[value]
        if (rule := RULES.get(type(vertex.operation))) is None:
            raise InputError(
                f"This network cannot be exported: there is no ONNX rule for its "
                f"{type(vertex.operation).__name__} operation."
            )
        at = RuleContext(
            self.onnx,
            self._weights,
            self.model.executor.weights[value],
            graph.argument_types(value),
            graph.types[value],
            self.axes,
            self.model.raw_dtype,
            initial=[],
        )
        states = [(state, self._ports(state)) for state in graph.states_of(value)]
        at.initial = [self._initial(state, ports, at.steps) for state, ports in states]
        result = rule(at, vertex.operation, *(self._values[arg] for arg in vertex.args))
        for (state, ports), final in zip(states, at.final, strict=True):
            if at.steps.carried:
                shown = self._in_shape(final, state, state.matrices)
                self._finals.append((ports["output"], shown, _state_shape(state, "batch")))
                facts = {"shape": _state_shape(state, 1), "start": state.start}
                self.metadata.setdefault("states", []).append(ports | facts)
        return result

    def _ports(self, state: State) -> dict[str, str]:
        """ "block.h" comes in as "block.initial_h", and goes out as "block.final_h"."""
        layer, _, part = state.name.rpartition(".")
        layer = self.model.aliases.get(layer, layer)
        if earlier := self._state_names[key := f"{layer}.{part}"]:  # as of two equal strides
            layer = f"{layer}.{earlier}"
        self._state_names[key] += 1
        prefix = layer and f"{layer}."
        return {"input": f"{prefix}initial_{part}", "output": f"{prefix}final_{part}"}

    def _initial(self, state: State, ports: dict[str, str], steps: Steps) -> str:
        onnx, name = self.onnx, ports["input"]
        if steps.carried and self.stateful:
            given = onnx.input(name, _state_shape(state, "batch"))
            return self._in_shape(given, state, [state.width])
        start: Any = np.full(state.shape(1), state.start, np.float32)
        if steps.carried:
            start = onnx.input(name, _state_shape(state, f"rows_{name}"), default=start)
        start = self._in_shape(start, state, [state.width])
        return onnx("Expand", start, onnx.concat([steps.batch, [1]], 0))

    def _in_shape(self, value: Any, state: State, axes: Sequence[int]) -> Any:
        """A matrix state is flat inside the graph, and has its own axes at the ports."""
        return self.onnx("Reshape", value, [0, 0, *axes]) if state.matrices else value


def _state_shape(state: State, batch: int | str) -> Shape:
    return [state.depth, batch, *state.shape(1)[2:]]


def _shape(found: Type) -> Shape:
    return ["batch", *[found.axis.name.replace(" ", "_")] * found.axis.is_time, found.width]
