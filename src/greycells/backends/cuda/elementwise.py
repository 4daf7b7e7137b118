"""A formula as a kernel."""

from functools import cache
from typing import Any

from torch import Tensor

from greycells.backends.cuda.kernels import TILE, tile_for
from greycells.backends.cuda.launcher import Launcher, launch
from greycells.backends.cuda.rounding import tiles_in
from greycells.backends.cuda.source import Source
from greycells.backends.protocol import Indices, RuntimeScalar
from greycells.graph.formula import Formula
from greycells.graph.node import Node, ordered


def apply(
    gpu: Launcher, formula: Formula, arguments: tuple[Any, ...], rows: Indices | None
) -> None:
    tensors, kinds = [], []
    values: list[Any] = []
    for argument, is_number in zip(arguments, formula.numbers, strict=True):
        if is_number:
            number = (
                gpu.number(argument) if isinstance(argument, RuntimeScalar) else float(argument)
            )
            kinds.append("number in memory" if isinstance(number, Tensor) else "number")
            values.append(number)
        else:
            tensor = gpu.rows(argument)
            tensors.append(tensor)
            kinds.append("array")
            values += tensor, tensor.stride(0) if tensor.ndim == 2 else 0

    count, columns = tensors[0].shape if tensors[0].ndim == 2 else (1, len(tensors[0]))
    count = count if rows is None else len(rows)
    down, across = tile_for(columns, TILE if count == 1 else 256)
    gpu.run(
        launch,
        _kernel(formula, tuple(kinds), rows is not None, down, across),
        tiles_in(count, down) * tiles_in(columns, across),
        *(None if rows is None else gpu.rows(rows), count, columns, *values),
    )
    for index in range(len(formula.results)):
        gpu.write_back(arguments[index], tensors[index])


@cache
def _kernel(formula: Formula, kinds: tuple[str, ...], chosen: bool, down: int, across: int) -> Any:
    source, parameters = Source(), ["chosen", "rows", "columns"]
    for index, kind in enumerate(kinds):
        parameters += [f"a{index}", f"stride{index}"] if kind == "array" else [f"a{index}"]
    source.line(f"row, column, inside = place(rows, columns, {down}, {across})")
    if chosen:
        source.line("row = tl.load(chosen + row, row < rows, 0).to(tl.int64)")

    def address(index: int) -> str:
        return f"a{index} + row * stride{index} + column"

    def load(node: Node) -> str:
        if kinds[node.detail] == "array":
            return f"tl.load({address(node.detail)}, inside)"
        number = f"a{node.detail}" if kinds[node.detail] == "number" else f"tl.load(a{node.detail})"
        return f"tl.full([1, 1], {number}, tl.float32)"

    known: dict[Node, str] = {}
    source.evaluate(ordered(formula.results), known, load)
    source.line("tl.debug_barrier()")  # an element's loads and stores may fall to different threads
    for index, result in enumerate(formula.results):
        source.line(f"tl.store({address(index)}, {known[result]}, inside)")
    return source.kernel("apply", parameters, varying=["rows"])
