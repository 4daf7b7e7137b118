"""What all kinds of scan kernel share: their arguments, and where a slot's values lie.

A kernel works on tiles, whose rows it describes in these variables, each of the shape (rows, 1):

    live       whether the row has this step
    sequence   its index in the batch
    position   the step's row in the buffers
    token      the input's row
"""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, NamedTuple

from greycells.backends.cuda.source import Source, constant
from greycells.backends.cuda.tiling import LoopMatrix
from greycells.graph.linearity import is_input
from greycells.graph.node import Node
from greycells.graph.program import Buffer, Matrix, Program, Rows, Slot
from greycells.graph.scheduling import schedule

_ROW = {Rows.INPUT: "token", Rows.POSITION: "position", Rows.SEQUENCE: "sequence"}
_NUMBERS = ("batch", "stride", "step", "stage")

Matrices = tuple[Matrix, ...]  # that multiply the same operand


class Argument(NamedTuple):
    """An array that a kernel takes: a buffer or a matrix, in one of the roles that `scan` knows."""

    role: str
    of: Any


class ScanKernel(NamedTuple):
    function: Any
    arguments: list[Argument]
    tiles: int  # across the widest value
    launches: tuple[list[Matrices], ...] = ()  # of one step, each with the products that follow it
    has_barriers: bool = False  # whether blocks wait for each other, and so must all run at once


class Columns(NamedTuple):
    """A tile's units: an expression, and a number that they all lie below."""

    units: str
    end: int

    def mask(self, width: int) -> str:
        return "live" if width >= self.end else f"live & ({self.units} < {width})"


class ScanSource(Source):
    def __init__(self, program: Program, sizes: tuple[int, ...], has_tokens: bool) -> None:
        super().__init__()
        self.program, self.sizes, self.has_tokens = program, sizes, has_tokens
        self._arguments: dict[Argument, str] = {}

    def array(self, role: str, of: Hashable) -> str:
        return self._arguments.setdefault(Argument(role, of), f"a{len(self._arguments)}")

    def row_of(self, role: str, of: Hashable, row: str) -> str:
        """The address of a row. Row numbers are 64-bit."""
        name = self.array(role, of)
        return f"{name} + {row} * {name}_stride"

    def find_positions(self, step: str) -> None:
        self.line(f"position = start + {step}.to(tl.int64) * stride")
        token = "tl.load(tokens + position, live, 0).to(tl.int64)"
        self.line(f"token = {token if self.has_tokens else 'position'}")

    def width(self, slot: Slot) -> int:
        return slot.buffer.columns(self.sizes) // slot.buffer.slots

    def rows(self, slot: Slot, storing: bool) -> str:
        """The addresses at which the slot's rows begin."""
        buffer = slot.buffer
        role = "result" if buffer in self.program.written else "given"
        return self.row_of(role, buffer, _ROW.get(buffer.rows, "0 * sequence"))

    def start_of(self, slot: Slot, storing: bool = False) -> str:
        """The addresses of the slot's first unit."""
        return f"{self.rows(slot, storing)} + {slot.place * self.width(slot)}"

    def place(self, slot: Slot, columns: Columns, storing: bool = False) -> tuple[str, str]:
        """The addresses of a tile of a slot, and which of them to touch."""
        start = self.start_of(slot, storing)
        if slot.buffer.width is None:
            return start, "live"
        return f"{start} + {columns.units}", columns.mask(self.width(slot))

    def leaf(self, node: Node, columns: Columns) -> str:
        """A value that is fetched, and not computed."""
        if node.op == "slot":
            return self._from_input(node, columns)
        if node.op == "units":
            return constant(self.sizes[node.detail])
        slot = node.detail
        if slot.buffer.rows is Rows.SHARED:
            start = f"{self.array('given', slot.buffer)} + {slot.place * self.width(slot)}"
            return f"tl.load({start} + {columns.units}, {columns.units} < {self.width(slot)}, 0.0)"
        return "tl.load({}, {}, 0.0)".format(*self.place(slot, columns))

    def streams(self, node: Node) -> bool:
        """Whether a value has a row for each step, which is there before the scan begins."""
        if node.op == "slot":
            return any(map(is_input, node.args[0].args))
        if node.op != "load" or node.detail.buffer in self.program.written:
            return False
        return node.detail.buffer.rows in (Rows.INPUT, Rows.POSITION)

    def store(self, slot: Slot, value: str, columns: Columns) -> None:
        addresses, mask = self.place(slot, columns, storing=True)
        self.line(f"tl.store({addresses}, {value}, {mask})")

    def _from_input(self, slot: Node, columns: Columns) -> str:
        """The part of a product's slot that was multiplied out before the scan."""
        (product,) = slot.args
        width = self.sizes[product.detail.width]
        rest = f"{slot.detail * width} + {columns.units}, {columns.mask(width)}, 0.0"
        loads = [
            f"tl.load({self.row_of('table', matrix, 'token')} + {rest})"
            for arg, matrix in zip(product.args, product.detail.matrices, strict=True)
            if is_input(arg)
        ]
        return " + ".join(loads) or constant(0)

    def start_totals(self, rows: int, units: int) -> dict[Slot, str]:
        slots = (slot for slot, _ in self.program.stores if slot.buffer.rows is Rows.TOTAL)
        return {slot: self.let(f"tl.full([{rows}, {units}], 0.0, tl.float32)") for slot in slots}

    def add_to_total(self, total: str, slot: Slot, value: str, columns: Columns) -> None:
        self.line(f"{total} += tl.where({columns.mask(self.width(slot))}, {value}, 0.0)")

    def finish_totals(self, totals: dict[Slot, str], units: str) -> None:
        """Each group of rows has its own row of totals, so that no two blocks add to one place."""
        for slot, total in totals.items():
            start = self.row_of("result", slot.buffer, "group.to(tl.int64)")
            at = self.let(f"{start} + {slot.place * self.width(slot)} + {units}")
            mask = f"{units} < {self.width(slot)}"
            self.line(
                f"tl.store({at}, tl.load({at}, {mask}) + tl.sum({total}, 0)[None, :], {mask})"
            )

    def finished(self, name: str, tiles: int) -> ScanKernel:
        arrays = [part for a in self._arguments.values() for part in (a, f"{a}_stride")]
        parameters = [*_NUMBERS, "order", "tokens", "arrivals", *arrays]
        # Rows of such a width are not aligned, so their addresses are no reason to compile anew.
        unaligned = [
            part
            for (_, of), a in self._arguments.items()
            if isinstance(of, Buffer) and self.width(of.slot()) % 4
            for part in (a, f"{a}_stride")
        ]
        function = self.kernel(name, parameters, varying=[*_NUMBERS, *unaligned])
        return ScanKernel(function, list(self._arguments), tiles)


