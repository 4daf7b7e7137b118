"""The translator's graph: an encoder, and a decoder with attention.

Attention sits between two recurrent decoders and feeds nothing back into the lower one. So in
training each still runs over whole sentences in one scan.
"""

from dataclasses import replace

from greycells.graph.node import Node
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters, concat, pool
from greycells.networks.tracing import trace
from greycells.networks.types import SEQUENCE, SHARED
from greycells.storage.structs import require
from greycells.tasks.body import Body, in_whole_heads, task_dropout
from greycells.tasks.interface import require_interface

MEMORY = ("keys", "values", "encoder_summary")  # all that the decoder reads of the source


def inputs_of(sources: int, targets: int) -> dict[str, ops.Input]:
    """For vocabularies of these sizes. `written` is the end token, and the translation so far."""
    return {"x": ops.Input(sources, "tokens"), "written": ops.Input(targets, "tokens", "written")}


def translation_graph(sources: int, targets: int, size: int, body: Body, dropout: float) -> Graph:
    """`size` is the embeddings'. The body is the encoder, and its settings are the decoders'."""
    units = body.hidden_size

    def embedded(p: NetworkParameters, name: str, ids: Node, tokens: int) -> Node:
        return p.layer(ops.Embedding(name, tokens, size, size**-0.5), ids) * (size**0.5 / 2)

    def encoded(p: NetworkParameters, x: Node) -> tuple[Node, Node]:
        """A value for each token, and one for the sentence."""
        half = in_whole_heads(-(-units // 2), body.options.get("heads"))
        encoder = replace(body, hidden_size=half) if body.is_bare else body
        values = p.name("values", encoder(p, x, causal=False, per_step=True, name="encoder"))
        if not body.is_bare:
            return values, pool(values, "mean")
        return values, applied(ops.Last(reversed=p.width(values) // 2), values)

    def network(p: NetworkParameters, x: Node, written: Node) -> Node:
        x = p.name("features", embedded(p, "source_embedding", x, sources))
        values, whole = encoded(p, task_dropout(x, dropout))
        summary = p.linear("encoder_summary", whole, size=size)

        y = task_dropout(embedded(p, "target_embedding", written, targets), dropout) + summary
        queries = body.recurrent(p, "lower_decoder", y, body.layers)
        keys = p.layer(ops.Linear("keys", p.width(queries), gain=0.5), values)
        context = p.name("context", applied(ops.Attention(), queries, keys, values))
        upper = body.recurrent(p, "upper_decoder", context, layers=1)
        joined = task_dropout(concat(queries, context, upper), dropout)
        softmax = ops.Linear("softmax", targets, by_token=True, tied="target_embedding")
        logits = p.layer(softmax, p.linear("projection", joined, size=size))
        return p.name("logits", p.name("outputs", logits))

    return trace(network, inputs_of(sources, targets), units)


def check_graph(graph: Graph, sources: int, targets: int) -> None:
    """Refuse a file's graph unless it is a translator's, with vocabularies of these sizes."""
    inputs = {name: given.type() for name, given in inputs_of(sources, targets).items()}
    source, written = inputs["x"].axis, inputs["written"].axis
    require_interface(graph, inputs, [inputs["written"]._replace(kind="numbers")])
    require(graph.outputs == (graph.value("outputs"),), "Its network's outputs are misnamed.")

    memory = list(map(graph.value, MEMORY))
    require(
        [graph.types[value].axis for value in memory] == [source, source, SEQUENCE]
        and graph.value("written") not in graph.needed(memory),
        "Its network's encoder must read the source alone.",
    )
    for value in graph.needed(graph.outputs, memory):
        vertex = graph.vertices[value]
        reads_memory = isinstance(vertex.operation, ops.Attention | ops.Broadcast) and any(
            arg in memory for arg in vertex.args
        )
        require(
            graph.types[value].axis in (written, SHARED)
            and (reads_memory or not graph.looks_ahead([value])),
            "Its network's decoder cannot run a token at a time.",
        )
