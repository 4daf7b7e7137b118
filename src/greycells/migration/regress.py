"""A regressor, from version 1."""

from greycells.graph.node import Node
from greycells.migration.supervised import Ensemble, scaling, text_features, upgraded_layout
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import NetworkParameters
from greycells.storage.model_file import ModelFile


def upgrade(file: ModelFile) -> None:
    """Change the file in place."""
    description = file.description
    if (layout := description["layout"] or {}).get("format") == "audio":
        description["sample_rate"], description["layout"] = layout["rate"], None
    file.description["layout"] = upgraded_layout(file.description["layout"])
    if "words" in (schema := file.description["schema"]):
        schema["words"] = text_features(schema["words"])

    def rescaled(p: NetworkParameters, standardized: Node) -> Node:
        return applied(ops.Rescale(*scaling(schema["targets"])), standardized)

    ensemble = Ensemble(file, len(schema["targets"]["centre"]))
    ensemble.write(ensemble.causal if schema["per_step"] else ensemble.pooled, rescaled)
