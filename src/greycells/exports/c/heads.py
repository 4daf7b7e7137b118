"""A head's program in C: the loops of its schedule, with vectors along each matrix's rows."""

from contextlib import nullcontext

import numpy as np

from greycells.backends.stages import HeadStage
from greycells.exports.c.context import EACH_STEP, StageContext
from greycells.exports.c.expressions import expressions
from greycells.exports.c.source import pointer
from greycells.graph.heads.program import HeadBuffer
from greycells.graph.heads.scheduling import Loop, Schedule, following, view
from greycells.graph.node import Node


def write_heads(at: StageContext, stage: HeadStage) -> None:
    at.summary = f"A recurrent layer of width {stage.output_size}, in {stage.heads} head(s)"
    _HeadWriter(at, stage).write()


class _HeadWriter:
    """Nothing here is padded, so a row's last vector is read and written only in part."""

    def __init__(self, at: StageContext, stage: HeadStage) -> None:
        self.at, self.stage, self.code = at, stage, at.body
        self.schedule = Schedule(stage.program.stores)
        self.shapes = self.schedule.shapes
        self.starts = {buffer: start for buffer, (_, start) in stage.sources.items()}
        self.rows: dict[HeadBuffer, str] = {stage.output: "out[t]"}  # with every head's values
        for state, array in zip(stage.program.states, at.states, strict=True):
            self.rows[state] = self.rows[following(state)] = array
        for buffer, (source, _) in stage.sources.items():
            self.rows[buffer] = f"{at.sources[source]}[t]"
        for index, (buffer, weight) in enumerate(stage.weights.items(), 1):
            name = f"{at.name}_weights{index}"
            self.rows[buffer] = at.constants.array(name, np.ravel(weight), pad=False)
        self.kept = {buffer: f"kept{i}" for i, buffer in enumerate(self.schedule.temporaries, 1)}

    def write(self) -> None:
        code, stage = self.code, self.stage
        for buffer, name in self.kept.items():
            self.at.local(name, buffer.size)
        products = (node for node in stage.program.nodes if node.op == "multiply")
        self.at.multiply_adds = stage.heads * sum(int(np.prod(self.shapes[n])) for n in products)
        code.line(f"{EACH_STEP} model_clear(out[t], {stage.output_size});")
        with code.block(f"for (int head = 0; head < {stage.heads}; head++)"), code.block(EACH_STEP):
            self.at.skip_unless(stage.due)
            for loop in self.schedule.loops:
                self._loop(loop)

    def _loop(self, loop: Loop) -> None:
        """A sum down a matrix's columns gathers where it is kept, and any other in a vector."""
        code, (rows, columns) = self.code, loop.shape
        sums = {node: self._address(out) for out, node in loop.stores if node.op == "sum"}
        down = [node for node in sums if rows > 1 and node.detail == 0]
        along = {node: f"{out}_lanes" for node, out in sums.items() if node not in down}
        code.line(*(f"memset({sums[node]}, 0, sizeof {sums[node]});" for node in down))
        with code.block(f"for (int r = 0; r < {rows}; r++)") if rows > 1 else nullcontext():
            code.line(*(f"model_vector {total} = model_all(0.0f);" for total in along.values()))
            with code.block(f"for (int i = 0; i < {columns}; i += MODEL_LANES)"):
                roots = [node.args[0] if node in sums else node for _, node in loop.stores]
                values = expressions(code, roots, lambda node: self._leaf(node, loop))
                for (out, node), value in zip(loop.stores, values, strict=True):
                    row = self._address(out)
                    if node in down:
                        code.line(f"model_put({row} + i, model_get({row} + i) + {value});")
                    elif node in along:
                        code.line(f"{along[node]} += model_first({value}, {columns} - i, 0.0f);")
                    else:
                        row += f" + r * {columns}" * (rows > 1)
                        code.line(f"model_put_part({row}, i, {columns}, {value});")
            for node, total in along.items():
                code.line(f"{sums[node]}[{'r' if rows > 1 else 0}] = model_total({total});")

    def _leaf(self, node: Node, loop: Loop) -> str | None:
        if not view(node):
            return None
        row, (height, width), (rows, columns) = self._address(node), self.shapes[node], loop.shape
        if height == width == 1:
            return f"model_all(*{row})"
        if rows > 1 and width == 1:
            return f"model_all(*{self._address(node, 'r')})"
        row += f" + r * {columns}" * self.shapes.is_matrix(node)
        return f"model_get_part({row}, i, {columns})"

    def _address(self, node: Node, index: str = "") -> str:
        found = view(node)
        assert found
        buffer, offset = found
        if buffer in self.kept:
            return pointer(self.kept[buffer], offset, index)
        head = "" if buffer.shared else f"head * {buffer.size}"
        return pointer(self.rows[buffer], self.starts.get(buffer, 0) + offset, head, index)
