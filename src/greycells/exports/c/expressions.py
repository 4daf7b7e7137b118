"""A graph of elementwise operations as C statements on vectors."""

from collections import Counter
from collections.abc import Callable, Iterable

from greycells.exports.c.source import Source, number
from greycells.graph.node import Node, ordered
from greycells.graph.operations import ACTIVATIONS

LONGEST = 48  # characters of an expression that is written where it is used

_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


def expressions(
    code: Source, roots: Iterable[Node], leaf: Callable[[Node], str | None]
) -> list[str]:
    """The roots, in terms of variables that are defined here. `leaf` spells what is not computed.

    Any operation but the four of arithmetic is the function of its name in arithmetic.h.
    """
    roots = list(roots)
    nodes = ordered(roots, stop=lambda node: leaf(node) is not None)
    uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    known: dict[Node, str] = {}
    compound: set[Node] = set()  # what needs brackets beside an operator
    names: Counter[str] = Counter()
    for node in nodes:
        if (text := leaf(node)) is not None:
            pass
        elif node.op == "constant":
            text = f"model_all({number(node.detail)})"
        elif node.op in ("broadcast", "transpose"):  # which only say how a leaf is read
            text = f"({known[node.args[0]]})" if node.args[0] in compound else known[node.args[0]]
        elif node.op in _OPERATORS:
            a, b = (f"({known[arg]})" if arg in compound else known[arg] for arg in node.args)
            text = f"{a} {_OPERATORS[node.op]} {b}"
        else:
            text = f"model_{node.op}({', '.join(known[arg] for arg in node.args)})"
        is_shared = uses[node] > 1 and node.op != "constant"
        if is_shared or node in roots or node.op in ACTIVATIONS or len(text) > LONGEST:
            names[stem := "gate" if node.op == "sigmoid" else "v"] += 1
            known[node] = f"{stem}{names[stem]}"
            code.line(f"const model_vector {known[node]} = {text};")
        else:
            known[node] = text
            if node.op in _OPERATORS or (node.op == "slot" and text.count("model_get") > 1):
                compound.add(node)
    return [known[root] for root in roots]
