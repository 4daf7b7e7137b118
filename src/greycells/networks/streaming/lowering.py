"""Apply the rules to a whole graph, or say why it cannot stream."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from greycells.backends import make_backend
from greycells.backends.protocol import Array
from greycells.backends.stages import Piece, Stage, Stages
from greycells.errors import InputError
from greycells.graph.operations import if_positive
from greycells.networks import operations as ops
from greycells.networks.executor import Executor, Key
from greycells.networks.graph import Graph
from greycells.networks.operations.embedding import MOST_IN_TABLE
from greycells.networks.streaming.builder import (
    AffineMap,
    Clock,
    Clocked,
    LayerStates,
    RingBuffer,
    StreamBuilder,
    Value,
)
from greycells.networks.streaming.centres import centred, uncentred
from greycells.networks.streaming.rules import RULES, Context
from greycells.networks.streaming.tables import tabulated
from greycells.networks.tape import Tape
from greycells.networks.types import SHARED, Axis, State


class Port(NamedTuple):
    """An input or an output, which takes so many of the stream's features."""

    width: int
    table: Array | None = None  # of tokens: each one's features
    centre: Array | None = None  # of raw values: what the stages leave out, for float32's sake
    spread: Array | None = None  # of a raw input, in training


@dataclass(frozen=True)
class Lowered:
    """The stages read the inputs side by side, and the last one gives the outputs likewise."""

    executor: Executor
    builder: StreamBuilder
    inputs: list[Port]
    outputs: list[Port]
    states: list[tuple[State, LayerStates | RingBuffer]]

    def stages(self, weights: str) -> Stages:
        stages, size = self.builder.stages, self.builder.widths[0]
        table = self.inputs[0].table if len(self.inputs) == 1 else None
        is_read_once = sum(stage.reads.count(0) for stage in stages) == 1
        is_small = table is not None and len(table) <= MOST_IN_TABLE
        if is_small and is_read_once and isinstance(stages[0], Stage) and stages[0].reads == [0]:
            assert table is not None
            first, table = tabulated(stages[0], table, weights)
            return Stages([first, *stages[1:]], table.shape[1], table)
        return Stages(stages, size, table)


def lowered(
    executor: Executor, wanted: Sequence[Key] | None = None, centres_inside: bool = False
) -> Lowered:
    """The stages for the wanted values, or for the graph's outputs, with the current weights.

    With `centres_inside`, the stages themselves deal with the centres and with missing values.
    """
    if not isinstance(executor.parameters.values, np.ndarray):
        executor = executor.on(make_backend())
    graph, plan = executor.graph, executor.plan(wanted)
    _check_causal(graph, plan.values)
    inputs, values = _inputs(executor, plan.values)
    stream = StreamBuilder(sum(port.width for port in inputs))
    for value, port in zip(graph.inputs, inputs, strict=True):
        if centres_inside and port.centre is not None:
            values[value] = centred(stream, values[value], port.centre)
    uses = Counter([*plan.wanted, *(arg for v in plan.values for arg in graph.vertices[v].args)])
    clocks: dict[Axis, Clock] = {}
    for value in plan.values:
        operation, args = graph.vertices[value].operation, graph.vertices[value].args
        if graph.types[value].axis == SHARED:
            (row,) = executor.plan([value])(Tape(executor.backend), *[None] * len(inputs)).outputs  # type: ignore[arg-type]
            values[value] = AffineMap({}, np.array(row.value[0]))
        elif value not in values:
            first = graph.types[args[0]]
            at = Context(stream, executor.weights[value], first.width, clocks.get(first.axis))
            given = [values[arg] for arg in args]
            meets = isinstance(operation, ops.Elementwise | ops.Concat)
            values[value] = _rule(operation)(
                at, operation, *(stream.aligned(given) if meets else given)
            )
        if isinstance(values[value], Clocked):
            values[value], clocks[graph.types[value].axis] = values[value]
        elif isinstance(values[value], Clock):
            clocks[graph.types[value].axis] = values[value]
        elif uses[value] > 1 and graph.types[value].axis != SHARED:
            values[value] = stream.source(values[value])

    outputs, pieces = [], []
    for value in plan.wanted:
        found, result, last = graph.types[value], values[value], graph.vertices[value].operation
        centre = last.centre if isinstance(last, ops.Rescale) else None
        outputs.append(Port(found.width, centre=centre))
        if centres_inside and centre is not None:
            result = uncentred(stream, result, centre)
        pieces += _at_every_step(stream, result, found.width, clocks.get(found.axis))
    if (source := stream.source(pieces)) != len(stream.stages) or not source:
        stream.elementwise(lambda x: x, [source])  # so that the last stage gives the outputs
    states = list(zip(plan.states, stream.states, strict=True))
    return Lowered(executor, stream, inputs, outputs, states)


def _at_every_step(
    stream: StreamBuilder, output: Value, width: int, clock: Clock | None
) -> list[Piece]:
    """Behind a stride, the latest output is repeated, and there are zeros before the first."""
    output = stream.held(output)
    if clock and clock.begun:
        begun = [Piece(clock.begun, 0, 1, width)]
        output = stream.elementwise(lambda begun, y: if_positive(begun, y, 0.0), [begun, output])
    return stream.pieces(output)


def _check_causal(graph: Graph, values: list[int]) -> None:
    if reason := graph.looks_ahead(values):
        raise InputError(
            f"This network cannot stream: {reason}. Give it whole sequences, or use a network "
            "that reads only forward."
        )
    types = [graph.types[value] for value in graph.inputs]
    axis = types[0].axis
    if not axis.is_time or any(found.axis != axis or found.kind == "bags" for found in types):
        raise InputError("This network cannot stream: its inputs are not one sample for each step.")


def _rule(operation: ops.Operation) -> Any:
    if isinstance(operation, ops.SkipZeros):
        raise InputError("A stream cannot skip token 0. Import it without mask_zero.")
    if type(operation) not in RULES:
        raise InputError(
            f"This network cannot stream: streams have no {type(operation).__name__} operation. "
            "Give it whole sequences."
        )
    return RULES[type(operation)]


def _inputs(executor: Executor, needed: list[int]) -> tuple[list[Port], dict[int, Any]]:
    """The ports; and the values that are features of source 0, which for tokens are embeddings."""
    graph, ports = executor.graph, []
    widths: dict[int, int] = {}
    for value in graph.inputs:
        found = graph.types[value]
        readers = [v for v in needed if graph.vertices[v].args[:1] == (value,)]
        if found.kind == "tokens":
            tables = {v: executor.weights[v].rows for v, _ in graph.all(ops.Embedding, readers)}
            rows = [table[: found.width] for table in tables.values()]
            table = rows[0] if len(rows) == 1 else np.hstack([np.empty((found.width, 0)), *rows])
            ports.append(Port(table.shape[1], table))
            widths |= {v: own.shape[1] for v, own in tables.items()}
        else:
            scalings = [(op.centre, op.spread) for _, op in graph.all(ops.Standardize, readers)]
            if found.kind == "raw" and len(scalings) != 1:
                raise InputError("This network cannot stream: an input is not scaled just once.")
            ports.append(Port(found.width, None, *(scalings[0] if scalings else ())))
            widths[value] = found.width
    ends = list(accumulate(widths.values()))
    values: dict[int, Any] = dict.fromkeys(graph.inputs)
    for (value, width), end in zip(widths.items(), ends, strict=True):
        values[value] = [Piece(0, end - width, end)]
    return ports, values
