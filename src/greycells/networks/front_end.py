"""Put the front end for sound before a network of spectrogram frames, or take it off again."""

from greycells.networks import operations as ops
from greycells.networks.graph import Graph, Vertex
from greycells.networks.operations.log_mel import MelSpectrogram
from greycells.storage.structs import require


def with_front_end(graph: Graph, mel: MelSpectrogram) -> Graph:
    """The graph standardizes its one input. The result reads samples, and has the same weights."""
    scaling = graph.vertices[1].operation
    assert isinstance(scaling, ops.Standardize)
    front = (
        Vertex(ops.Input(1)),
        Vertex(ops.Stride(mel.stride), (0,)),
        Vertex(ops.LogMel(mel, scaling.centre, scaling.spread), (0, 1)),
    )
    return _beginning_with(front, graph, replaced=2)


def without_front_end(graph: Graph, mel: MelSpectrogram) -> Graph:
    """The graph that `with_front_end` was given."""
    found = dict(graph.all(ops.LogMel))
    fits = list(found) == [2] and found[2].mel == mel and graph.vertices[2].args == (0, 1)
    fits &= all(arg >= 2 for vertex in graph.vertices[3:] for arg in vertex.args)
    require(fits, "Its network does not begin with its schema's spectrogram.")
    front = (
        Vertex(ops.Input(mel.bands, "raw")),
        Vertex(ops.Standardize(found[2].centre, found[2].spread), (0,)),
    )
    return _beginning_with(front, graph, replaced=3)


def _beginning_with(front: tuple[Vertex, ...], graph: Graph, replaced: int) -> Graph:
    def moved(value: int) -> int:
        return value and value + len(front) - replaced

    rest = (Vertex(v.operation, tuple(map(moved, v.args))) for v in graph.vertices[replaced:])
    names, shown = ({k: moved(v) for k, v in each.items()} for each in (graph.names, graph.shown))
    return Graph((*front, *rest), tuple(map(moved, graph.outputs)), names, shown)
