"""Keras's recurrent layers, with their masks, directions and states."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import asdict

from greycells.errors import InputError
from greycells.exports.blocks import Weights
from greycells.exports.variants import KERAS_ORDERS, Variant
from greycells.graph.node import Node
from greycells.interop.from_keras.settings import Settings, Weight
from greycells.interop.from_keras.values import Apply, Value
from greycells.interop.gates import keras_weights, recurrence
from greycells.interop.layers import Layers
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.language import concat

FAMILIES = {"SimpleRNN": "rnn", "GRU": "gru", "LSTM": "lstm"}
_MERGES: dict[str, Any] = {
    "concat": concat,
    "sum": lambda a, b: a + b,
    "ave": lambda a, b: (a + b) / 2,
    "mul": lambda a, b: a * b,
}

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class _Direction:
    """A recurrent layer in one direction."""

    variant: Variant
    units: int
    tensors: Sequence[Weight]
    returns_sequences: bool
    returns_state: bool
    goes_backwards: bool
    zeroes_masked: bool

    def weights(self, layers: Layers, x: Node) -> Weights:
        layers.require_width(x, len(self.tensors[0].array))
        return keras_weights(self.variant.family, *(tensor.array for tensor in self.tensors))

    def run(
        self, layers: Layers, x: Node, initial: Sequence[Value], reverse: bool, may_stack: bool
    ) -> tuple[Node, list[Value]]:
        """The outputs at every step, and the states if it returns them."""
        cell = self.variant.cell()
        layer, weights = recurrence(cell, [self.weights(layers, x)], reverse)
        if initial:
            started = ops.StartedRecurrence(**asdict(layer))
            y = layers.add("recurrent", started, weights, x, *(state.node for state in initial))
        else:
            y = layers.stacked(x, layer, weights, may_stack and not self.returns_state)
        parts = range(len(cell.states) * self.returns_state)
        return y, [Value(applied(ops.FinalState(i, self.units), y), False) for i in parts]


def _direction(settings: Settings) -> _Direction:
    settings.one_of("time_major", False)
    settings.take("num_constants")  # a stock cell takes none
    if settings.take("stateful"):
        logger.warning(
            "A layer is stateful, so Keras carries its hidden state from one call to the next. "
            "Here, pass the state that a call returns to the next call, or use a stream."
        )
    names = "return_sequences", "return_state", "go_backwards", "zero_output_for_mask"
    flags = [bool(settings.take(name)) for name in names]
    if settings.kind != "RNN":
        return _Direction(*_cell(settings, settings.inner(_BARE_CELL, "cell")), *flags)
    with settings.inner(settings.take("cell"), "cell") as cell:
        return _Direction(*_cell(cell, cell), *flags)


_BARE_CELL = {"class_name": "Cell", "config": {}}  # which only holds weights


def _cell(settings: Settings, holder: Settings) -> tuple[Variant, int, list[Weight]]:
    if not (settings.is_stock and (family := FAMILIES.get(settings.kind.removesuffix("Cell")))):
        settings.refuse_layer()
        return Variant("rnn"), 1, []
    units = settings.size("units")
    columns = len(KERAS_ORDERS[family]) * units
    if family == "gru" and not settings.take("reset_after"):
        family = "gru_classic"
    tensors = [holder.weight(None, columns), holder.weight(units, columns)]
    if settings.take("use_bias", True):
        tensors.append(holder.weight(*[2] * (family == "gru"), columns))
    gate, activation = map(settings.elementwise, ("recurrent_activation", "activation"))
    return Variant(family, gate, activation, activation), units, tensors


def recurrent(settings: Settings) -> Apply:
    own = _direction(settings)

    def apply(layers: Layers, value: Value, *initial: Value) -> list[Value]:
        x, mask = value.steps(layers), value.mask
        is_flipped = own.goes_backwards and (own.returns_sequences or own.zeroes_masked)
        if is_flipped:  # Keras leaves such outputs reversed
            x, mask = applied(ops.Flip(), x), None if mask is None else applied(ops.Flip(), mask)
        reverse = own.goes_backwards and not is_flipped
        y, states = own.run(layers, layers.unmasked(x, mask), initial, reverse, value.exclusive)
        if own.returns_sequences or own.zeroes_masked:
            y = layers.held(y, mask)
            y = y * mask if mask is not None and own.zeroes_masked else y
        if not own.returns_sequences:
            return [Value(applied(ops.Last(own.units * reverse), y), False), *states]
        kept = value.mask if settings.keras.passes_masks_on else None
        return [Value(y, True, value.length, kept, exclusive=not states), *states]

    return apply


def bidirectional(settings: Settings) -> Apply:
    saved, mode = settings.take("layer"), settings.one_of("merge_mode", *_MERGES, None)
    settings.take("num_constants")
    mirrored = saved | {"config": saved["config"] | {"go_backwards": True}}
    with settings.inner(saved, "forward_layer") as inner:
        first = _direction(inner)
    with settings.inner(settings.take("backward_layer") or mirrored, "backward_layer") as inner:
        second = _direction(inner)
    if first.goes_backwards or not second.goes_backwards:
        settings.refuse("go_backwards", True)

    def apply(layers: Layers, value: Value, *initial: Value) -> list[Value]:
        mask, x = value.mask, layers.unmasked(value.steps(layers), value.mask)
        is_alike = (first.variant, first.units) == (second.variant, second.units)
        states: list[Value] = []
        if is_alike and not initial and not first.returns_state:
            sides = [own.weights(layers, x) for own in (first, second)]
            y = layers.stacked(x, *recurrence(first.variant.cell(), sides, False), value.exclusive)
        else:
            half = len(initial) // 2
            a, states = first.run(layers, x, initial[:half], reverse=False, may_stack=False)
            b, more = second.run(layers, x, initial[half:], reverse=True, may_stack=False)
            y, states = concat(a, b), states + more
        if not first.returns_sequences:
            if mask is not None and (first.zeroes_masked or second.zeroes_masked):
                raise InputError("zero_output_for_mask=True is not supported for its last step.")
            y = applied(ops.Last(reversed=second.units), y)
        elif mask is not None:
            y = layers.held(y, mask) * mask
        halves = y[: first.units], y[first.units :]
        merged = [y] if mode == "concat" else [_MERGES[mode](*halves)] if mode else halves
        has_time = first.returns_sequences
        kept = mask if has_time and settings.keras.passes_masks_on else None
        return [*(Value(each, has_time, value.length, kept) for each in merged), *states]

    return apply
