"""An ONNX file's graph and tensors, read within limits."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from onnx import helper, numpy_helper

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.interop.limits import MAX_ITEMS, Budget, check_count

_DATA_ENDINGS = ("data", ".bin", ".weight", ".weights")
OLDEST_OPSET = 7  # before it, arithmetic had other rules for broadcasting
STANDARD_DOMAINS = "", "ai.onnx"


class OnnxFile:
    """`stored` names its constant tensors, and `optional` the inputs that have a default."""

    def __init__(self, path: Path) -> None:
        self.model, self._folder = onnx.load_model_from_string(path.read_bytes()), path.parent
        graph = self.model.graph
        versions = [o.version for o in self.model.opset_import if o.domain in STANDARD_DOMAINS]
        if not (versions and graph.node):
            raise ValueError("it has no graph")
        if (opset := versions[0]) < OLDEST_OPSET:
            raise InputError(f"Its opset is {opset}. Export it with {OLDEST_OPSET} or later.")
        check_count("nodes", len(graph.node))
        check_count("tensors", len(graph.initializer) + len(graph.input) + len(graph.output))
        self.opset, self.nodes = opset, list(graph.node)
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = [given for given in graph.input if given.name not in self.initializers]
        self.every_node = list(islice(_nested(graph), MAX_ITEMS + 1))  # of branches and loops too
        check_count("nodes", len(self.every_node))
        bodies = subgraphs(self.every_node)
        self.stored = {tensor.name for part in (graph, *bodies) for tensor in part.initializer}
        constants = (node for node in self.every_node if node.op_type == "Constant")
        self.stored |= {name for node in constants for name in node.output[:1]}
        self.optional = {given.name for given in graph.input} & self.initializers.keys()
        self.declared = {value.name: value for value in (*graph.value_info, *graph.input)}
        beside = {self._data_file(t) for t in graph.initializer if t.data_location == t.EXTERNAL}
        self.size = sum(file.stat().st_size for file in (path, *beside))

    def shape_of(self, name: str) -> list[int] | None:
        return declared_shape(self.declared[name]) if name in self.declared else None

    def array(self, tensor: onnx.TensorProto, budget: Budget) -> Array:
        budget.spend(f"The tensor {tensor.name!r}", tensor.dims)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if tensor.data_location == tensor.EXTERNAL:
            offset = int(next((e.value for e in tensor.external_data if e.key == "offset"), 0))
            flat = np.fromfile(
                self._data_file(tensor), dtype, math.prod(tensor.dims), offset=offset
            )
            array = flat.reshape(tuple(tensor.dims))
        else:
            array = numpy_helper.to_array(tensor)
        return array.astype(np.float32) if tensor.data_type == tensor.BFLOAT16 else array

    def _data_file(self, tensor: onnx.TensorProto) -> Path:
        """PyTorch keeps weights in a second file. No other file may be passed off as weights."""
        name = next(entry.value for entry in tensor.external_data if entry.key == "location")
        file = self._folder / name
        if file.name != name or not name.endswith(_DATA_ENDINGS) or file.is_symlink():
            raise InputError(
                f"The tensor {tensor.name!r} is in the external file {name!r}. Only a plain file "
                f"beside the model is read, whose name ends with {' or '.join(_DATA_ENDINGS)}."
            )
        if not file.is_file():
            raise InputError(f"Its weights are in {name!r}, which is missing. Put that beside it.")
        return file


def subgraphs(nodes: Iterable[onnx.NodeProto]) -> list[onnx.GraphProto]:
    """The branches and loop bodies of these nodes."""
    return [attribute.g for node in nodes for attribute in node.attribute if attribute.g.node]


def _nested(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nested(attribute.g)


def declared_shape(given: onnx.ValueInfoProto) -> list[int]:
    """With 0 for a free axis. An input that declares no shape is taken to have three."""
    if not given.type.tensor_type.HasField("shape"):
        return [0, 0, 0]
    return [max(axis.dim_value, 0) for axis in given.type.tensor_type.shape.dim]


def title_of(node: onnx.NodeProto) -> str:
    return f"the {node.op_type} node {node.name or next(iter(node.output), '')!r}"


class Attributes:
    """A node's attributes. Use it in a `with`, at whose end one that nothing took is refused."""

    def __init__(self, node: onnx.NodeProto) -> None:
        if node.domain not in STANDARD_DOMAINS:
            raise InputError(f"Its domain is {node.domain!r}, and not ONNX's own.")
        self._left = {a.name: helper.get_attribute_value(a) for a in node.attribute}

    def __call__(self, name: str, default: Any = None) -> Any:
        value = self._left.pop(name, default)
        return value.decode() if isinstance(value, bytes) else value

    def one_of(self, name: str, *allowed: Any) -> Any:
        """The attribute, which is the first of those allowed if it is left out."""
        if (value := self(name, allowed[0])) not in allowed:
            raise InputError(f"{name}={value!r:.60} is not supported.")
        return value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._left and not failure:
            raise InputError(f"The attribute {next(iter(self._left))!r} is not supported.")
