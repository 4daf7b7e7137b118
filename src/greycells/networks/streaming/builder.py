"""Build a stream's stages. Affine maps are emitted late, so that a sum of them is one product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.stages import AnyStage, Gather, HeadStage, Piece, Stage
from greycells.graph.heads.program import HeadBuffer, HeadProgram
from greycells.graph.lowering import Extras
from greycells.graph.node import Node
from greycells.graph.operations import if_positive
from greycells.graph.program import Buffer, Matrix, Product, Program, Rows
from greycells.layers.direction import Direction
from greycells.layers.heads import HeadDirection

OUTPUT = Buffer("output", Rows.POSITION, 0)
_BIAS = Buffer("bias", Rows.SHARED, 0)
_TICK = Buffer("tick", Rows.INPUT, None)


@dataclass(frozen=True)
class AffineMap:
    """A value that no stage computes yet: sources times (width, outputs) matrices, plus a bias.

    Without sources, it is a constant.
    """

    matrices: dict[int, Array]
    bias: Array  # (outputs,)

    def __add__(self, other: AffineMap) -> AffineMap:
        matrices = dict(self.matrices)
        for source, matrix in other.matrices.items():
            matrices[source] = matrices[source] + matrix if source in matrices else matrix
        return AffineMap(matrices, self.bias + other.bias)

    def times(self, factors: Array) -> AffineMap:
        matrices = {source: matrix * factors for source, matrix in self.matrices.items()}
        return AffineMap(matrices, self.bias * factors)


class Clock(NamedTuple):
    """The timing of an axis that has only some of the input's steps. Each field is a source.

    tick:  positive when the axis has a step now
    lag:   how many of the input's steps ago it had its latest
    due:   positive when its values must be computed: at a tick, and first after a state was set
    begun: for an axis whose first step comes late, positive from then on
    """

    tick: int
    lag: int
    due: int
    begun: int | None = None


class Clocked(NamedTuple):
    """The first value on an axis, with that axis's clock."""

    source: int
    clock: Clock


class LayerStates(NamedTuple):
    """Where a state lies among the stages' states: one for each layer."""

    places: Sequence[int]


class RingBuffer(NamedTuple):
    """Where a state of past steps lies: in the ring buffer of a `Window` stage."""

    place: int


Value = int | AffineMap | list[Piece]  # a source; or what no stage has computed or gathered yet


