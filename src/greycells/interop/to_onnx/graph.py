"""An ONNX graph under construction. A value is its name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from greycells.backends.protocol import Array

Shape = Sequence[int | str]  # a named axis is free


class Graph:
    """The body of a loop has an `outer` graph, whose names it must not use again."""

    def __init__(self, outer: Graph | None = None) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._numbers: count[int] = outer._numbers if outer else count()
        self._constants: dict[str, onnx.TensorProto] = {}

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node. An input that is not a name becomes a constant."""
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, results: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        name = self.new_name(operator)
        sources = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        outputs = [f"{name}:{place}" for place in range(results)]
        self._nodes.append(helper.make_node(operator, sources, outputs, name, **attributes))
        return outputs

    def new_name(self, stem: str) -> str:
        return f"{stem}_{next(self._numbers)}"

    def constant(self, value: Any, name: str | None = None) -> str:
        """Python's floats become float32; an array keeps its dtype."""
        array = np.asarray(value)
        if array.dtype.kind == "f" and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        name = name or self.new_name("constant")
        self._constants[name] = numpy_helper.from_array(array, name)
        return name

    def input(
        self, name: str, shape: Shape, dtype: Any = np.float32, default: Array | None = None
    ) -> str:
        self._inputs.append(_described(name, shape, dtype))
        return name if default is None else self.constant(default.astype(dtype), name)

    def output(self, name: str, value: str, shape: Shape, dtype: Any = np.float32) -> str:
        self._nodes.append(helper.make_node("Identity", [value], [name], self.new_name("Identity")))
        self._outputs.append(_described(name, shape, dtype))
        return name

    def finished(self) -> onnx.GraphProto:
        constants = list(self._constants.values())
        outputs = sorted(self._outputs, key=lambda output: output.name != "outputs")
        return helper.make_graph(self._nodes, "greycells", self._inputs, outputs, constants)

    def swap(self, sequence: str) -> str:
        """Between batch first and time first."""
        return self("Transpose", sequence, perm=[1, 0, 2])

    def part(self, value: str, axis: int, start: int, end: int) -> str:
        return self("Slice", value, [start], [end], [axis])

    def dense(self, x: str, name: str, weights: Mapping[str, Array]) -> str:
        """The weight is stored as a state dict has it; runtimes transpose it once."""
        weight, bias = f"{name}.weight", f"{name}.bias"
        product = self("MatMul", x, self("Transpose", self.constant(weights[weight], weight)))
        return (
            self("Add", product, self.constant(weights[bias], bias)) if bias in weights else product
        )

    def lookup(self, tokens: str, name: str, weights: Mapping[str, Array]) -> str:
        return self("Gather", self.constant(weights[f"{name}.weight"], f"{name}.weight"), tokens)


def _described(name: str, shape: Shape, dtype: Any) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, list(shape))


Export = tuple[Graph, dict[str, Any]]  # and the facts for its metadata
