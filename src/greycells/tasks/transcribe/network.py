"""The transcriber's graph, from spectrogram frames to each step's probability of each token."""

from greycells.graph.node import Node
from greycells.graph.operations import relu
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters, softmax
from greycells.networks.operations.convolution import stride_of
from greycells.networks.types import Type
from greycells.storage.structs import require
from greycells.tasks.body import Body, task_dropout
from greycells.tasks.supervised.hyperparameters import Hyperparameters
from greycells.tasks.supervised.network import Source, ensemble, require_ensemble


def transcriber(source: Source, body: Body, hparams: Hyperparameters, classes: int) -> Graph:
    """A convolution subsamples the frames, since tokens come far more slowly."""

    def encoder(p: NetworkParameters, x: Node) -> Node:
        stride, causal = hparams.stride, hparams.causal
        x = relu(p.conv("subsample", x, hparams.hidden_size, 2 * stride + 1, stride, causal=causal))
        steps = body(p, x, causal=causal, per_step=False)
        return p.linear("output", task_dropout(steps, hparams.dropout), size=classes)

    return ensemble(source, hparams, encoder, lambda p, logits: softmax(p.name("logits", logits)))


def require_transcriber(graph: Graph, source: Source, classes: int) -> None:
    output = Type(classes, graph.type_of("logits").axis)
    require(output.axis.is_time, "Its network's outputs are not for each step.")
    require_ensemble(graph, source, ["m0."], output, {"logits": output})


def frames_in_step(graph: Graph) -> int:
    """The stride from the frames to the logits."""
    logits, frames = (graph.type_of(name).axis for name in ("logits", "m0.features"))
    return max(1, stride_of(logits) // stride_of(frames))
