"""A graph's inputs, with what the user says of them: constants, shapes and states."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from greycells.backends.protocol import Array
from greycells.checks import whole_number
from greycells.errors import InputError, spelled
from greycells.interop.from_onnx.file import OnnxFile, declared_shape
from greycells.interop.from_onnx.movement import MOVES
from greycells.interop.from_onnx.recurrent import OPERATORS
from greycells.interop.limits import Budget, check_count

MAX_INPUTS_AND_OUTPUTS = 1_024


@dataclass(frozen=True)
class GraphOptions:
    """As `import_model` has them."""

    state: Mapping[str, str] | None = None
    fix: Mapping[str, Any] | None = None
    shape: Mapping[str, Sequence[int]] | None = None

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if not isinstance(given, Mapping | None):
                raise InputError(f"{name} must be a dict by the inputs' names, not {given!r:.60}.")


class Signature:
    """A graph's inputs and outputs, by their names.

    shapes:       of the inputs that are not `fixed`, with 0 for a free axis
    shapeless:    those of them whose number of axes is not known
    tokens:       those that an embedding reads
    state_inputs: those that are only a recurrent node's initial state or lengths
    """

    def __init__(self, file: OnnxFile, options: GraphOptions) -> None:
        self.file, self.state, graph = file, options.state, file.model.graph
        self._declared = {given.name: given for given in graph.input}
        self.outputs = [output.name for output in graph.output]
        check_count(
            "inputs and outputs", len(file.inputs) + len(self.outputs), MAX_INPUTS_AND_OUTPUTS
        )
        fix, shape, state = options.fix or {}, options.shape or {}, options.state or {}
        free = [given.name for given in file.inputs if given.name not in fix]
        _check_names("fix", fix, "input", self._declared)
        _check_names("shape", shape, "input", self._declared)
        _check_names("state", state, "input", free)
        _check_names("state", state.values(), "output", self.outputs)
        self.fixed = {name: self._constant(name, value) for name, value in fix.items()}
        self.shapes = {name: self._shape(name, shape.get(name)) for name in free}
        self.shapeless = [name for name in free if name not in shape and not self._has_shape(name)]
        nodes = file.every_node
        gathers = [node for node in nodes if node.op_type == "Gather"]
        self.tokens = self._feeding(name for node in gathers for name in node.input[1:])
        self.tokens &= {name for name in free if self.dtype(name).kind in "iu"}
        recurrent = [node for node in nodes if node.op_type in OPERATORS]
        self.state_inputs = self._feeding(name for node in recurrent for name in node.input[4:7])
        self.state_inputs -= self._feeding(name for node in recurrent for name in node.input[:1])

    def dtype(self, name: str) -> np.dtype[Any]:
        element = self._declared[name].type.tensor_type.elem_type
        if not element:
            raise InputError(f"Its input {name!r} is not a tensor.")
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))

    def _has_shape(self, name: str) -> bool:
        return bool(self._declared[name].type.tensor_type.HasField("shape"))

    def _feeding(self, names: Iterable[str]) -> set[str]:
        """The inputs that reach these values by only being moved."""
        wanted = set(names)
        for node in reversed(self.file.every_node):
            if node.op_type in MOVES and wanted.intersection(node.output):
                wanted.update(node.input if node.op_type == "Concat" else node.input[:1])
        return wanted & self.shapes.keys()

    def _shape(self, name: str, given: Sequence[int] | None) -> list[int]:
        declared = declared_shape(self._declared[name])
        if given is None:
            return declared
        sizes = [whole_number(f"Each size of {name!r}", size) for size in np.ravel(given).tolist()]
        if self._has_shape(name) and not _fits(declared, sizes):
            raise InputError(
                f"Its input {name!r} is {shape_text(declared)}, which {spelled('shape')} cannot "
                f"change to {shape_text(sizes)}."
            )
        return sizes

    def _constant(self, name: str, value: Any) -> Array:
        """One number fills the input; several are its elements in order."""
        dtype, given = self.dtype(name), np.asarray(value)
        if given.dtype.kind not in "biuf" or (
            dtype.kind != "f" and (given.astype(dtype) != given).any()
        ):
            raise InputError(
                f"Its input {name!r} is {dtype}, and cannot be fixed at {value!r:.40}."
            )
        declared = declared_shape(self._declared[name]) if self._has_shape(name) else given.shape
        if _fits(declared, given.shape):
            return given.astype(dtype)
        shape = [size or 1 for size in declared]
        if given.size not in (1, Budget(self.file.size).check(f"The input {name!r}", shape)):
            raise InputError(
                f"Its input {name!r} is {shape_text(declared)}, but is fixed at {given.shape}."
            )
        return np.resize(given, shape).astype(dtype)


def _fits(declared: Sequence[int], shape: Sequence[int]) -> bool:
    pairs = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(wanted in (0, size) for wanted, size in pairs)


def shape_text(shape: Sequence[int]) -> str:
    return f"({', '.join(str(size or '?') for size in shape)})"


def _check_names(option: str, names: Iterable[str], kind: str, known: Iterable[str]) -> None:
    if unknown := [name for name in names if name not in known]:
        raise InputError(
            f"It has no {kind} {unknown[0]!r} for {spelled(option)}. "
            f"Its {kind}s are {', '.join(map(repr, known))}."
        )
