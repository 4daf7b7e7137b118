"""A network's graph from a file is refused, or its kernels compute what the reference does."""

import numpy as np
import pytest

from greycells import InputError, Network, concat, pool
from greycells.backends import make_backend
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.executor import Executor
from greycells.networks.graph import MAX_OPERATIONS, Graph
from greycells.networks.tracing import trace
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import from_plain, to_plain

COMPILED = 0.1  # the share of the valid cases, since compiling takes far longer than the rest
LARGEST = 10_000  # weights, and values in a row, of a network that is worth running


def internal(p, x):
    """The operations that only tasks and imports use."""
    h = p.recurrent("a", applied(ops.Flip(), x), size=2, bidirectional=True)
    tail = applied(ops.Flatten(), applied(ops.Tail(2), applied(ops.Attention(), h, h, x)))
    return concat(applied(ops.Repeat(2), tail), applied(ops.Last(reversed=2), h), pool(x, "max"))


@pytest.fixture(scope="module")
def graphs(random_network_parts):
    case, blocks, endings = random_network_parts
    cases = (
        case(
            None if i % 3 else 3, [(block, 2, 2), (blocks[i - 4], 3, 3)], endings[i % len(endings)]
        )
        for i, block in enumerate(blocks)
    )
    found = [each.network().graph for each in cases] + [trace(internal, {"x": ops.Input(3)})] * 4
    return [to_plain(graph) for graph in found]


def rewired(rng, graph, graphs):
    """Changes that keep the graph well formed, and so reach the checks behind the reader."""
    vertices = [dict(vertex) for vertex in graph["vertices"]]
    for _ in range(rng.randint(1, 2)):
        vertex = vertices[place := rng.randrange(1, len(vertices))]
        operation, kind = vertex["operation"], rng.random()
        if kind < 0.4:
            vertex["args"] = [rng.choice([arg, rng.randrange(place)]) for arg in vertex["args"]]
        elif kind < 0.7:
            other = rng.choice(rng.choice(graphs)["vertices"])
            vertices[place] = other | {"args": rng.choices(range(place), k=len(other["args"]))}
        elif numbers := [key for key, value in operation.items() if type(value) is int]:
            vertex["operation"] = operation | {rng.choice(numbers): rng.randrange(7)}
    return graph | {"vertices": vertices, "outputs": [rng.choice([*graph["outputs"], place])]}


def inputs_of(graph):
    def one(found):
        shape, rng = (2, 5)[: 1 + found.axis.is_time], np.random.default_rng(0)
        if found.kind == "tokens":
            return rng.integers(found.width, size=shape)
        if found.kind == "bags":
            return rng.integers(found.width, size=(*shape, 2)), np.ones((*shape, 2))
        return rng.standard_normal((*shape, found.width), np.float32)

    arrays = tuple(one(graph.types[value]) for value in graph.inputs)
    return arrays[0] if len(arrays) == 1 else arrays


def test_network_graphs(fuzz, changed_json, graphs):
    def attempt(rng):
        original = rng.choice(graphs)
        plain = (
            changed_json(rng, original) if rng.random() < 0.4 else rewired(rng, original, graphs)
        )
        graph = from_plain(plain, Graph)
        count = Executor(graph, make_backend("float64")).parameters.count
        if max(count, *(found.width for found in graph.types)) > LARGEST:
            Network(graph, weights={})  # as a file would, which must not allocate for them
            return
        x, results = inputs_of(graph), []
        for precision in ["float64"] + ["float32"] * (rng.random() < COMPILED):
            net = Network(graph, precision=precision, seed=0)
            with np.errstate(all="ignore"):
                outputs, state, backward = net.vjp(x, lengths=[5, 0])
                backward(outputs, state)
                net.trace(x, state)
            results.append((outputs[0] if isinstance(outputs, tuple) else outputs)[0])
        if (np.abs(results[0]) < 1e3).all():  # beside a huge value, float32 loses the small ones
            np.testing.assert_allclose(results[-1], results[0], 1e-2, 1e-2)
        if len(results) > 1:
            net.stream(batch=2).process(x)

    fuzz(attempt, 400)


def forged(*vertices):
    listed = [{"operation": operation, "args": args} for operation, args in vertices]
    graph = {"vertices": listed, "outputs": [len(listed) - 1], "names": {"x": 0}}
    return ModelFile("network", {"graph": graph, "precision": "float32"}, {})


X, IDS = ({"op": "Input", "width": 4, "kind": kind} for kind in ("numbers", "tokens"))
STRIDE = {"op": "Stride", "stride": 2}


@pytest.mark.parametrize(
    ("vertices", "message"),
    [
        ([(X, []), ({"op": "Slice", "start": 2, "stop": 5}, [0])], "outside"),
        ([(X, []), ({"op": "Flip"}, [1])], "too early"),
        ([(X, []), ({"op": "Flip"}, [0, 0])], "cannot read 2"),
        ([(X, []), ({"op": "System"}, [0])], "Invalid value 'System'"),
        ([(IDS, []), ({"op": "Embedding", "name": "e", "tokens": 3, "size": 2}, [0])], "up to 3"),
        ([(IDS, []), ({"op": "Softmax"}, [0])], "reads numbers"),
        ([(X, []), (STRIDE, [0]), (STRIDE, [0]), ({"op": "Flip"}, [0])], "made twice"),
        ([(X, []), ({"op": "Repeat", "times": 2**24}, [0])], "limit"),
        ([(X, []), ({"op": "Elementwise", "terms": [{"op": "exp", "args": [0]}]}, [0])], "later"),
        ([(X, []), *[({"op": "Flip"}, [0])] * MAX_OPERATIONS], "length <= 4096"),
    ],
)
def test_a_forged_graph_is_refused_as_it_is_opened(vertices, message):
    with pytest.raises(InputError, match=message):
        Network.from_file(forged(*vertices))
