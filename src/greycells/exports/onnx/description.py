"""The network's own graph in an export's metadata, from which it can be imported again."""

import json
from hashlib import sha256
from typing import Any

import numpy as np
from onnx import GraphProto

from greycells.networks.graph import Graph, Vertex
from greycells.storage.structs import from_plain, to_plain

KEY = "chain"
_DTYPES = {"float32": np.float32, "float64": np.float64, "int32": np.int32}


def description(graph: Graph, exported: GraphProto) -> dict[str, Any]:
    plain = to_plain(_needed_part(graph))
    plain = json.loads(json.dumps(plain, default=lambda a: {a.dtype.name: a.tolist()}))
    return {"graph": plain, "digest": digest(plain, exported)}


def described_graph(described: dict[str, Any], exported: GraphProto) -> Graph | None:
    """None if the file has been edited since, when the description may no longer be true."""
    if described["digest"] != digest(described["graph"], exported):
        return None
    return from_plain(json.loads(json.dumps(described["graph"]), object_hook=_array), Graph)


def digest(plain: object, exported: GraphProto) -> str:
    found = sha256(json.dumps(plain).encode())
    for part in (*exported.node, *exported.initializer, *exported.input, *exported.output):
        found.update(part.SerializeToString(deterministic=True))
    return found.hexdigest()


def _array(fields: dict[str, Any]) -> Any:
    match list(fields.items()):
        case [(dtype, list(values))] if dtype in _DTYPES:
            return np.array(values, _DTYPES[dtype])
    return fields


def _needed_part(graph: Graph) -> Graph:
    """Without layers that only a trace shows, whose weights the export does not hold."""
    kept = sorted({*graph.inputs, *graph.needed(graph.outputs)})
    place = {value: index for index, value in enumerate(kept)}
    vertices = (graph.vertices[value] for value in kept)
    return Graph(
        tuple(Vertex(v.operation, tuple(place[arg] for arg in v.args)) for v in vertices),
        tuple(place[value] for value in graph.outputs),
        {name: place[value] for name, value in graph.names.items() if value in place},
        {name: place[value] for name, value in graph.shown.items() if value in place},
    )
