"""Read a .keras or .h5 file of Keras 2 or 3, without Keras."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from greycells.checks import whole_number
from greycells.errors import InputError
from greycells.graph.node import Node
from greycells.interop.from_keras.file import read_file
from greycells.interop.from_keras.models import MODELS, Model
from greycells.interop.from_keras.rowwise import SharedStepsError
from greycells.interop.from_keras.values import Value
from greycells.interop.layers import Imported, Layers, build
from greycells.interop.limits import Budget
from greycells.interop.refusals import refuse_all
from greycells.networks import operations as ops


def read_keras(path: Path) -> Imported:
    file = read_file(path)
    if file.model["class_name"] not in MODELS:
        raise InputError(
            f"It holds a {file.model['class_name']}, whose forward pass is code. "
            "Save a Sequential or a functional model."
        )
    model = Model(file.model, file.keras)
    refuse_all(model.refused, "Save the model without them, or export it as ONNX.")
    file.fill(model.layers)
    shapes = [model.shapes[source.layer] for source in model.inputs]
    # Inputs share a time axis if they have one fixed length, or if a layer turns out to merge them.
    lengths = [_length(shape, index in model.tokens) for index, shape in enumerate(shapes)]
    groups = [lengths.index(length) if length else i for i, length in enumerate(lengths)]
    while True:
        try:
            return _built(model, shapes, groups, Budget(path.stat().st_size))
        except SharedStepsError as error:
            merged = {group for group in groups if _axis(group) in error.args[0]}
            if len(merged) < 2:
                raise InputError("It merges values whose steps do not match.") from None
            groups = [min(merged) if group in merged else group for group in groups]


def _length(shape: Any, is_tokens: bool) -> int | None:
    if not shape or len(shape) not in ((2,) if is_tokens else (2, 3)):
        raise InputError(
            f"An input has the shape {shape}, but must be (batch, time, features), (batch, "
            "features) or, before an Embedding, (batch, time)."
        )
    has_length = (is_tokens or len(shape) == 3) and shape[1] is not None
    return whole_number("An input's length", shape[1]) if has_length else None


def _axis(group: int) -> str:
    return f"time_{group}" if group else "time"


def _built(model: Model, shapes: Sequence[Any], groups: Sequence[int], budget: Budget) -> Imported:
    names = [source.layer for source in model.inputs]
    if len(names) == 1 or not all(name.isidentifier() for name in names):
        names = [f"x{index or ''}" for index in range(len(names))]
    inputs = [
        ops.Input(model.tokens[index], "tokens", _axis(group))
        if index in model.tokens
        else ops.Input(shape[-1], axis=_axis(group) if len(shape) == 3 else "sequence")
        for index, (shape, group) in enumerate(zip(shapes, groups, strict=True))
    ]

    def network(layers: Layers, *nodes: Node) -> list[Node]:
        values = [
            Value(node, given.axis != "sequence", _length(shape, given.kind == "tokens"))
            for node, given, shape in zip(nodes, inputs, shapes, strict=True)
        ]
        return [y.steps(layers) if y.has_time else y.node for y in model.apply(layers, *values)]

    return build(network, dict(zip(names, inputs, strict=True)), budget)
