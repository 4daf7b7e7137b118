"""An imported network, from version 1's list of links."""

from typing import Any

from greycells.graph.serialising import cell_from_json
from greycells.networks import sequential
from greycells.networks.activations import Activation
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import to_plain

_LINKS: dict[str, Any] = {
    "embedding": sequential.Lookup,
    "recurrent": sequential.Recurrence,
    "dense": sequential.Affine,
    "activation": Activation,
    "softmax": sequential.Softmax,
    "flip": sequential.Flip,
    "last_step": sequential.LastStep,
    "final_output": sequential.FinalOutput,
    "add_input": sequential.AddInput,
}


def upgraded(file: ModelFile) -> ModelFile:
    settings = file.description["settings"]
    graph = sequential.graph_of(links_of(file.description["links"]), settings["input_size"])
    description = {"graph": to_plain(graph), "precision": settings["precision"]}
    return ModelFile("network", description, file.tensors)


def links_of(described: list[dict[str, Any]]) -> list[sequential.Link]:
    """As a file lists them, or the metadata of its ONNX export."""
    links = []
    for fields in map(dict, described[: sequential.MAX_LINKS + 1]):
        if "cell" in fields:
            fields["cell"] = cell_from_json(fields["cell"])
        links.append(_LINKS[fields.pop("kind")](**fields))
    return links
