"""What a scan's kernel and its caller must agree on: the phases, and the order of the arrays."""

from greycells.graph.node import Node, ordered, outline
from greycells.graph.program import Buffer, Matrix, Program, Rows, Slot
from greycells.graph.scheduling import Phase, schedule

MOST_ROWS = 64  # in a chunk, which is what shares one pass over the weights


class ScanPlan:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.phases = schedule(program)
        self.products = [product for phase in self.phases for product in phase.products]
        self.matrices = list(dict.fromkeys(program.matrices))

        nodes = ordered(node for phase in self.phases for _, node in phase.stores)
        slots = [slot for phase in self.phases for slot, _ in phase.stores]
        slots += [node.detail for node in nodes if node.op == "load"]
        buffers = list(dict.fromkeys(slot.buffer for slot in slots))
        self.results = [*program.written, *program.states]
        self.temporaries = [b for b in buffers if b.rows is Rows.TEMPORARY]
        self.reads = [b for b in buffers if b not in (*program.written, *self.temporaries)]

        # In each product, the input's term may have been multiplied ahead of the time loop.
        self.input_matrices: dict[Matrix, Buffer] = {}
        for product in self.products:
            matrix, factor = terms(product)[0]
            if factor.buffer.rows is Rows.INPUT:
                self.input_matrices[matrix] = factor.buffer

        self.upcoming = {phase: self._upcoming(phase) for phase in self.phases if phase.products}

    def _upcoming(self, phase: Phase) -> tuple[list[Slot], list[Slot]]:
        """The positions' slots used from this phase to the next product: now, and a step later."""
        count, first = len(self.phases), self.phases.index(phase)
        used: tuple[dict[Slot, None], ...] = ({}, {})
        for later in range(first, first + count + 1):
            other = self.phases[later % count]
            if later > first and other.products:
                factors = [factor for product in other.products for _, factor in terms(product)]
                inputs = [factor for factor in factors if factor.buffer.rows is Rows.INPUT]
                used[later // count].update(dict.fromkeys(inputs))
                break
            slots = [node.detail for node in other.nodes if node.op == "load"]
            slots += [slot for slot, _ in other.stores]
            far = [slot for slot in slots if slot.buffer.rows in (Rows.POSITION, Rows.INPUT)]
            used[later // count].update(dict.fromkeys(far))
        return list(used[0]), list(used[1])

    def __repr__(self) -> str:
        slots, nodes = zip(*self.program.stores, strict=True)
        return f"ScanPlan({slots}, {outline(nodes)}, {self.program.backward})"


def terms(product: Node) -> list[tuple[Matrix, Slot]]:
    """A product's matrices, each with where its left factor lies. The input's comes first."""
    pairs = zip(product.detail.matrices, (arg.detail for arg in product.args), strict=True)
    return sorted(pairs, key=lambda pair: pair[1].buffer.rows is not Rows.INPUT)
