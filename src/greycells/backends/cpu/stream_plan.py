"""How one stage of one stream lies in registers and in memory. Every size is known here."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from greycells.backends.cpu.prefetching import LINE
from greycells.backends.cpu.scan_plan import ScanPlan, terms
from greycells.backends.cpu.target import Target
from greycells.backends.stages import Rounded, Stage
from greycells.graph.node import Node
from greycells.graph.program import Buffer, Matrix, Rows, Slot
from greycells.graph.scheduling import Phase

L1_BYTES = 32 * 1024
SLACK = 32 * LINE  # floats after a buffer, since its last block may reach past its end
_ITEM_SIZES = {"float32": 4, "bfloat16": 2, "int8": 1}


def whole_lines(floats: int) -> int:
    return floats + LINE - 1 & -LINE


class Tiling(NamedTuple):
    """A phase takes its units in `blocks` of so many `vectors`, each of so many `lanes`."""

    lanes: int
    vectors: int
    blocks: int

    @property
    def span(self) -> int:
        return self.lanes * self.vectors

    @property
    def padded(self) -> int:
        return self.span * self.blocks


@dataclass(frozen=True)
class Factor:
    """A row, and every matrix that it meets in one phase: as (blocks, depth, results, span)."""

    left: Slot
    depth: int
    results: list[tuple[Node, Matrix]]  # `slot` nodes
    weights: int  # where they start, in bytes
    scales: int  # likewise, for int8: (blocks, results, span)
    ahead: int | None  # where its products lie in memory, if they are done before the time loop


class StreamPlan:
    def __init__(self, target: Target, stage: Stage, weights: str, chunk: int) -> None:
        self.target, self.weights, self.chunk = target, weights, chunk
        self.sizes, self.softmax, self.output = stage.sizes, stage.softmax, stage.output
        self.sources, self.item_size = list(stage.sources), _ITEM_SIZES[weights]
        self.may_skip = stage.due is not None
        self._plan = plan = ScanPlan(stage.program)
        self.phases = plan.phases
        self.weight_bytes = 0
        self.floats = LINE  # of memory, whose first word counts the steps

        self.is_large = sum(m.size for m in stage.matrices.values()) * self.item_size > L1_BYTES
        self.tilings = {phase: self._tiling(phase) for phase in self.phases}
        self.factors = {phase: self._factors(phase) for phase in self.phases}
        self.products = {phase: self._products(phase) for phase in self.phases}
        kept = (*stage.vectors, *stage.program.states, *plan.temporaries)
        self.places = {buffer: self._reserve(buffer.slots * self.stride(buffer)) for buffer in kept}
        # A new state waits beside the old one, if a later phase may read that.
        self.waiting = {
            slot.buffer: self._reserve(self.stride(slot.buffer))
            for phase in self.phases[:-1]
            for slot, _ in phase.stores
            if slot.buffer.rows is Rows.STATE
        }

    def __repr__(self) -> str:
        settings = self.sizes, self.sources, list(self.places), self.weights, self.chunk
        return f"StreamPlan({self._plan}, {settings}, {self.softmax}, {self.may_skip})"

    def stride(self, buffer: Buffer) -> int:
        """From one slot to the next, in the stage's own memory."""
        widths = [t.padded for phase, t in self.tilings.items() if phase.width == buffer.width]
        return whole_lines(max([buffer.columns(self.sizes) // buffer.slots, *widths]))

    def bytes_of(self, depth: int, columns: int) -> int:
        return (depth + depth % 2 * (self.weights == "bfloat16")) * columns * self.item_size

    def _tiling(self, phase: Phase) -> Tiling:
        width = self.sizes[phase.width]
        lanes = min(self.target.lanes, max(4, 1 << (width - 1).bit_length()))
        count = -(-width // lanes)
        slots = sum(product.detail.slots for product in phase.products)
        rows, columns = self.target.tile
        sums = rows * columns - 2 * (self.weights == "bfloat16")  # unpacking takes registers too
        most = max(1, sums // slots) if slots else 4
        if self.is_large:  # walking back and forth over small blocks finds the last ones in L1
            most = min(most, max(1, count // 4))

        def loads(vectors: int) -> int:
            return -(-count // vectors) * (vectors * max(slots, 1) + 1)

        vectors = min(range(1, most + 1), key=loads)
        return Tiling(lanes, vectors, -(-count // vectors))

    def _factors(self, phase: Phase) -> list[Factor]:
        """The input's come first: they wait for no state, so the CPU can start on them early."""
        met: dict[Slot, list[tuple[Node, Matrix]]] = {}
        for product in phase.products:
            slots = [Node("slot", product, detail=i) for i in range(product.detail.slots)]
            for matrix, left in terms(product):
                met.setdefault(left, []).extend((slot, matrix) for slot in slots)
        factors = []
        for left in sorted(met, key=lambda left: left.buffer.rows is not Rows.INPUT):
            depth = left.buffer.columns(self.sizes)
            columns = len(met[left]) * self.tilings[phase].padded
            is_hoisted = self.is_large and left.buffer.rows is Rows.INPUT and depth >= 4
            is_hoisted &= not self.may_skip
            weights = self._reserve_bytes(self.bytes_of(depth, columns))
            scales = self._reserve_bytes(4 * columns * (self.weights == "int8"))
            ahead = self._reserve(self.chunk * columns) if is_hoisted else None
            factors.append(Factor(left, depth, met[left], weights, scales, ahead))
        return factors

    def _products(self, phase: Phase) -> dict[Node, int]:
        """Where each `slot` node's row lies in memory."""
        slots = dict.fromkeys(slot for factor in self.factors[phase] for slot, _ in factor.results)
        return {slot: self._reserve(self.tilings[phase].padded) for slot in slots}

    def _reserve(self, floats: int) -> int:
        start, self.floats = self.floats, self.floats + whole_lines(floats)
        return start

    def _reserve_bytes(self, count: int) -> int:
        start, self.weight_bytes = self.weight_bytes, self.weight_bytes + (count + 63 & -64)
        return start

    def pack(self, stage: Stage, out: NDArray[np.uint8]) -> None:
        rounded = {m: Rounded.of(matrix, self.weights) for m, matrix in stage.matrices.items()}
        for phase, factors in self.factors.items():
            for factor in factors:
                for part, start in enumerate((factor.weights, factor.scales)):
                    matrices: list[Any] = [rounded[matrix][part] for _, matrix in factor.results]
                    if matrices[0] is not None:
                        self._lay_out(phase, factor, matrices, out[start:])

    def _lay_out(self, phase: Phase, factor: Factor, matrices: list[Any], out: Any) -> None:
        if matrices[0].dtype == np.uint16:
            matrices = list(map(paired, matrices))
        tiling, width, depth = self.tilings[phase], self.sizes[phase.width], len(matrices[0])
        shape = tiling.blocks, depth, len(matrices), tiling.span
        blocks = np.ndarray(shape, matrices[0].dtype, out)
        padded = np.zeros((depth, tiling.padded), blocks.dtype)
        for place, ((slot, _), matrix) in enumerate(zip(factor.results, matrices, strict=True)):
            padded[:, :width] = matrix[:, slot.detail * width : (slot.detail + 1) * width]
            blocks[:, :, place] = padded.reshape(depth, tiling.blocks, -1).swapaxes(0, 1)


def paired(matrix: NDArray[np.uint16]) -> NDArray[np.uint32]:
    """Each odd row of bfloat16 in the upper halves of the row before."""
    pairs = matrix[::2].astype(np.uint32)
    pairs[: len(matrix) // 2] |= matrix[1::2].astype(np.uint32) << 16
    return pairs
