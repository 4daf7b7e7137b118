"""A cell's equations, written out again from its graph."""

from collections import Counter
from typing import NamedTuple

from greycells.graph.cell import INPUT, Cell
from greycells.graph.node import Node, ordered

OPERATORS = {"add": "+", "subtract": "−", "multiply": "⊙", "divide": "/", "matmul": "@"}
LEARNED_ARRAYS = {"vector": "v", "matrix": "M"}
FUNCTIONS = {"sigmoid": "σ", "maximum": "max", "minimum": "min", "layer_norm": "norm"}
SUM, PRODUCT, ATOM = range(3)  # how tightly an expression holds together


class Piece(NamedTuple):
    text: str
    role: str = "plain"  # or "input", "gate", "state", "weight" or "part"
    subscript: str = ""


class Expression(NamedTuple):
    pieces: list[Piece]
    binding: int = ATOM


def equations(cell: Cell) -> list[tuple[Piece, list[Piece]]]:
    """Left and right sides: of each gate and state, and of each other value that is used twice."""
    known = {INPUT: Expression([Piece("x", "input", "t")])}
    for old, state in zip(cell.old_states, cell.states, strict=True):
        known[old] = Expression([Piece(state.name, "state", "t−1")])
    named = [(state.new, Piece(state.name, "state", "t")) for state in cell.states]
    states = {state.new for state in cell.states}
    named += [(gate, Piece(name, "gate")) for name, gate in cell.gates if gate not in states]
    named += [] if cell.readout is None else [(cell.readout, Piece("y", "state", "t"))]
    uses = Counter(arg for node in cell.nodes for arg in node.args)

    lines, parts = [], 0
    # The output last, and each gate just before what it acts on.
    for node in ordered([*(state.new for state in reversed(cell.states)), *cell.nodes]):
        expression = known.get(node) or _written(node, [known[arg] for arg in node.args])
        names = [name for value, name in named if value is node]
        if not names and node.args and uses[node] > 1:
            parts += 1
            names = [Piece("a", "part", str(parts))]
        lines += [(name, expression.pieces) for name in names]
        known.setdefault(node, Expression(names[:1]) if names else expression)
    return lines


def _written(node: Node, args: list[Expression]) -> Expression:
    if node.op == "constant":
        text = f"{node.detail:g}".replace("-", "−")
        return Expression([Piece(text)], SUM if node.detail < 0 else ATOM)
    if node.op in LEARNED_ARRAYS:
        return Expression([Piece(LEARNED_ARRAYS[node.op], "weight", node.detail.name)])
    if node.op in ("column", "row", "slice"):
        return Expression([*_bracketed(args[0], ATOM), Piece(f"[{_index(node)}]")])
    if node.op in ("linear", "conv"):
        read = _listed("[" if node.op == "linear" else " ∗ [", args, "]")
        weight = [Piece("W", "weight", node.detail.name), *read]
        if node.detail.bias is None:
            return Expression(weight)
        return Expression([*weight, Piece(" + "), Piece("b", "weight", node.detail.name)], SUM)
    if node.op in OPERATORS:
        binding = SUM if node.op in ("add", "subtract") else PRODUCT
        left = _bracketed(args[0], binding + (node.op == "matmul"))
        right = _bracketed(args[1], binding + (node.op != "add"))
        return Expression([*left, Piece(f" {OPERATORS[node.op]} "), *right], binding)
    call = _listed(f"{FUNCTIONS.get(node.op, node.op)}(", args, ")")
    if node.op == "layer_norm" and len(args) > 1:
        call[-1] = Piece(")", subscript=str(node.detail + 1))
    if node.op == "sum" and node.detail is not None:
        call[-1] = Piece(f", axis={node.detail})")
    return Expression(call)


def _index(node: Node) -> str:
    if node.op == "slice":
        return ":".join("" if end is None else str(end) for end in node.detail[:2])
    return ":, None" if node.op == "column" else "None, :"


def _listed(opening: str, args: list[Expression], closing: str) -> list[Piece]:
    pieces = [piece for arg in args for piece in (Piece(", "), *arg.pieces)]
    return [Piece(opening), *pieces[1:], Piece(closing)]


def _bracketed(expression: Expression, binding: int) -> list[Piece]:
    return expression.pieces if expression.binding >= binding else _listed("(", [expression], ")")