class SequenceSource(ScanSource):
    """A kernel in which a block has one sequence, number `group`, and carries its states."""

    def take_one_sequence(self) -> None:
        self.line(
            "entry = order + 3 * group.to(tl.int64)",
            "index, start, length = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)",
        )

    def load_states(self) -> dict[Buffer, str]:
        return {
            state: self.let("tl.load({}, {}, 0.0)".format(*self._state("given", state)))
            for state in self.program.states
        }

    def store_step(
        self, value: Callable[[Node], str], totals: dict[Slot, str], columns: Columns
    ) -> None:
        """All of a step's stores but the states'."""
        for slot, node in self.program.stores:
            if slot in totals:
                self.add_to_total(totals[slot], slot, value(node), columns)
            elif slot.buffer.rows is not Rows.STATE:
                self.store(slot, value(node), columns)

    def store_states(self, carried: dict[Buffer, str]) -> None:
        for state, value in carried.items():
            addresses, mask = self._state("result", state)
            self.line(f"tl.store({addresses}, {value}, {mask})")

    def _state(self, role: str, state: Buffer) -> tuple[str, str]:
        return (
            f"{self.row_of(role, state, 'index')} + units",
            f"units < {state.columns(self.sizes)}",
        )


@cache
def loop_matrices(program: Program, sizes: tuple[int, ...]) -> tuple[LoopMatrix, ...]:
    found = {}
    for product in (product for phase in phases_of(program) for product in phase.products):
        slots, width = product.detail.slots, sizes[product.detail.width]
        for operand, matrix in in_the_loop(product):
            buffer = operand.detail.buffer
            factors = buffer.slots if matrix.transposed else 1
            depth = factors * buffer.columns(sizes) // buffer.slots
            found[matrix] = LoopMatrix(matrix, depth, slots, width, factors)
    return tuple(found.values())


def widest(program: Program, sizes: tuple[int, ...]) -> int:
    """The most units in any value that a step stores, be it only for a later phase."""
    return max(sizes[phase.width] for phase in phases_of(program))


phases_of = cache(schedule)


def in_the_loop(product: Node) -> list[tuple[Node, Matrix]]:
    """The arguments of a product that must wait for their step, with their matrices."""
    pairs = zip(product.args, product.detail.matrices, strict=True)
    return [(arg, matrix) for arg, matrix in pairs if not is_input(arg)]
