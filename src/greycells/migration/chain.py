"""An imported network from version 1, which listed its layers as the links of a chain."""

from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta

from greycells.checks import whole_number
from greycells.graph.cell import MAX_SIZE
from greycells.graph.node import Node
from greycells.graph.serialising import cell_from_json
from greycells.layers.stack import MAX_LAYERS
from greycells.networks import activations
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters
from greycells.networks.operations.embedding import MOST_IN_TABLE
from greycells.networks.operations.recurrent import Units
from greycells.networks.tracing import trace
from greycells.storage.model_file import ModelFile
from greycells.storage.structs import Size, Struct, from_plain, require, to_plain


class Lookup(Struct, frozen=True, tag_field="kind", tag="embedding"):
    """With `skips_zero`, token 0 is taken out, and the steps after it close up."""

    tokens: Size
    size: Units
    skips_zero: bool = False


class Recurrence(Struct, frozen=True, tag_field="kind", tag="recurrent"):
    cell: dict[str, Any]
    hidden_size: Units
    layers: Annotated[int, Meta(ge=1, le=MAX_LAYERS)] = 1
    direction: Literal["forward", "reverse", "both"] = "forward"


class Affine(Struct, frozen=True, tag_field="kind", tag="dense"):
    size: Size


class Activation(Struct, frozen=True, tag_field="kind", tag="activation"):
    name: str
    numbers: tuple[float, ...] = ()


class Softmax(Struct, frozen=True, tag_field="kind", tag="softmax"):
    log: bool = False


class Flip(Struct, frozen=True, tag_field="kind", tag="flip"):
    """Each sequence's steps, last first."""


class LastStep(Struct, frozen=True, tag_field="kind", tag="last_step"):
    """Each sequence's last step."""


class FinalOutput(Struct, frozen=True, tag_field="kind", tag="final_output"):
    """What the recurrent layer before it ended on: for a reverse pass, the first step."""


class AddInput(Struct, frozen=True, tag_field="kind", tag="add_input"):
    """Add the network's input; of a wider input, the first features."""


Link = (
    Lookup | Recurrence | Affine | Activation | Softmax | Flip | LastStep | FinalOutput | AddInput
)
_Links: Any = Annotated[list[Link], Meta(min_length=1, max_length=256)]


def upgraded(file: ModelFile) -> ModelFile:
    settings = file.description["settings"]
    graph = graph_of(links_of(file.description["links"]), settings["input_size"])
    description = {"graph": to_plain(graph), "precision": settings["precision"]}
    return ModelFile("network", description, file.tensors)


def links_of(described: object) -> list[Link]:
    """As a file lists them, or the metadata of its ONNX export."""
    return list(from_plain(described, _Links))


def graph_of(links: Sequence[Link], input_size: int) -> Graph:
    """After an embedding, `input_size` is left unused."""

    def layers(p: NetworkParameters, x: Node) -> Node:
        y, seen = x, Counter[object]()
        for before, link in zip([None, *links], links, strict=False):
            kind = link.__struct_config__.tag
            # The first recurrent layer has no name, so that its keys are those of a `Recurrent`.
            name = f"{kind}_{seen[kind]}" if seen[kind] else str(kind) * (kind != "recurrent")
            y = _through(p, link, name, before, x, y)
            seen[kind] += 1
        return y

    if isinstance(links[0], Lookup):
        return trace(layers, {"x": ops.Input(links[0].tokens, "tokens")})
    return trace(layers, {"x": ops.Input(whole_number("input_size", input_size, most=MAX_SIZE))})


def _through(
    p: NetworkParameters, link: Link, name: str, before: Link | None, x: Node, y: Node
) -> Node:
    """`x` is the network's input, and `y` the result of the link before."""
    match link:
        case Lookup(tokens, size, skips_zero):
            table = ops.Embedding(name, tokens, size, sparse=tokens > MOST_IN_TABLE)
            return p.layer(table, applied(ops.SkipZeros(), y) if skips_zero else y)
        case Recurrence(equations, size, layers, direction):
            cell = cell_from_json(equations)
            return p.layer(
                ops.Recurrence.of(name, cell, size, layers=layers, direction=direction), y
            )
        case Affine(size):
            return p.layer(ops.Linear(name, size), y)
        case Activation(function, numbers):
            return activations.Activation(function, numbers).as_layer(y)
        case Softmax(log):
            return applied(ops.Softmax(log), y)
        case Flip():
            return applied(ops.Flip(), y)
        case LastStep():
            return applied(ops.Last(), y)
        case FinalOutput():
            way = getattr(before, "direction", "")
            require(way, "A final output must follow a recurrent layer.")
            halves = {"forward": 0, "both": 1, "reverse": 2}[way]
            return applied(ops.Last(reversed=halves * p.width(y) // 2), y)
        case AddInput():
            part = x if p.width(x) == p.width(y) else x[: p.width(y)]
            return activations.labelled("add input", lambda a, b: a + b, y, part)