class StreamBuilder:
    """Source 0 is the input, and source n the result of stage n."""

    def __init__(self, input_size: int) -> None:
        self.widths = [input_size]
        self.stages: list[AnyStage] = []
        self.states: list[LayerStates | RingBuffer] = []  # in the order of the network's
        self._state_count = 0
        self._dues: list[int | None] = [None]  # of each source: its clock's `due`, if it has one

    def add(self, stage: AnyStage) -> int:
        """Unless it has its own `due`, it skips the steps that its sources skip."""
        dues = (stage.due, *(self._dues[source] for source in stage.reads))
        return self._append(replace(stage, due=next(filter(None, dues), None)))

    def _append(self, stage: AnyStage) -> int:
        self.stages.append(stage)
        self._dues.append(stage.due)
        self.widths.append(stage.output_size)
        self._state_count += len(stage.state_widths)
        return len(self.stages)

    @property
    def next_state(self) -> int:
        return self._state_count

    def source(self, value: Value) -> int:
        """The value as the result of a stage."""
        if isinstance(value, AffineMap):
            return self._dense(value) if value.matrices else self.elementwise(lambda v: v, [value])
        if isinstance(value, int):
            return value
        is_whole = value == self.pieces(value[0].source)
        return value[0].source if is_whole else self.add(Gather(tuple(value)))

    def held(self, value: Value) -> Value:
        """The value at every step: where it is not due, the latest that was."""
        if not (due := next(filter(None, self._dues_of(value)), None)):
            return value
        source, x = self.source(value), Buffer("input", Rows.INPUT, 0)
        latest = Buffer("latest", Rows.STATE, 0).slot()
        new = if_positive(_TICK.load(), x.load(), latest.load())
        program = Program(((OUTPUT.slot(), new), (latest, new)))
        return self._append(Stage(program, (self.widths[source],), {x: source, _TICK: due}))

    def aligned(self, values: Sequence[Value]) -> Sequence[Value]:
        """Values that are to meet. Those of different strides can do so only at every step."""
        dues = {due for value in values for due in self._dues_of(value)}
        return values if len(dues) < 2 else list(map(self.held, values))

    def _dues_of(self, value: Value) -> list[int | None]:
        if isinstance(value, AffineMap):
            return [self._dues[source] for source in value.matrices]
        return [self._dues[piece.source] for piece in self.pieces(value)]

    def pieces(self, value: Value) -> list[Piece]:
        if isinstance(value, list):
            return value
        source = self.source(value)
        return [Piece(source, 0, self.widths[source])]

    def affine(self, x: Value, weight: Array, bias: Array | None) -> AffineMap:
        """`weight` is (outputs, inputs). Whole sources that lie side by side are not gathered."""
        pieces = self.pieces(x)
        if any([piece] != self.pieces(piece.source) for piece in pieces):
            pieces = self.pieces(self.source(pieces))
        result = AffineMap({}, np.zeros(len(weight)) if bias is None else np.ravel(bias))
        for piece in pieces:
            result += AffineMap({piece.source: weight[:, : piece.stop].T}, np.zeros(1))
            weight = weight[:, piece.stop :]
        return result

    def elementwise(self, function: Callable[..., Node], values: Sequence[Value]) -> int:
        """A function of equally wide values."""
        sources, vectors, loads, width = {}, {}, [], 0
        for place, value in enumerate(values):
            if isinstance(value, AffineMap) and not value.matrices:
                buffer, width = Buffer(f"vector {place}", Rows.SHARED, 0), len(value.bias)
                vectors[buffer] = value.bias[None]
            else:
                buffer = Buffer(f"input {place}", Rows.INPUT, 0)
                sources[buffer] = self.source(value)
                width = self.widths[sources[buffer]]
            loads.append(buffer.load())
        program = Program(((OUTPUT.slot(), function(*loads)),))
        return self.add(Stage(program, (width,), sources, vectors))

    def recurrent(self, direction: Direction, x: Value, clock: Clock | None) -> int:
        """One layer. Between the steps of a strided axis, it holds its state and its output."""
        step, values = direction.step, np.asarray(direction.parameters.values)
        sources = {step.input: self.source(x)}
        program = step.program(Extras())
        if clock:
            stores = _held([(slot.buffer, node) for slot, node in program.stores], _TICK.load())
            program = Program(tuple((buffer.slot(), node) for buffer, node in stores))
            sources[_TICK] = clock.tick
        vectors = {buffer: vector.of(values) for buffer, vector in direction.vectors.items()}
        matrices = {
            matrix: weight.of(values)[:, columns].T
            for matrix, (weight, columns) in direction.matrices.items()
            if matrix in program.matrices
        }
        return self.add(Stage(program, direction.sizes, sources, vectors, matrices))

    def heads(self, direction: HeadDirection, x: Value, clock: Clock | None) -> int:
        """As `recurrent`, with the products of the input as a stage of their own before it."""
        step, program, x = direction.step, direction.program(Extras()), self.source(x)
        sources = {step.input: (x, 0), step.input_slice: (x, 0)}
        if direction.product_columns:
            products = self.source(self.affine(x, direction.input_weights(), None))
            sources |= {b: (products, at.start) for b, at in direction.product_columns.items()}
        if clock:
            tick = HeadBuffer("tick", Rows.POSITION, (1, 1), shared=True)
            program = HeadProgram(tuple(_held(program.stores, tick.load())))
            sources[tick] = clock.tick, 0
        weights = direction.weight_arrays(Extras())
        return self.add(
            HeadStage(
                program,
                direction.heads,
                {buffer: sources[buffer] for buffer in program.reads if buffer in sources},
                {buffer: weights[buffer] for buffer in program.reads if buffer in weights},
            )
        )

    def softmax(self, x: Value, log: bool) -> int:
        """It is done in place, so on a stage whose result nothing else reads."""
        is_fresh = isinstance(x, AffineMap)
        source = self.source(x) if is_fresh else self.elementwise(lambda value: value, [x])
        stage = self.stages[-1]
        assert isinstance(stage, Stage)
        self.stages[-1] = replace(stage, softmax="logarithms" if log else "probabilities")
        return source

    def _dense(self, affine: AffineMap) -> int:
        inputs = {Buffer(f"input {i}", Rows.INPUT, 1 + i): s for i, s in enumerate(affine.matrices)}
        matrices = {Matrix(0, i): matrix for i, matrix in enumerate(affine.matrices.values())}
        loads = [buffer.load() for buffer in inputs]
        product = Node("product", *loads, detail=Product(tuple(matrices), width=0, slots=1))
        program = Program(((OUTPUT.slot(), Node("slot", product, detail=0) + _BIAS.load()),))
        sizes = len(affine.bias), *(self.widths[source] for source in affine.matrices)
        return self.add(Stage(program, sizes, inputs, {_BIAS: affine.bias[None]}, matrices))


def _held(stores: Sequence[tuple[Any, Node]], tick: Node) -> list[tuple[Any, Node]]:
    """A step that changes nothing without a tick. An output that is no state becomes the last."""
    (output, result), *states = stores
    if result is not states[0][1]:
        states.append((output._replace(name="latest output", rows=Rows.STATE), result))
    held = [(state, if_positive(tick, new, state.load())) for state, new in states]
    return [(output, held[0 if result is states[0][1] else -1][1]), *held]
