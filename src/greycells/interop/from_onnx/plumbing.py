"""The operators that only move values about or work out shapes, in NumPy."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.exports.limits import Budget
from greycells.interop.draft import at
from greycells.interop.from_onnx.file import Attributes, OnnxFile, called, declared_shape

# What comes out of these is only values that went in at their first input (for Concat, at any).
MOVES = {"Identity", "Dropout", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze"}
MOVES |= {"Slice", "Split", "Gather", "Concat", "Expand", "Tile"}
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: (a / b).astype(a.dtype),
    "Neg": np.negative,
    "Equal": np.equal,
    "Where": np.where,
}
FOLDS = {*MOVES, *ARITHMETIC, "Constant", "ConstantOfShape", "Shape", "Cast"}


def slices(attribute: Attributes, *operands: Array | None) -> list[tuple[int, slice]]:
    """Each axis that a Slice cuts, and how. Before opset 10, its operands are attributes."""
    names = ("starts", "ends", "axes", "steps")
    given = {name: a.tolist() for name, a in zip(names, operands, strict=False) if a is not None}
    starts, ends, axes, steps = (given[n] if n in given else attribute(n) for n in names)
    parts = map(slice, starts, ends, steps or [1] * len(starts))
    return list(zip(axes or range(len(starts)), parts, strict=True))


class Constants:
    """The values in a graph that depend on none of its inputs."""

    def __init__(self, file: OnnxFile) -> None:
        self.file, self.budget = file, Budget(file.size)
        self.known: dict[str, Array | None] = {"": None}
        self._makers = {name: node for node in file.nodes for name in node.output if name}

    def find(self, name: str) -> Array | None:
        """None for what is not a constant."""
        pending, opened = [name], set()
        while pending:
            wanted = pending.pop()
            if wanted in self.known:
                continue
            node = self._makers.get(wanted)
            if wanted in self.file.initializers:
                self.known[wanted] = self.file.array(self.file.initializers[wanted], self.budget)
            elif node is None or node.op_type not in FOLDS:
                self.known[wanted] = None
            elif wanted not in opened:
                opened.add(wanted)
                pending += [wanted, *node.input]
            elif any(source and self.known.get(source) is None for source in node.input):
                self.known |= dict.fromkeys(node.output)
            else:
                with at(called(node)):
                    results = self.run(node, [self.known[source] for source in node.input])
                self.known |= zip(node.output, results, strict=False)
                self.known.setdefault(wanted, None)
        return self.known[name]

    def find_repeated(self, name: str) -> Array | None:
        """The constant that a value is made of, though its shape may follow the batch."""
        for _ in self.file.nodes:
            node = self._makers.get(name)
            if node is not None and node.op_type == "ConstantOfShape":
                return self.run(node, [np.array([1])])[0]
            if node is None or node.op_type not in MOVES - {"Concat"}:
                break
            name = node.input[0]
        return self.find(name)

    def shape_of(self, name: str) -> Sequence[int] | None:
        """Of a constant, or as the graph declares it, with 0 for a free axis."""
        value, declared = self.find(name), self.file.declared.get(name)
        return value.shape if value is not None else declared and declared_shape(declared)

    def run(self, node: onnx.NodeProto, inputs: list[Any]) -> list[Array]:
        with Attributes(node) as attribute:
            results = self._run(node, attribute, *(inputs or [None]))
        results = results if isinstance(results, list) else [results]
        self.budget.spend("Its result", [sum(np.size(result) for result in results)])
        return [np.asarray(result) for result in results]

    def _run(self, node: onnx.NodeProto, attribute: Attributes, x: Any, *more: Any) -> Any:
        def argument(place: int, name: str, default: Any = None) -> Any:
            """Newer opsets take as an input what older ones take as an attribute."""
            given = more[place] if place < len(more) else None
            return attribute(name, default) if given is None else given.tolist()

        def afford(*shape: int) -> None:
            self.budget.check("Its result", shape)

        match node.op_type:
            case "Identity":
                return x
            case "Dropout":
                attribute("ratio")
                attribute("seed")
                if argument(1, "training_mode"):
                    raise InputError("training_mode cannot be honoured. Export it in eval mode.")
                return x
            case "Constant":
                if (tensor := attribute("value")) is not None:
                    return self.file.array(tensor, self.budget)
                return np.array(attribute(node.attribute[0].name))
            case "ConstantOfShape":
                afford(*x)
                tensor = attribute("value")
                return np.full(x, 0.0 if tensor is None else self.file.array(tensor, self.budget))
            case "Shape":
                return np.array(x.shape[attribute("start") : attribute("end")], np.int64)
            case "Cast":
                attribute("saturate")
                return x.astype(onnx.helper.tensor_dtype_to_np_dtype(attribute("to")))
            case "Transpose":
                return x.transpose(attribute("perm"))
            case "Reshape":
                keeps = not attribute("allowzero")
                shape = [x.shape[i] if keeps and not n else n for i, n in enumerate(more[0])]
                return x.reshape(shape)
            case "Flatten":
                return x.reshape(math.prod(x.shape[: attribute("axis", 1)]), -1)
            case "Squeeze":
                axes = argument(0, "axes")
                return x.squeeze(None if axes is None else tuple(np.ravel(axes)))
            case "Unsqueeze":
                return np.expand_dims(x, tuple(np.ravel(argument(0, "axes"))))
            case "Slice":
                index = [slice(None)] * x.ndim
                for axis, part in slices(attribute, *more):
                    index[axis] = part
                return x[tuple(index)]
            case "Split":
                axis, count = attribute("axis", 0), attribute("num_outputs", len(node.output))
                sizes = argument(0, "split") or [-(-x.shape[axis] // count)] * len(node.output)
                return np.split(x, np.cumsum(sizes[: len(node.output)]), axis)[:-1]
            case "Gather":
                axis = attribute("axis", 0)
                afford(more[0].size, x.size // max(x.shape[axis], 1))
                return np.take(x, more[0], axis)
            case "Concat":
                afford(sum(part.size for part in (x, *more)))
                return np.concatenate([x, *more], attribute("axis"))
            case "Expand":
                expanded = np.broadcast_shapes(x.shape, tuple(more[0]))
                afford(*expanded)
                return np.broadcast_to(x, expanded)
            case "Tile":
                afford(x.size, *more[0])
                return np.tile(x, more[0])
            case operator:
                afford(*np.broadcast_shapes(*(part.shape for part in (x, *more))))
                if len(more) != {"Neg": 0, "Where": 2}.get(operator, 1):
                    raise InputError(f"It has {1 + len(more)} inputs.")
                return ARITHMETIC[operator](x, *more)
