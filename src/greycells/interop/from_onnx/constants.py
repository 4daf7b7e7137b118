"""The values in a graph that depend on none of its inputs, each found only when it is asked for."""

from collections.abc import Sequence

import numpy as np
import onnx

from greycells.backends.protocol import Array
from greycells.interop.from_onnx.calls import RULES, Call
from greycells.interop.from_onnx.file import OnnxFile, title_of
from greycells.interop.from_onnx.interpreter import run_rule
from greycells.interop.from_onnx.movement import MOVES
from greycells.interop.limits import Budget
from greycells.interop.refusals import at


class Constants:
    def __init__(self, file: OnnxFile) -> None:
        self.file, self.budget = file, Budget(file.size)
        self.known: dict[str, Array | None] = {"": None}
        self._producers = {name: node for node in file.nodes for name in node.output if name}

    def find(self, name: str) -> Array | None:
        """None for what is not a constant."""
        pending, opened = [name], set()
        while pending:
            wanted = pending.pop()
            if wanted in self.known:
                continue
            node = self._producers.get(wanted)
            if wanted in self.file.initializers:
                self.known[wanted] = self.file.array(self.file.initializers[wanted], self.budget)
            elif node is None or node.op_type not in RULES:
                self.known[wanted] = None
            elif wanted not in opened:
                opened.add(wanted)
                pending += [wanted, *node.input]
            elif any(source and self.known.get(source) is None for source in node.input):
                self.known |= dict.fromkeys(node.output)
            else:
                results = self._run(node, [self.known[source] for source in node.input])
                self.known |= zip(node.output, results, strict=False)
                self.known.setdefault(wanted, None)
        return self.known[name]

    def find_repeated(self, name: str) -> Array | None:
        """The constant that a value is made of, though its shape may follow the batch."""
        for _ in self.file.nodes:
            node = self._producers.get(name)
            if node is not None and node.op_type == "ConstantOfShape":
                return self._run(node, [np.array([1])])[0]
            if node is None or node.op_type not in MOVES - {"Concat"}:
                break
            name = node.input[0]
        return self.find(name)

    def shape_of(self, name: str) -> Sequence[int] | None:
        """Of a constant, or as the graph declares it, with 0 for a free axis."""
        return self.file.shape_of(name) if (value := self.find(name)) is None else value.shape

    def _run(self, node: onnx.NodeProto, inputs: Sequence[Array | None]) -> list[Array]:
        with at(title_of(node)), Call(node, self.file, self.budget) as call:
            return run_rule(node, call, inputs)
