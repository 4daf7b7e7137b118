"""A program whose states change linearly, as a kernel that takes many steps at once.

A block owns some units of one sequence, and the rows of its tile are steps.
"""

from functools import cache

from greycells.backends.cuda.rounding import tiles_in
from greycells.backends.cuda.scan_source import Columns, ScanKernel, SequenceSource, widest
from greycells.graph.linearity import Recurrence, linear_recurrences
from greycells.graph.node import Node, ordered
from greycells.graph.program import Program

UNITS = 16
MOST_STEPS = 64  # in a tile


@cache
def is_linear(program: Program) -> bool:
    return linear_recurrences(program) is not None


@cache
def parallel_kernel(
    program: Program, sizes: tuple[int, ...], has_tokens: bool, steps: int
) -> ScanKernel:
    return _Parallel(program, sizes, has_tokens, steps).write()


class _Parallel(SequenceSource):
    def __init__(
        self, program: Program, sizes: tuple[int, ...], has_tokens: bool, steps: int
    ) -> None:
        super().__init__(program, sizes, has_tokens)
        self.steps, self.tiles = steps, tiles_in(widest(program, sizes), UNITS)
        self.own = Columns("units", self.tiles * UNITS)
        self.known: dict[Node, str] = {}

    def write(self) -> ScanKernel:
        program = self.program
        self.line(
            f"group = tl.program_id(0) // {self.tiles}",
            f"units = tl.program_id(0) % {self.tiles} * {UNITS} + tl.arange(0, {UNITS})[None, :]",
            f"lane = tl.arange(0, {self.steps})[:, None]",
        )
        self.take_one_sequence()
        self.line("sequence = index + 0 * lane")
        carried = self.load_states()
        totals = self.start_totals(self.steps, UNITS)
        with self.block(
            f"for first in tl.range(0, length.to(tl.int32), {self.steps}, num_stages=1)"
        ):
            self.line("turn = first + lane", "live = turn < length")
            self.find_positions("(length - 1 - turn)" if program.backward else "turn")
            for recurrence in linear_recurrences(program) or ():
                self._solve(recurrence, carried[recurrence.state])
            self.store_step(self._value, totals, self.own)
        self.store_states(carried)
        self.finish_totals(totals, "units")
        return self.finished("parallel_scan", self.tiles)

    def _solve(self, recurrence: Recurrence, carried: str) -> None:
        """Find the state before each of the tile's steps, and carry on the one after the last."""
        state, scale, shift = recurrence
        ones, zeros = (
            self.let(f"tl.full([{self.steps}, {UNITS}], {x}, tl.float32)") for x in (1.0, 0.0)
        )
        scales = self.let(f"tl.where(live, {self._value(scale)}, {ones})")
        shifts = self.let(f"tl.where(live, {self._value(shift)}, {zeros})")
        self.line(
            "scale, shift, scale_before, shift_before = "
            f"tl.associative_scan(({scales}, {shifts}, {ones}, {zeros}), 0, compose)"
        )
        self.known[state.slot().load()] = self.let(f"scale_before * {carried} + shift_before")
        last = f"tl.where(lane == {self.steps - 1}, scale * {carried} + shift, 0.0)"
        self.line(f"{carried} = tl.sum({last}, 0)[None, :]")

    def _value(self, root: Node) -> str:
        nodes = ordered([root], stop=lambda node: node.op == "slot")
        self.evaluate(nodes, self.known, lambda node: self.leaf(node, self.own))
        return self.known[root]
