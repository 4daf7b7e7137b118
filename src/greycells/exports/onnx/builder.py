"""An ONNX graph under construction. A value is its name."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from greycells.backends.protocol import Array
from greycells.errors import InputError

Shape = Sequence[int | str]  # a named axis is free
END = 2**63 - 1  # of a slice that runs to the end


class Builder:
    """Equal nodes are written once, and those that no output reads are left out.

    The body of a loop has an `outer` graph, whose names it must not use again.
    """

    def __init__(self, outer: Builder | None = None) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._numbers: count[int] = outer._numbers if outer else count()
        self._constants: dict[str, Array] = {}
        self._written: dict[object, list[str]] = {}
        self._swapped: dict[str, str] = {}

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, results: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        sources = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        name = self.new_name(operator)
        key = name if "body" in attributes else (operator, *sources, repr(attributes))
        if key not in self._written:
            self._written[key] = outputs = [f"{name}:{place}" for place in range(results)]
            self._nodes.append(helper.make_node(operator, sources, outputs, name, **attributes))
        return self._written[key]

    def new_name(self, stem: str) -> str:
        """No weight or input can have it."""
        return f"{stem}:{next(self._numbers)}"

    def constant(self, value: Any, name: str | None = None) -> str:
        """Python's floats become float32; an array keeps its dtype."""
        array = np.asarray(value)
        if array.dtype.kind == "f" and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        if name is None:
            key = array.dtype, array.shape, array.tobytes()
            (name,) = self._written.setdefault(key, [self.new_name("constant")])
        self._constants[name] = array
        return name

    def input(
        self, name: str, shape: Shape, dtype: Any = np.float32, default: Array | None = None
    ) -> str:
        self._inputs.append(self._port(name, shape, dtype))
        return name if default is None else self.constant(default.astype(dtype), name)

    def output(self, name: str, value: str, shape: Shape, dtype: Any = np.float32) -> str:
        self._outputs.append(self._port(name, shape, dtype))
        self._nodes.append(helper.make_node("Identity", [value], [name], self.new_name("Identity")))
        return name

    def _port(self, name: str, shape: Shape, dtype: Any) -> onnx.ValueInfoProto:
        if any(port.name == name for port in (*self._inputs, *self._outputs)):
            raise InputError(
                f"An export needs the name {name!r} for itself. Rename that input of the network."
            )
        return helper.make_tensor_value_info(name, _element_type(dtype), list(shape))

    def finished(self) -> onnx.GraphProto:
        needed, nodes = {port.name for port in (*self._inputs, *self._outputs)}, []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        constants = [
            numpy_helper.from_array(array, name)
            for name, array in self._constants.items()
            if name in needed
        ]
        outputs = sorted(self._outputs, key=lambda port: not port.name.startswith("outputs"))
        return helper.make_graph(nodes[::-1], "greycells", self._inputs, outputs, constants)

    def swap(self, sequence: str) -> str:
        """Between batch first and time first."""
        if sequence not in self._swapped:
            swapped = self("Transpose", sequence, perm=[1, 0, 2])
            self._swapped |= {sequence: swapped, swapped: sequence}
        return self._swapped[sequence]

    def part(self, value: str, axis: int, start: int, end: int = END) -> str:
        return self("Slice", value, [start], [end], [axis])

    def concat(self, values: Sequence[Any], axis: int) -> str:
        return values[0] if len(values) == 1 else self("Concat", *values, axis=axis)

    def cast(self, value: str, dtype: Any) -> str:
        return self("Cast", value, to=_element_type(dtype))


def _element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
