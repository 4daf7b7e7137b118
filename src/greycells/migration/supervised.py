"""What version 1's classifier, regressor and tagger share: their networks, words and layout."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from greycells.graph.node import Node
from greycells.graph.operations import exp
from greycells.graph.serialising import cell_from_json
from greycells.migration.tensors import rename_tensors, split_vector
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import NetworkParameters, concat, pool
from greycells.networks.tracing import trace
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import from_plain, to_plain

Layers = Callable[[NetworkParameters, Node], Node]


class Ensemble:
    """Of a file whose schema is already upgraded. Each member gives so many `outputs`."""

    def __init__(self, file: ModelFile, outputs: int) -> None:
        self.file, self.outputs, self.schema = file, outputs, file.description["schema"]
        self.sizes = file.description["hyperparameters"]
        self.cell = cell_from_json(file.description["cell"])

    def write(self, member: Layers, answer: Layers, calibration: Sequence[str] = ()) -> None:
        """Put the graph into the file, and give the tensors its names."""
        numbers, scopes = self.schema.get("numbers"), []

        def network(p: NetworkParameters, x: Node) -> Node:
            if numbers:
                x = p.name("standardized", applied(ops.Standardize(*scaling(numbers)), x))
            outputs = []
            for index in range(self.sizes["members"]):
                scopes.append(own := p.scope(f"m{index}"))
                features = own.name("features", x) if numbers else self._embedded(own, x)
                outputs.append(own.name("outputs", member(own, features)))
            return answer(p, reduce(add, outputs) / len(outputs) if outputs[1:] else outputs[0])

        if numbers:
            x = ops.Input(len(numbers["centre"]), "raw")
        else:
            x = ops.Input(len(self.schema["words"]["known"]), "bags")
        self.file.description["graph"] = to_plain(trace(network, {"x": x}))
        rename_tensors(self.file, {p.key("l"): p.key("recurrent") + ".l" for p in scopes})
        split_vector(self.file, "calibration", [f"calibration.{name}" for name in calibration])

    def pooled(self, p: NetworkParameters, x: Node) -> Node:
        steps = self._recurrent(p, x, bidirectional=True)
        summary = concat(pool(steps, "max"), applied(ops.Last(p.width(steps) // 2), steps))
        return p.linear("output", self._dropout(summary), size=self.outputs)

    def causal(self, p: NetworkParameters, x: Node) -> Node:
        steps = self._dropout(self._recurrent(p, x, bidirectional=False))
        learned = p.linear("output", steps, size=self.outputs)
        return learned + p.layer(ops.Linear(p.key("skip"), self.outputs, gain=0), x)

    def tagging(self, p: NetworkParameters, x: Node) -> Node:
        context = self._dropout(self._recurrent(p, x, bidirectional=True))
        return p.linear("output", x, context, size=self.outputs)

    def _embedded(self, p: NetworkParameters, x: Node) -> Node:
        sizes = p.width(x), self.sizes["embedding_size"]
        table = ops.Embedding(p.key("embedding"), *sizes, deviation=0.05, sparse=True)
        return self._dropout(p.name("features", p.layer(table, x)))

    def _recurrent(self, p: NetworkParameters, x: Node, bidirectional: bool) -> Node:
        size, layers, rate = (self.sizes[name] for name in ("hidden_size", "layers", "dropout"))
        return p.recurrent("recurrent", x, self.cell, size, layers, bidirectional, dropout=rate)

    def _dropout(self, x: Node) -> Node:
        return applied(ops.Dropout(self.sizes["dropout"]), x)


def scaling(saved: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    return np.array(saved["centre"], np.float64), np.array(saved["spread"], np.float64)


def with_temperature(p: NetworkParameters, logits: Node) -> Node:
    return logits * exp(-p.layer(ops.Vector("calibration.log_temperature", 1)))


def calibrated_amount(p: NetworkParameters, name: str, direction: np.ndarray) -> Node:
    amount = p.layer(ops.Vector(f"calibration.{name}", 1))
    return amount * applied(ops.Constant(direction.astype(np.float32)))


def word_features(words: dict[str, Any]) -> dict[str, Any]:
    """A tagger's. The hashes were a list in the header."""
    return words | {"known": np.unique(np.array(from_plain(words["known"], list[int]), np.uint32))}


def text_features(words: dict[str, Any]) -> dict[str, Any]:
    """Version 1 cut words at combining marks, and read only the two ends of a long text."""
    return word_features(words) | {"splitting": {"unicode_words": False, "most_words": 2_000}}


def upgraded_layout(old: dict[str, Any] | None) -> dict[str, Any] | None:
    """Version 1 took the point of an ambiguous 1.234 as decimal, so its models still do."""
    if not old:
        return None
    kept = {key: old[key] for key in ("format", "header", "text", "label", "coarse") if key in old}
    if kept.get("format") == "json lines":
        kept["format"] = "table"
    return kept | {"decimal_marks": {old.get("label") or "label": "plain"}}
