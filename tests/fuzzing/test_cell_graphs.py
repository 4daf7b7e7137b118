"""A cell's graph from a file is refused, or its kernels compute what the reference does."""

import numpy as np

import greycells as gc
from greycells import Recurrent
from greycells.cells import CELLS
from greycells.graph.operations import ELEMENTWISE
from greycells.graph.serialising import cell_from_json, cell_to_json


@gc.cell
def everything(p, x, memory, h):
    key = gc.rms_norm(p.conv("mixed", p.linear("key", x[1:], h), kernel=2, groups="depthwise"))
    value = gc.concat(p.linear("value", x, size=2, shared=True), (key @ h).sum())
    memory = (
        gc.where(key[None, :] > 0, p.matrix("decay"), 0.5) * memory + value[:, None] * key[None, :]
    )
    return (
        memory @ key,
        memory,
        gc.sin(value @ memory + memory.sum(axis=0) * p.vector("gain", trainable=False)),
    )


GRAPHS = [cell_to_json(cell) for cell in [*CELLS.values(), *[everything] * 8]]
SHAPING = {"column": 1, "row": 1, "sum": 1, "matmul": 2, "concat": 2}
COMPILED = 0.02  # the share of the cases, since compiling takes a thousand times as long


def rewired(rng, graph):
    """Changes that keep the graph well formed, and so reach the stages behind the reader."""
    nodes, states = [dict(node) for node in graph["nodes"]], [dict(s) for s in graph["states"]]
    for _ in range(rng.randint(1, 4)):
        node = nodes[place := rng.randrange(1, len(nodes))]
        kind = rng.random()
        if kind < 0.5:
            node["args"] = [rng.choice([arg, rng.randrange(place)]) for arg in node["args"]]
        elif kind < 0.6:
            op, arity = rng.choice(list(SHAPING.items()))
            nodes[place] = {"op": op, "args": rng.choices(range(place), k=arity)}
        elif kind < 0.8:
            op = rng.choice(list(ELEMENTWISE))
            nodes[place] = {"op": op, "args": rng.choices(range(place), k=ELEMENTWISE[op].arity)}
        elif kind < 0.85:
            nodes[place] = {"op": "constant", "args": [], "value": rng.choice([0.0, 1.0, -2.5])}
        elif kind < 0.9 and node["op"] == "linear":
            node["size"] = rng.choice([1, 3, 5])
        else:
            rng.choice(states)["new"] = rng.randrange(len(nodes))
    return graph | {"nodes": nodes, "states": states}


def test_cell_graphs(fuzz, changed_json):
    def attempt(rng):
        graph = {key: value for key, value in rng.choice(GRAPHS).items() if key != "inits"}
        cell = cell_from_json(rng.choice([changed_json, rewired])(rng, graph))
        assert cell_from_json(cell_to_json(cell)) == cell
        if any((getattr(node.detail, "size", 0) or 0) > 100 for node in cell.nodes):
            Recurrent(cell, 3, 3, weights={})  # as a file would, which must not allocate for them
        x, results = np.random.default_rng(0).normal(size=(2, 3, rng.choice([3, 5]))), []
        heads = rng.choice([1, 1, 3])
        for precision in ["float64"] + ["float32"] * (rng.random() < COMPILED):
            layer = Recurrent(cell, x.shape[2], 3, heads=heads, precision=precision, seed=0)
            with np.errstate(all="ignore"):
                outputs, _, backward = layer.vjp(x, lengths=[3, 2])
                assert backward(outputs)[0].shape == x.shape
                layer.trace(x) if precision == "float64" else None
            results.append(outputs[:, 0])  # later steps may magnify rounding without bound
        tame = np.abs(results[0]) < 1e3
        assert np.isclose(results[-1], results[0], 1e-2, 1e-2)[tame].all()

    fuzz(attempt, 200)
