"""An imported network, from version 1's list of links."""

from typing import Any

from greycells.graph.serialising import cell_from_json
from greycells.migration import links
from greycells.networks.activations import Activation, Softmax
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import to_plain

_LINKS: dict[str, Any] = {
    "embedding": links.Lookup,
    "recurrent": links.Recurrence,
    "dense": links.Affine,
    "activation": Activation,
    "softmax": Softmax,
    "flip": links.Flip,
    "last_step": links.LastStep,
    "final_output": links.FinalOutput,
    "add_input": links.AddInput,
}


def upgraded(file: ModelFile) -> ModelFile:
    settings = file.description["settings"]
    graph = links.graph_of(links_of(file.description["links"]), settings["input_size"])
    description = {"graph": to_plain(graph), "precision": settings["precision"]}
    return ModelFile("network", description, file.tensors)


def links_of(described: list[dict[str, Any]]) -> list[links.Link]:
    """As a file lists them, or the metadata of its ONNX export."""
    found = []
    for fields in map(dict, described[: links.MAX_LINKS + 1]):
        if "cell" in fields:
            fields["cell"] = cell_from_json(fields["cell"])
        found.append(_LINKS[fields.pop("kind")](**fields))
    return found
