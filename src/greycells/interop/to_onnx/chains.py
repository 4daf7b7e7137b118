"""The graph of a chain, and so of a bare layer and of a language model."""

import numpy as np
from onnx import TensorProto

from greycells.graph.cell import INPUT
from greycells.graph.node import ordered
from greycells.interop.to_onnx import stacks
from greycells.interop.to_onnx.graph import Graph
from greycells.interop.to_onnx.padding import Steps
from greycells.interop.to_onnx.scan import elementwise
from greycells.layers.chain import Chain
from greycells.networks.activations import Activation
from greycells.networks.sequential import (
    AddInput,
    Affine,
    FinalOutput,
    Flip,
    LastStep,
    Lookup,
    Recurrence,
    Softmax,
    prefixes,
)


def chain_graph(chain: Chain) -> Graph:
    graph, weights, done = Graph(), chain.with_precision("float32").state_dict(), []
    if chain.lookup:
        steps, x = _tokens(graph, chain.lookup)
    else:
        x = graph.input("x", ["batch", "time", chain.input_size])
        steps, x = Steps.with_lengths(graph, x), graph.swap(x)
    y, width = x, chain.input_size
    for stage, prefix in zip(chain.stages, prefixes(chain.links), strict=True):
        match stage.link:
            case Lookup():
                y = graph.lookup(y, "embedding", weights)
            case Recurrence(direction=direction):
                result = stacks.run(steps, stage.layer, weights, y, prefix, direction == "reverse")
                done.append((stage.layer, result, prefix))
                y, width = result.outputs, stage.layer.output_size
            case Affine(size=width):
                y = graph.dense(y, prefix[:-1], weights)
            case Activation():
                y = _activation(graph, stage.link, y)
            case Softmax(log=log):
                y = graph("LogSoftmax" if log else "Softmax", y)
            case Flip():
                y = graph("ReverseSequence", y, steps.lengths)
            case LastStep():
                y = steps.last(y)
            case FinalOutput():
                y = done[-1][1].ends
            case AddInput():
                y = graph("Add", y, graph.part(x, 2, 0, width))
    if chain.last_step_only:
        graph.output("outputs", y, ["batch", width])
    else:
        graph.output("outputs", graph.swap(steps.masked(y)), ["batch", "time", width])
    for states in done:
        stacks.give_states(graph, *states)
    return graph


def _tokens(graph: Graph, lookup: Lookup) -> tuple[Steps, str]:
    """(time, batch), with token 0 in the padding, whatever stood there."""
    x = graph.input("x", ["batch", "time"], np.int64)
    steps = Steps.with_lengths(graph, x)
    tokens = graph("Where", graph("Squeeze", steps.real, [2]), graph("Transpose", x), 0)
    if lookup.skips_zero:  # TopK is a stable sort, which moves the zeros to the end
        kept = graph("Cast", graph("Greater", tokens, 0), to=TensorProto.INT64)
        order = graph.several(2, "TopK", kept, steps.time, axis=0)[1]
        tokens = graph("GatherElements", tokens, order)
        steps = Steps(graph, x, graph("ReduceSum", kept, [0], keepdims=0))
    return steps, tokens


def _activation(graph: Graph, activation: Activation, x: str) -> str:
    values, result = {INPUT: x}, activation(INPUT)
    for node in ordered([result]):
        if node is not INPUT:
            values[node] = elementwise(graph, node, [values[arg] for arg in node.args])
    return values[result]
