"""A translator, from version 1."""

import base64
from typing import Any

import numpy as np

from greycells.graph.cell import Cell
from greycells.graph.node import Node
from greycells.graph.serialising import cell_from_json
from greycells.migration.tensors import rename_tensors
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters, concat
from greycells.networks.tracing import trace
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import to_plain

_LAYERS = {
    "source": "source_embedding",
    "target": "target_embedding",
    "encoder": "encoder",
    "gist": "encoder_summary",
    "asking": "lower_decoder",
    "keys": "keys",
    "answering": "upper_decoder",
    "output": "projection",
    "softmax": "softmax",
}


def upgrade(file: ModelFile) -> None:
    """The subword models were text in the header, and the margin and BLEU's order were fixed."""
    description, schema = file.description, file.description["schema"]
    for side, tokenizer in zip(("source", "target"), schema.pop("tokenizers"), strict=True):
        model = base64.b64decode(tokenizer["model"], validate=True)
        schema[f"{side}_subwords"] = np.frombuffer(model, np.uint8)
    schema |= {"margin": 10, "bleu_order": 4}

    sources, targets = (len(file.tensors[f"m0.{side}.weight"]) for side in ("source", "target"))
    cell, hyperparameters = cell_from_json(description["cell"]), description["hyperparameters"]
    description["graph"] = to_plain(_graph(cell, sources, targets, hyperparameters))
    rename_tensors(file, {f"m0.{old}.": f"{new}." for old, new in _LAYERS.items()})
    for name in [name for name in file.tensors if name.rpartition("/")[2] == "calibration"]:
        del file.tensors[name]  # which a translator never read


def _graph(cell: Cell, sources: int, targets: int, hparams: dict[str, Any]) -> Graph:
    size, units, layers = hparams["embedding_size"], hparams["hidden_size"], hparams["layers"]
    rate = hparams["dropout"]

    def embedded(p: NetworkParameters, name: str, ids: Node, tokens: int) -> Node:
        return p.layer(ops.Embedding(name, tokens, size), ids) * (size**0.5 / 2)

    def dropped(x: Node) -> Node:
        return applied(ops.Dropout(rate), x)

    def network(p: NetworkParameters, x: Node, written: Node) -> Node:
        x = dropped(p.name("features", embedded(p, "source_embedding", x, sources)))
        values = p.recurrent("encoder", x, cell, -(-units // 2), layers, True, dropout=rate)
        ends = applied(ops.Last(reversed=p.width(values) // 2), p.name("values", values))
        summary = p.linear("encoder_summary", ends, size=size)

        y = dropped(embedded(p, "target_embedding", written, targets)) + summary
        queries = p.recurrent("lower_decoder", y, cell, units, layers, dropout=rate)
        keys = p.linear("keys", values, size=p.width(queries))
        context = p.name("context", applied(ops.Attention(), queries, keys, values))
        upper = p.recurrent("upper_decoder", context, cell, units)
        hidden = p.linear("projection", dropped(concat(queries, context, upper)), size=size)
        softmax = ops.Linear("softmax", targets, by_token=True, tied="target_embedding")
        return p.name("logits", p.name("outputs", p.layer(softmax, hidden)))

    inputs = {"x": ops.Input(sources, "tokens"), "written": ops.Input(targets, "tokens", "written")}
    return trace(network, inputs)
