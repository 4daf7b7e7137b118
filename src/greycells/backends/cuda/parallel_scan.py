"""A program whose states change linearly, as a kernel that takes many steps at once.

A block owns some units of one sequence, and the rows of its tile are steps.
"""

from functools import cache

from greycells.backends.cuda.rounding import tiles_in
from greycells.backends.cuda.scan_source import Columns, ScanKernel, ScanSource, widest
from greycells.graph.linearity import Recurrence, linear_recurrences
from greycells.graph.node import Node, ordered
from greycells.graph.program import Buffer, Program, Rows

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


class _Parallel(ScanSource):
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
            "entry = order + 3 * group.to(tl.int64)",
            "index, start, length = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)",
            "sequence = index + 0 * lane",
        )
        carried = {
            s: self.let("tl.load({}, {}, 0.0)".format(*self._state("given", s)))
            for s in program.states
        }
        totals = self.start_totals(self.steps, UNITS)
        with self.block(
            f"for first in tl.range(0, length.to(tl.int32), {self.steps}, num_stages=1)"
        ):
            self.line("turn = first + lane", "live = turn < length")
            self.find_positions("(length - 1 - turn)" if program.backward else "turn")
            for recurrence in linear_recurrences(program) or ():
                self._solve(recurrence, carried[recurrence.state])
            for slot, node in program.stores:
                if slot in totals:
                    self.add_to_total(totals[slot], slot, self._value(node), self.own)
                elif slot.buffer.rows is not Rows.STATE:
                    self.store(slot, self._value(node), self.own)
        for state, value in carried.items():
            addresses, mask = self._state("result", state)
            self.line(f"tl.store({addresses}, {value}, {mask})")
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

    def _state(self, role: str, state: Buffer) -> tuple[str, str]:
        return (
            f"{self.row_of(role, state, 'index')} + units",
            f"units < {state.columns(self.sizes)}",
        )
