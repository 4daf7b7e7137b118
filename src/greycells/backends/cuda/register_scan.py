"""A small program as a kernel that keeps its weights and states in registers.

A block takes one whole sequence, so it waits for no other, and no step waits for memory. Products
are float32 multiply-adds, in every precision: one row is too few for tensor cores.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from greycells.backends.cuda.scan_source import (
    Columns,
    ScanKernel,
    SequenceSource,
    in_the_loop,
    loop_matrices,
)
from greycells.backends.cuda.tiling import LoopMatrix, Tiling
from greycells.graph.node import Node, ordered
from greycells.graph.program import Program, Rows


@cache
def register_kernel(
    program: Program, sizes: tuple[int, ...], has_tokens: bool, tiling: Tiling
) -> ScanKernel:
    return _InRegisters(program, sizes, has_tokens, tiling).write()


def _factors(operand: Node) -> tuple[Node, ...]:
    return operand.args if operand.op == "join" else (operand,)


class _InRegisters(SequenceSource):
    def __init__(
        self, program: Program, sizes: tuple[int, ...], has_tokens: bool, tiling: Tiling
    ) -> None:
        super().__init__(program, sizes, has_tokens)
        self.units, self.own = tiling.units, Columns("units", tiling.units)
        self.parts = 32 * tiling.warps // tiling.units  # threads that share a unit's products
        self.shape = f"{self.units}, {self.parts}"
        self.weights = {weights.matrix: weights for weights in loop_matrices(program, sizes)}
        self.known: dict[Node, str] = {}

    def write(self) -> ScanKernel:
        program, known = self.program, self.known
        self.line(
            "group = tl.program_id(0)",
            f"thread = tl.arange(0, {self.units * self.parts})[None, :]",
            f"units = thread // {self.parts}",
        )
        self.take_one_sequence()
        self.line("sequence = tl.full([1, 1], index, tl.int64)")
        self.held = {matrix: self._hold(weights) for matrix, weights in self.weights.items()}
        carried = self.load_states()
        known |= {state.slot().load(): name for state, name in carried.items()}
        totals = self.start_totals(1, self.units * self.parts)

        nodes = self._nodes()
        leaves = [node for node in nodes if node.op in ("load", "slot") and node not in known]
        self._go_to("tl.full([], 0, tl.int32)")
        fetched = {node: self.let(self.leaf(node, self.own)) for node in leaves}
        streamed = [node for node in leaves if self.streams(node)]
        with self.block("for turn in tl.range(0, length.to(tl.int32), num_stages=1)"):
            self.fetched = {node: self.let(name) for node, name in fetched.items()}
            self._go_to("turn + 1")
            self.line(*(f"{fetched[node]} = {self.leaf(node, self.own)}" for node in streamed))
            self._go_to("turn")
            self.evaluate(nodes, known, self._value)
            self.store_step(known.__getitem__, totals, self.own)
            self.line(
                *(
                    f"{carried[slot.buffer]}_next = {known[node]} + tl.zeros_like(units)"
                    for slot, node in program.stores
                    if slot.buffer.rows is Rows.STATE
                ),
                *(f"{name} = {name}_next" for name in carried.values()),
            )
        self.store_states(carried)
        self.finish_totals(totals, "units")
        return self.finished("register_scan", 1)

    def _nodes(self) -> list[Node]:
        """All but the input, where only products read it: those were taken before the scan."""
        roots = [node for _, node in self.program.stores]
        for product in (node for node in self.program.nodes if node.op == "product"):
            roots += [factor for arg, _ in in_the_loop(product) for factor in _factors(arg)]
        read = set(ordered(roots, stop=lambda node: node.op == "product"))
        return [node for node in self.program.nodes if node in read]

    def _go_to(self, turn: str) -> None:
        self.line(f"t = tl.full([1, 1], {turn}, tl.int32)", "live = t < length")
        self.find_positions("(length - 1 - t)" if self.program.backward else "t")

    def _hold(self, weights: LoopMatrix) -> list[list[str]]:
        """For each slot of the result, a tile for each factor."""
        matrix, depth, slots, width, factors = weights
        each = depth // factors
        start = self.array("weights", matrix)
        rest = f"{start}_stride, {width}, {each}, {self.shape}"
        rows = [self.row_of("weights", matrix, str(slot * width)) for slot in range(slots)]
        return [
            [self.let(f"shares_of_weights({row} + {i * each}, {rest})") for i in range(factors)]
            for row in rows
        ]

    def _value(self, node: Node) -> str:
        if node.op == "product":
            return f"({''.join(f'{slot}, ' for slot in self._multiply(node))})"
        if node.op == "slot":
            (product,) = node.args
            own = [f"{self.known[product]}[{node.detail}]"] if in_the_loop(product) else []
            return " + ".join([self.fetched[node], *own])
        if node.op == "sum":
            terms = self._masked(node.args[0], self.sizes[node.detail])
            return f"tl.sum({terms}, 1)[:, None] * {1 / self.parts}"
        return self.fetched.get(node) or self.leaf(node, self.own)

    def _multiply(self, product: Node) -> Iterator[str]:
        """A value for each slot, unless the product reads only the input."""
        terms = defaultdict(list)
        for operand, matrix in in_the_loop(product):
            width = self.weights[matrix].depth // self.weights[matrix].factors
            for index, factor in enumerate(_factors(operand)):
                row = self.let(f"shares_of_operand({self._masked(factor, width)}, {self.shape})")
                for slot, tiles in enumerate(self.held[matrix]):
                    terms[slot].append(self.let(f"tl.sum({tiles[index]} * {row}, 0)"))
        for shares in terms.values():
            yield f"sum_of_shares({' + '.join(shares)}, {self.shape})"

    def _masked(self, node: Node, width: int) -> str:
        """The units past a value's width may hold anything, even NaN."""
        return f"tl.where(units < {width}, {self.known[node]}, 0.0)"
