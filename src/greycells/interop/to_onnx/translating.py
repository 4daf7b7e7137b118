"""The translator's encoder and attention decoder, as one graph that can be cut in two."""

from typing import Any

import numpy as np

from greycells.data.tokenizers import Tokenizer
from greycells.interop.to_onnx import stacks
from greycells.interop.to_onnx.graph import Export, Graph
from greycells.interop.to_onnx.padding import Steps


def tokenizer_facts(tokenizer: Tokenizer, side: str = "") -> dict[str, Any]:
    vocabulary = [tokenizer.decode([i]) or tokenizer.label(i) for i in range(tokenizer.size)]
    return {
        f"{side}vocabulary": vocabulary,
        f"{side}tokenizer": tokenizer.to_json(),
        f"{side}banned": list(map(int, tokenizer.unsampleable)),
    }


def translator(model: Any) -> Export:
    graph, weights, (network,) = Graph(), model.to_file().tensors, model.ensemble_.members
    tokens, size = weights["m0.target.weight"].shape
    read, asked = network.encoder.output_size, network.asking.output_size

    def embedded(ids: str, side: str) -> str:
        rows = graph.lookup(graph("Transpose", ids), f"m0.{side}", weights)
        return graph("Mul", rows, size**0.5 / 2)

    x = graph.input("x", ["batch", "time"], np.int64)
    source = Steps.with_lengths(graph, x)
    encoded = stacks.run(source, network.encoder, weights, embedded(x, "source"))
    values = graph.swap(encoded.outputs)
    real = graph("Transpose", source.real, perm=[1, 2, 0])
    # The decoder reads the encoder only through these.
    memory = {
        "keys": (graph.dense(values, "m0.keys", weights), ["batch", "time", asked]),
        "values": (values, ["batch", "time", read]),
        "mask": (graph("Where", real, 0.0, -1e30), ["batch", 1, "time"]),
        "gist": (graph.dense(encoded.ends, "m0.gist", weights), ["batch", size]),
    }
    keys, values, mask, gist = (graph.output(name, *value) for name, value in memory.items())

    written = graph.input("written", ["batch", "steps"], np.int64)
    target, before = Steps(graph, written), graph("Add", embedded(written, "target"), gist)
    asking = stacks.run(target, network.asking, weights, before, "asking.")
    scores = graph("MatMul", graph.swap(asking.outputs), graph("Transpose", keys, perm=[0, 2, 1]))
    seen = graph.swap(graph("MatMul", graph("Softmax", graph("Add", scores, mask)), values))
    answering = stacks.run(target, network.answering, weights, seen, "answering.")
    joined = graph("Concat", asking.outputs, seen, answering.outputs, axis=2)
    tied = weights | {"m0.target.bias": weights["m0.softmax.bias"]}
    logits = graph.dense(graph.dense(joined, "m0.output", weights), "m0.target", tied)
    graph.output("outputs", graph.swap(logits), ["batch", "steps", tokens])
    stacks.give_states(graph, network.asking, asking, "asking.")
    stacks.give_states(graph, network.answering, answering, "answering.")

    reading, writing = model.schema_.tokenizers()
    facts = tokenizer_facts(reading, "source_") | tokenizer_facts(writing, "target_")
    return graph, facts | {"end": network.start}
