"""A program as a kernel that takes one step after another.

A block owns a tile: a group of rows, and the same units of every value. Phases pass their values on
through memory. A product or a sum reads the whole row, so the group's blocks wait at a barrier
before it. The phases from one barrier to the next are a *stage*. If the blocks cannot all run at
once, each stage is a launch of its own, and cuBLAS takes the products in between.

States and temporaries lie in a ring of three steps. No block is ever more than a step ahead of
another in its group, so none overwrites what a slower one is still reading.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from itertools import pairwise

from greycells.backends.cuda.rounding import power_of_two, tiles_in
from greycells.backends.cuda.scan_products import Multiplier, OutsideMultiplier
from greycells.backends.cuda.scan_source import (
    Columns,
    Matrices,
    ScanKernel,
    ScanSource,
    in_the_loop,
    loop_matrices,
    phases_of,
    widest,
)
from greycells.backends.cuda.tiling import Tiling
from greycells.graph.node import Node
from greycells.graph.program import Buffer, Matrix, Program, Rows, Slot
from greycells.graph.scheduling import Phase

RING = 3
BEFORE_STEPS, AFTER_STEPS = -1, -2  # the stages of the first and last launch, if there are many
COUNTER_GAP = 32  # so that each group's counter has a cache line to itself


@cache
def stepping_kernel(
    program: Program,
    sizes: tuple[int, ...],
    has_tokens: bool,
    precision: str,
    tiling: Tiling,
) -> ScanKernel:
    return _Stepping(program, sizes, has_tokens, tiling).write(precision)


def _reads_rows(phase: Phase) -> bool:
    return phase.sums or any(map(in_the_loop, phase.products))


def _operands(phase: Phase) -> dict[Matrices, Slot]:
    """What the phase's products read. An operand is read once, for all of its matrices."""
    matrices: dict[Slot, dict[Matrix, None]] = defaultdict(dict)
    for product in phase.products:
        for operand, matrix in in_the_loop(product):
            matrices[operand.detail][matrix] = None
    return {tuple(together): operand for operand, together in matrices.items()}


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
        self, program: Program, sizes: tuple[int, ...], has_tokens: bool, tiling: Tiling
    ) -> None:
        super().__init__(program, sizes, has_tokens)
        self.tiling, self.stages = tiling, _stages(phases_of(program))
        self.tiles = tiles_in(widest(program, sizes), tiling.units)
        self.own = Columns("units", self.tiles * tiling.units)
        reads_rows = any(map(_reads_rows, phases_of(program)))
        self.has_barriers = tiling.whole and self.tiles > 1 and reads_rows

    def write(self, precision: str) -> ScanKernel:
        tiling = self.tiling
        self.line(
            f"group = tl.program_id(0) // {self.tiles}",
            f"units = tl.program_id(0) % {self.tiles} * {tiling.units}"
            f" + tl.arange(0, {tiling.units})[None, :]",
            f"lane = group.to(tl.int64) * {tiling.rows} + tl.arange(0, {tiling.rows})[:, None]",
            "sequence = tl.load(order + 3 * lane, lane < batch, 0)",
            "start = tl.load(order + 3 * lane + 1, lane < batch, 0)",
            "length = tl.load(order + 3 * lane + 2, lane < batch, 0).to(tl.int32)",
            f"steps = tl.load(order + {3 * tiling.rows} * group.to(tl.int64) + 2).to(tl.int32)",
        )
        if self.has_barriers:
            self.line(
                f"counter = arrivals + {COUNTER_GAP} * group", "due = tl.full([], 0, tl.int64)"
            )
        self.totals = self.start_totals(tiling.rows, tiling.units)
        self.multipliers: Mapping[Matrices, Multiplier | OutsideMultiplier]
        self.launches: list[list[Matrices]] = []
        weights = {w.matrix: w for w in loop_matrices(self.program, self.sizes)}
        found = (matrices for phase in phases_of(self.program) for matrices in _operands(phase))
        sets = {matrices: [weights[m] for m in matrices] for matrices in found}
        if tiling.whole:
            self.multipliers = {m: Multiplier(self, tiling, precision, w) for m, w in sets.items()}
            self._move_states("given")
            self._every_step()
            self.line("tl.debug_barrier()")
            self._move_states("result")
            self.finish_totals(self.totals, "units")
        else:
            self._one_stage({m: OutsideMultiplier(self, self.own, w) for m, w in sets.items()})
        kernel = self.finished("scan", self.tiles)
        return kernel._replace(launches=tuple(self.launches), has_barriers=self.has_barriers)

    def _one_stage(self, multipliers: dict[Matrices, OutsideMultiplier]) -> None:
        """A launch takes a stage, and lays out the operands of the next stage's products."""
        self.multipliers = multipliers
        for number, role in ((BEFORE_STEPS, "given"), (AFTER_STEPS, "result")):
            with self.block(f"if stage == {number}"):
                self._move_states(role)
        with self.block("if step < steps"):
            self._go_to("step")
            for stage, following in pairwise([[], *self.stages, []]):
                operands = {m: slot for phase in following for m, slot in _operands(phase).items()}
                if not (stage or operands):
                    continue
                with self.block(f"if stage == {len(self.launches)}"):
                    for phase in stage:
                        self._phase(phase, {}, waits=False)
                        self.line("tl.debug_barrier()")
                    for matrices, operand in operands.items():
                        multipliers[matrices].lay_out(operand)
                    stored = {slot for phase in stage for slot, _ in phase.stores}
                    self.finish_totals(
                        {s: t for s, t in self.totals.items() if s in stored}, "units"
                    )
                self.launches.append(list(operands))

    def _every_step(self) -> None:
        """The first phase's inputs are prefetched a step ahead, while blocks wait at a barrier."""
        first, backward = self.stages[0][0], self.program.backward
        early = self.tiling.has_spare_registers and not first.sums
        self._go_to("steps - 1" if backward else "tl.full([], 0, tl.int32)")
        ahead = {
            n: self.let(self.leaf(n, self.own)) for n in first.nodes if early and self.streams(n)
        }
        now = "steps - 1 - turn" if backward else "turn"
        waiting = [stage[0] for stage in self.stages if self.has_barriers and _reads_rows(stage[0])]
        fetches_ahead = waiting[0] if waiting else first
        # With more stages, Triton would load a step's operands before the last step stores them.
        with self.block("for turn in tl.range(0, steps, num_stages=1)"):
            self._go_to(now)
            fetched = {node: self.let(name) for node, name in ahead.items()}
            for phase in phases_of(self.program):
                if phase in waiting:
                    self.line("arrive(counter)", f"due += {self.tiles}")
                else:
                    self.line("tl.debug_barrier()")
                if ahead and phase is fetches_ahead:
                    self._go_to("t - 1" if backward else "t + 1")
                    self.line(*(f"{name} = {self.leaf(n, self.own)}" for n, name in ahead.items()))
                    self._go_to(now)
                self._phase(phase, fetched if phase is first else {}, phase in waiting)

    def _go_to(self, step: str) -> None:
        """Unsigned, so that the step before the first is not live either."""
        self.line(f"t = {step}", "live = t.to(tl.uint32) < length.to(tl.uint32)")
        self.find_positions("t")

    def _phase(self, phase: Phase, fetched: dict[Node, str], waits: bool) -> None:
        known = dict(fetched)

        def fetch() -> None:
            leaves = (node for node in phase.nodes if node.op in ("load", "units", "slot"))
            self.evaluate(leaves, known, lambda node: self.leaf(node, self.own))

        if self.tiling.has_spare_registers and not phase.sums:
            fetch()  # the block's own units, which need no wait
        if waits:
            self.line("wait_for(counter, due)")
        if phase.sums:
            return self._sums(phase)
        owners = {matrix: p for p in phase.products for matrix in p.detail.matrices}
        tiles: list[tuple[Node, str]] = []
        for matrices, operand in _operands(phase).items():
            products = [owners[matrix] for matrix in matrices]
            slots = [Node("slot", p, detail=i) for p in products for i in range(p.detail.slots)]
            tiles += zip(slots, self.multipliers[matrices].multiply(operand), strict=True)
        fetch()
        for slot, tile in tiles:
            if slot in known:
                known[slot] = self.let(f"{known[slot]} + {tile}")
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
        width, rows = self.sizes[phase.width], self.tiling.rows
        across = min(power_of_two(width), 128 * self.tiling.warps // rows * 2)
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
        return self._in_ring(buffer, f"(t + {int(after)})")

    def _in_ring(self, buffer: Buffer, time: str) -> str:
        ring = self.array("ring", buffer)
        turn = f"({time} % {RING} * batch).to(tl.int64) * {ring}_stride"
        return f"{self.row_of('ring', buffer, 'lane')} + {turn}"

    def _move_states(self, role: str) -> None:
        """Bring the block's share of the "given" states into the ring, or of the "result" out."""
        at_end = (role == "result") != self.program.backward
        for state in self.program.states:
            ring = self._in_ring(state, "length" if at_end else "(0 * length)")
            outside = self.row_of(role, state, "sequence")
            source, target = (ring, outside) if role == "result" else (outside, ring)
            mask = self.let(f"(lane < batch) & (units < {state.columns(self.sizes)})")
            self.line(f"tl.store({target} + units, tl.load({source} + units, {mask}), {mask})")
