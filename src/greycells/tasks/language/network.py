"""The language model's graph: an embedding, a causal body, and a layer that gives the logits.

Its input is `x`. `features` is the embedding, `hidden` is what the last layer reads, and
`outputs` and `logits` are what that gives.
"""

from typing import NamedTuple

from msgspec.structs import replace

from greycells.graph.node import Node
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.executor import Executor
from greycells.networks.graph import Graph, Vertex
from greycells.networks.language import NetworkParameters
from greycells.networks.operations.embedding import MOST_IN_TABLE
from greycells.networks.operations.losses import CrossEntropy
from greycells.networks.tracing import trace
from greycells.storage.structs import require
from greycells.tasks.body import Body, task_dropout
from greycells.tasks.interface import require_interface


class Shape(NamedTuple):
    vocabulary_size: int
    embedding_size: int
    hidden_size: int
    layers: int
    tied: bool  # whether the softmax uses the embedding's weights


def language_graph(shape: Shape, body: Body, dropout: float) -> Graph:
    tokens, size = shape.vocabulary_size, shape.embedding_size
    is_large, deviation = tokens > MOST_IN_TABLE, 2 * size**-0.5 if shape.tied else 1.0
    embedding = ops.Embedding("embedding", tokens, size, deviation, sparse=is_large)
    softmax = ops.Linear("softmax", tokens, by_token=True, tied="embedding" if shape.tied else None)

    def network(p: NetworkParameters, x: Node) -> Node:
        x = p.name("features", p.layer(embedding, x))
        if is_large:  # a small table goes to the first layer whole, which dropout would prevent
            x = task_dropout(x, dropout)
        hidden = p.name("hidden", task_dropout(body(p, x, causal=True, per_step=True), dropout))
        return p.name("logits", p.name("outputs", p.layer(softmax, hidden)))

    return trace(network, {"x": ops.Input(tokens, "tokens")}, shape.hidden_size)


def with_vocabulary(graph: Graph, tokens: int) -> Graph:
    """The same network, with so many rows in its tables."""
    vertices, sparse = list(graph.vertices), tokens > MOST_IN_TABLE
    for name, sizes in (
        ("x", {"width": tokens}),
        ("features", {"tokens": tokens, "sparse": sparse}),
        ("outputs", {"size": tokens}),
    ):
        old = vertices[value := graph.value(name)]
        vertices[value] = Vertex(replace(old.operation, **sizes), old.args)
    return Graph(tuple(vertices), graph.outputs, graph.names, graph.shown)


def with_loss(executor: Executor) -> Executor:
    """From each position's token and the one after it, to its cross-entropy."""
    targets = {"targets": ops.Input(executor.graph.type_of("x").width, "tokens")}
    return executor.extended(lambda p, *args: applied(CrossEntropy(), *args), ["outputs"], targets)


def check_graph(graph: Graph, tokens: int) -> None:
    """Refuse a file's graph unless it is a language model's, with so many tokens."""
    ids = ops.Input(tokens, "tokens").type()
    require_interface(graph, {"x": ids}, [ids._replace(kind="numbers")])
    require(graph.outputs == (graph.value("outputs"),), "Its network's outputs are misnamed.")
    first, last = (graph.vertices[graph.value(name)] for name in ("features", "outputs"))
    match first.operation, last.operation:
        case ops.Embedding(name="embedding") as table, ops.Linear(name="softmax", bias=float()):
            fits = table.tokens == tokens and last.args == (graph.value("hidden"),)
        case _:
            fits = False
    require(fits, "Its network must begin with the embedding, and end with the softmax layer.")
    require(not graph.looks_ahead(), "Its network reads the tokens that it is to predict.")
