"""A language model, from version 1."""

from typing import Any

from greycells.graph.cell import Cell
from greycells.graph.node import Node
from greycells.graph.serialising import cell_from_json
from greycells.migration.tensors import rename_tensors
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters
from greycells.networks.tracing import trace
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import to_plain


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
    description = file.description
    hyperparameters, cell = description["hyperparameters"], cell_from_json(description["cell"])
    hyperparameters |= description.pop("shape")
    graph = _graph(cell, hyperparameters.pop("vocabulary_size"), hyperparameters)
    description["graph"], description["layout"] = to_plain(graph), None
    description["schema"] = {
        "lines": hyperparameters.pop("lines"),
        **{key: description.pop(key) for key in ("tokenizer", "opening", "tokens_seen")},
    }

    for place, state in enumerate(cell.states):
        if f"carried/{state.name}" in file.tensors:
            file.tensors[f"carried/m0.{place}"] = file.tensors.pop(f"carried/{state.name}")
    rename_tensors(file, {f"l{i}.": f"recurrent.l{i}." for i in range(hyperparameters["layers"])})


def _graph(cell: Cell, tokens: int, hparams: dict[str, Any]) -> Graph:
    rate, is_large = hparams["dropout"], tokens > 1024
    embedding = ops.Embedding("embedding", tokens, hparams["embedding_size"], sparse=is_large)
    tied = "embedding" if hparams["tied"] else None

    def network(p: NetworkParameters, x: Node) -> Node:
        x = p.name("features", p.layer(embedding, x))
        x = applied(ops.Dropout(rate), x) if is_large else x
        x = p.recurrent("recurrent", x, cell, layers=hparams["layers"], dropout=rate)
        hidden = p.name("hidden", applied(ops.Dropout(rate), x))
        logits = p.layer(ops.Linear("softmax", tokens, by_token=True, tied=tied), hidden)
        return p.name("logits", p.name("outputs", logits))

    return trace(network, {"x": ops.Input(tokens, "tokens")}, hparams["hidden_size"])
