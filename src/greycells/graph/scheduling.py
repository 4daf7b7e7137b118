"""Split a step into phases, each of which can work on any unit without looking at the others.

A matrix product or a sum reads a whole row, so the row must be complete, and in memory, before
it starts. Everything elementwise is fused into the phase of the latest thing that it reads.
"""

from collections import defaultdict
from dataclasses import dataclass

from greycells.forking import cached_property
from greycells.graph.node import Node, ordered, substitute
from greycells.graph.program import Buffer, Program, Rows, Slot, Store, width_classes, worth_storing


@dataclass(frozen=True, eq=False)
class Phase:
    """Stores of one width class. Either every value is a `sum`, or none holds a sum.

    A product's arguments are all loads, of the first slot of the row to multiply.
    """

    width: int
    stores: tuple[Store, ...]

    @cached_property
    def nodes(self) -> list[Node]:
        """What is computed unit by unit."""
        return ordered((node for _, node in self.stores), stop=lambda node: node.op == "product")

    @property
    def products(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "product"]

    @property
    def sums(self) -> bool:
        return self.stores[0][0].buffer.width is None


def schedule(program: Program) -> list[Phase]:
    widths = width_classes(program.nodes)
    level = _levels(program.nodes)
    stores = list(program.stores)
    homes = {node: slot for slot, node in stores if _can_reload(slot, node, widths)}

    def keep(node: Node) -> None:
        if node not in homes:
            homes[node] = Buffer(f"temporary {len(stores)}", Rows.TEMPORARY, widths[node]).slot()
            stores.append((homes[node], node))

    operands: dict[Node, Node] = {}
    for node in program.nodes:
        if node.op == "sum":
            keep(node)
        elif node.op == "product":
            for arg in node.args:
                if arg.op == "join":
                    operands[arg] = _joined(arg, program).load()
                elif arg.op != "load":
                    keep(arg)
    crossing = [
        arg
        for node in program.nodes
        for arg in node.args
        if level[arg] < level[node] and node.op not in ("product", "join")
    ]
    for node in worth_storing(crossing, homes):
        keep(node)

    groups: dict[tuple[int, int], list[Store]] = defaultdict(list)
    for slot, node in stores:
        if slot.buffer.width is None:
            groups[level[node] - 1, node.detail].append((slot, node))
        else:
            groups[level[node], slot.buffer.width].append((slot, node))

    phases = []
    for (now, width), group in sorted(groups.items()):
        earlier = {node: slot.load() for node, slot in homes.items() if _before(node, now, level)}
        slots, nodes = zip(*group, strict=True)
        values = substitute(nodes, earlier | operands)
        phases.append(Phase(width, tuple(zip(slots, values, strict=True))))
    return phases


def _levels(nodes: list[Node]) -> dict[Node, int]:
    """When each value is ready. Levels are even; sums are taken at the odd ones between."""
    level: dict[Node, int] = {}
    for node in nodes:
        if node.op == "product":
            level[node] = max(0 if arg.op == "load" else level[arg] + 2 for arg in node.args)
        else:
            latest = max((level[arg] for arg in node.args), default=0)
            level[node] = latest + 2 if node.op == "sum" else latest
    return level


def _before(node: Node, now: int, level: dict[Node, int]) -> bool:
    computed_at = level[node] - 1 if node.op == "sum" else level[node]
    return computed_at < now


def _can_reload(slot: Slot, node: Node, widths: dict[Node, int | None]) -> bool:
    """Whether a later phase can read the node back from this store of it."""
    fits = widths[node] == slot.buffer.width
    return fits and slot.buffer.rows is Rows.POSITION and node.op != "load"


def _joined(join: Node, program: Program) -> Slot:
    """The first slot of a buffer in which the program stores exactly these values."""
    rows: dict[Buffer, list[Node]] = defaultdict(list)
    for slot, node in program.stores:
        if slot.buffer.rows is Rows.POSITION:
            rows[slot.buffer].append(node)
    return next(buffer for buffer, nodes in rows.items() if tuple(nodes) == join.args).slot()
