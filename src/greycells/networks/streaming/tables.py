"""With a small vocabulary, the first stage's products are computed once for each token."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.stages import Rounded, Stage
from greycells.graph.node import Node, ordered, rebuilt
from greycells.graph.program import Program


def tabulated(stage: Stage, table: Array, weights: str) -> tuple[Stage, Array]:
    """The first stage with its input's products looked up, and the table that holds them."""
    ((x, _),) = stage.sources.items()
    load = x.slot().load()
    users = [node for node in stage.program.nodes if load in node.args]
    is_stored = any(node is load for _, node in stage.program.stores)
    products = [n for n in users if n.op == "product" and n.args.count(load) == 1]
    if is_stored or products != users or len({p.detail.width for p in products}) != 1:
        return stage, table

    starts = dict(zip(products, accumulate([0, *(p.detail.slots for p in products)]), strict=False))
    looked_up = x._replace(width=users[0].detail.width, slots=sum(p.detail.slots for p in users))
    new: dict[Node, Node] = {}
    for node in ordered(node for _, node in stage.program.stores):
        new[node] = rebuilt(node, [new[arg] for arg in node.args])
        if node.op == "slot" and (product := node.args[0]) in starts:
            terms = zip(product.detail.matrices, new[product].args, strict=True)
            rest = {matrix: arg for matrix, arg in terms if arg is not load}
            new[node] = looked_up.slot(starts[product] + node.detail).load()
            if rest:
                detail = product.detail._replace(matrices=tuple(rest))
                others = Node("product", *rest.values(), detail=detail)
                new[node] += Node("slot", others, detail=node.detail)

    program = Program(tuple((slot, new[node]) for slot, node in stage.program.stores))
    gone = [product.detail.matrices[product.args.index(load)] for product in products]
    matrix = np.hstack([Rounded.of(stage.matrices[m], weights).restored() for m in gone])
    matrices = {m: stage.matrices[m] for m in program.matrices}
    stage = replace(stage, program=program, sources={looked_up: 0}, matrices=matrices)
    return stage, np.einsum("ti,io->to", table, matrix)  # not BLAS, whose threads spin afterwards
