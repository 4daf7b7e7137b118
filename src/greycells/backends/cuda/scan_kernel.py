"""A program as a kernel that takes one step after another.

A block owns a tile: a group of rows, and the same units of every value. Phases hand their values
on through memory. A product or a sum reads the whole row, so before one the group's blocks meet.
The phases from one such meeting to the next are a *stage*. If the blocks cannot all run at once,
each stage is a launch of its own.

States and temporaries lie in a ring of three steps. No block is ever more than a step ahead of
another in its group, so none overwrites what a slower one is still reading.
"""

from functools import cache

from greycells.backends.cuda.rounding import power_of_two, tiles_in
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
from greycells.graph.linearity import is_input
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
        self.tiles = tiles_in(widest(program, sizes), plan.units)
        self.own = Columns("units", self.tiles * plan.units)
        self.meets = plan.whole and self.tiles > 1 and any(map(_reads_rows, phases_of(program)))

    def write(self, weights: tuple[Weights, ...], precision: str) -> ScanKernel:
        plan = self.plan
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
        if plan.whole:
            self._every_step()
        else:
            self._one_stage()
        self.finish_totals(self.totals, "units")
        return self.finished("scan", self.tiles, len(self.stages), self.meets)

    def _one_stage(self) -> None:
        with self.block("if step < steps"):
            self._go_to("step")
            for index, stage in enumerate(self.stages):
                with self.block(f"if stage == {index}"):
                    for phase in stage:
                        self.line("tl.debug_barrier()")
                        self._phase(phase, {}, meeting=False)

    def _every_step(self) -> None:
        """What the first phase reads of the inputs is fetched a step ahead, while blocks meet."""
        first, backward = self.stages[0][0], self.program.backward
        early = self.plan.has_spare_registers and not first.sums
        self._go_to("steps - 1" if backward else "tl.full([], 0, tl.int32)")
        ahead = {
            n: self.let(self.leaf(n, self.own)) for n in first.nodes if early and self._streams(n)
        }
        now = "steps - 1 - turn" if backward else "turn"
        meetings = [stage[0] for stage in self.stages if self.meets and _reads_rows(stage[0])]
        fetches_ahead = meetings[0] if meetings else first
        # With more stages, Triton would load a step's operands before the last step stores them.
        with self.block("for turn in tl.range(0, steps, num_stages=1)"):
            self._go_to(now)
            fetched = {node: self.let(name) for node, name in ahead.items()}
            for phase in phases_of(self.program):
                if phase in meetings:
                    self.line("arrive(counter)", f"due += {self.tiles}")
                else:
                    self.line("tl.debug_barrier()")
                if ahead and phase is fetches_ahead:
                    self._go_to("t - 1" if backward else "t + 1")
                    self.line(*(f"{name} = {self.leaf(n, self.own)}" for n, name in ahead.items()))
                    self._go_to(now)
                self._phase(phase, fetched if phase is first else {}, phase in meetings)

    def _go_to(self, step: str) -> None:
        """Unsigned, so that the step before the first is not live either."""
        self.line(f"t = {step}", "live = t.to(tl.uint32) < length.to(tl.uint32)")
        self.find_positions("t")

    def _streams(self, node: Node) -> bool:
        """Whether a value has a row for each step, which is there before the scan begins."""
        if node.op == "slot":
            return any(map(is_input, node.args[0].args))
        if node.op != "load" or node.detail.buffer in self.program.written:
            return False
        return node.detail.buffer.rows in (Rows.INPUT, Rows.POSITION)

    def _phase(self, phase: Phase, fetched: dict[Node, str], meeting: bool) -> None:
        known = dict(fetched)

        def fetch() -> None:
            leaves = (node for node in phase.nodes if node.op in ("load", "units", "slot"))
            self.evaluate(leaves, known, lambda node: self.leaf(node, self.own))

        if self.plan.has_spare_registers and not phase.sums:
            fetch()  # the block's own units, which need no wait
        if meeting:
            self.line("wait_for(counter, due)")
        if phase.sums:
            return self._sums(phase)
        products = [
            (product, self.multipliers[matrix].multiply(operand.detail))
            for product in phase.products
            for operand, matrix in in_the_loop(product)
        ]
        fetch()
        for product, tiles in products:
            for slot in (n for n in phase.nodes if n.op == "slot" and n.args[0] is product):
                known[slot] = self.let(f"{known[slot]} + {tiles[slot.detail]}")
        rest = (node for node in phase.nodes if node.op != "product")
        self.evaluate(rest, known, lambda node: self.leaf(node, self.own))
        for place, node in phase.stores:
            if place in self.totals:
                self.add_to_total(self.totals[place], place, known[node], self.own)
            else:
                self.store(place, known[node], self.own)
        return None

    def _sums(self, phase: Phase) -> None:
        """Each block of the group takes the whole sum, and they all store the same number."""
        width, rows = self.sizes[phase.width], self.plan.rows
        across = min(power_of_two(width), 128 * self.plan.warps // rows * 2)
        sums = {
            node: self.let(f"tl.full([{rows}, {across}], 0.0, tl.float32)")
            for _, node in phase.stores
        }
        with self.block(f"for first in tl.range(0, {width}, {across}, num_stages=1)"):
            columns = Columns(
                self.let(f"first + tl.arange(0, {across})[None, :]"),
                tiles_in(width, across) * across,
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
        steps_beyond = "length - 1 - t" if after else "t"
        return f"if_zero({steps_beyond}, {outside}, {ring})"
