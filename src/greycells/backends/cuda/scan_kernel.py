"""A program as a kernel that takes one step after another.

A block owns a tile: a group of rows, and the same units of every value. Phases hand their values
on through memory. A product or a sum reads the whole row, so before one the group's blocks meet.
The phases from one such meeting to the next are a *stage*. If the blocks cannot all run at once,
each stage is a launch of its own.

States and temporaries lie in a ring of three steps. No block is ever more than a step ahead of
another in its group, so none overwrites what a slower one is still reading.
"""

from functools import cache

from triton import cdiv, next_power_of_2

from greycells.backends.cuda.scan_plan import Plan
from greycells.backends.cuda.scan_products import Multiplier, Weights
from greycells.backends.cuda.scan_source import (
    Columns,
    ScanKernel,
    ScanSource,
    in_the_loop,
    phases_of,
    widest,
)
from greycells.graph.node import Node
from greycells.graph.program import Program, Rows, Slot
from greycells.graph.scheduling import Phase

RING = 3
COUNTER_GAP = 32  # so that each group's counter has a cache line to itself


@cache
def stepping_kernel(
    program: Program,
    sizes: tuple[int, ...],
    has_tokens: bool,
    weights: tuple[Weights, ...],
    precision: str,
    plan: Plan,
) -> ScanKernel:
    return _Stepping(program, sizes, has_tokens, plan).write(weights, precision)


def _reads_rows(phase: Phase) -> bool:
    return phase.sums or any(map(in_the_loop, phase.products))


def _stages(phases: list[Phase]) -> list[list[Phase]]:
    """Every block takes each sum for itself, so what follows sums alone need not wait."""
    stages = [[phases[0]]]
    for phase in phases[1:]:
        if _reads_rows(phase) and not all(earlier.sums for earlier in stages[-1]):
            stages.append([])
        stages[-1].append(phase)
    return stages


class _Stepping(ScanSource):
    def __init__(
        self, program: Program, sizes: tuple[int, ...], has_tokens: bool, plan: Plan
    ) -> None:
        super().__init__(program, sizes, has_tokens)
        self.plan, self.stages = plan, _stages(phases_of(program))
        self.tiles = cdiv(widest(program, sizes), plan.units)
        self.own = Columns("units", self.tiles * plan.units)
        self.meets = plan.whole and self.tiles > 1 and any(map(_reads_rows, phases_of(program)))

    def write(self, weights: tuple[Weights, ...], precision: str) -> ScanKernel:
        plan, backward = self.plan, self.program.backward
        self.line(
            f"group = tl.program_id(0) // {self.tiles}",
            f"units = tl.program_id(0) % {self.tiles} * {plan.units}"
            f" + tl.arange(0, {plan.units})[None, :]",
            f"lane = group.to(tl.int64) * {plan.rows} + tl.arange(0, {plan.rows})[:, None]",
            "sequence = tl.load(order + 3 * lane, lane < batch, 0)",
            "start = tl.load(order + 3 * lane + 1, lane < batch, 0)",
            "length = tl.load(order + 3 * lane + 2, lane < batch, 0).to(tl.int32)",
            f"steps = tl.load(order + {3 * plan.rows} * group.to(tl.int64) + 2).to(tl.int32)",
        )
        if self.meets:
            self.line(
                f"counter = arrivals + {COUNTER_GAP} * group", "due = tl.full([], 0, tl.int64)"
            )
        self.multipliers = {w.matrix: Multiplier(self, plan, precision, w) for w in weights}
        self.totals = self.start_totals(plan.rows, plan.units)
        # With more stages, Triton would load a step's operands before the last step stores them.
        with self.block(
            "for turn in tl.range(0, steps, num_stages=1)" if plan.whole else "if step < steps"
        ):
            turn = "steps - 1 - turn" if backward else "turn"
            self.line(f"t = {turn if plan.whole else 'step'}", "live = t < length")
            self.find_positions("t")
            for index, stage in enumerate(self.stages):
                if plan.whole:
                    self._stage(stage)
                else:
                    with self.block(f"if stage == {index}"):
                        self._stage(stage)
        self.finish_totals(self.totals, "units")
        return self.finished("scan", self.tiles, len(self.stages), self.meets)

    def _stage(self, phases: list[Phase]) -> None:
        for phase in phases:
            meets = self.meets and phase is phases[0] and _reads_rows(phase)
            self.line("arrive(counter)" if meets else "tl.debug_barrier()")
            if meets:
                self.line(f"due += {self.tiles}")
            wait = ["wait_for(counter, due)"] * meets
            if phase.sums:
                self.line(*wait)
                self._sums(phase)
            else:
                self._elementwise(phase, wait)

    def _elementwise(self, phase: Phase, wait: list[str]) -> None:
        """All that the block has of its own is fetched while the others arrive."""
        known: dict[Node, str] = {}
        leaves = [node for node in phase.nodes if node.op in ("load", "units")]
        self.evaluate(leaves, known, lambda node: self.leaf(node, self.own))
        terms = {node: self.from_input(node, self.own) for node in phase.nodes if node.op == "slot"}
        self.line(*wait)
        for product in phase.products:
            for operand, matrix in in_the_loop(product):
                tiles = self.multipliers[matrix].multiply(operand.detail)
                for slot, parts in terms.items():
                    if slot.args[0] is product:
                        parts.append(tiles[slot.detail])
        rest = (node for node in phase.nodes if node.op != "product")
        self.evaluate(rest, known, lambda slot: " + ".join(terms[slot]))
        for slot, node in phase.stores:
            if slot in self.totals:
                self.add_to_total(self.totals[slot], slot, known[node], self.own)
            else:
                self.store(slot, known[node], self.own)

    def _sums(self, phase: Phase) -> None:
        """Each block of the group takes the whole sum, and they all store the same number."""
        width, rows = self.sizes[phase.width], self.plan.rows
        across = min(next_power_of_2(width), 128 * self.plan.warps // rows * 2)
        sums = {
            node: self.let(f"tl.full([{rows}, {across}], 0.0, tl.float32)")
            for _, node in phase.stores
        }
        with self.block(f"for first in tl.range(0, {width}, {across}, num_stages=1)"):
            columns = Columns(
                self.let(f"first + tl.arange(0, {across})[None, :]"), cdiv(width, across) * across
            )
            known: dict[Node, str] = {}
            terms = (node for node in phase.nodes if node not in sums)
            self.evaluate(terms, known, lambda node: self.leaf(node, columns))
            for node, total in sums.items():
                self.line(f"{total} += tl.where({columns.mask(width)}, {known[node.args[0]]}, 0.0)")
        for slot, node in phase.stores:
            self.store(slot, f"tl.sum({sums[node]}, 1)[:, None]", self.own)

    def rows(self, slot: Slot, storing: bool) -> str:
        buffer = slot.buffer
        if buffer.rows not in (Rows.STATE, Rows.TEMPORARY):
            return super().rows(slot, storing)
        # A state lies between two steps: t before step t, and t + 1 after it.
        after = buffer.rows is Rows.STATE and storing != self.program.backward
        ring = self.row_of("ring", buffer, f"((t + {int(after)}) % {RING} * batch + lane)")
        if buffer.rows is Rows.TEMPORARY:
            return ring
        outside = self.row_of("result" if storing else "given", buffer, "sequence")
        at_the_end = "t + 1 == length" if after else "(t == 0) & live"
        return f"tl.where({at_the_end}, {outside}, {ring})"
