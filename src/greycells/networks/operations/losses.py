"""Where a backward pass begins. A loss's value holds its terms, and their mean is minimised."""

from dataclasses import dataclass
from math import ceil
from typing import ClassVar, NamedTuple

import numpy as np

from greycells.backends.arrays import add, copied, copy, zeros
from greycells.backends.protocol import Array, Indices, Packed
from greycells.layers.parameters import CACHE_LINE, in_cache_lines
from greycells.networks.operations.base import Operation
from greycells.networks.operations.linear import Affine
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import Type, require_kind
from greycells.storage.structs import Rate, require

LOGITS_AT_ONCE = 2**22  # floats, which stay in the last level of cache
FEWEST_ROWS = 192  # or reading the weights takes longer than multiplying by them


class MeanLoss(Operation, frozen=True):
    """Any values, as the terms of a loss."""

    def type(self, terms: Type) -> Type:
        require_kind("A loss", "numbers", terms)
        return terms

    def forward(self, tape: Tape, weights: None, terms: Tensor) -> Tensor:
        def backward() -> None:
            tape.send(terms, tape.backend.full(1 / max(terms.value.size, 1), *terms.value.shape))

        tape.record_step((), backward)
        return Tensor(terms.value, terms.steps)


class CrossEntropy(Operation, frozen=True):
    """Each row's loss in nats, from its logits and its class.

    Label `smoothing` (Szegedy et al., 2016) changes the gradient, and leaves the loss as it is.
    """

    smoothing: Rate = 0.0

    def type(self, logits: Type, targets: Type) -> Type:
        require_kind("cross_entropy", "numbers", logits)
        require_kind("cross_entropy", "tokens", targets)
        fits = targets.axis == logits.axis and targets.width <= logits.width
        require(fits, "cross_entropy needs a class for each row of logits.")
        return Type(1, logits.axis)

    def forward(self, tape: Tape, weights: None, logits: Tensor, targets: Tensor) -> Tensor:
        gradient, scale = copied(tape.backend, logits.value), 1 / max(len(targets.value), 1)
        losses = tape.backend.cross_entropy(
            gradient, targets.value, scale if tape.records else None, self.smoothing
        )
        tape.record_step((), lambda: tape.send(logits, gradient, borrowed=True))
        return Tensor(losses.reshape(-1, 1), logits.steps)


class LabelledCrossEntropy(Operation, frozen=True):
    """`CrossEntropy` of the rows whose class is not negative."""

    recordable: ClassVar[bool] = False

    def type(self, logits: Type, targets: Type) -> Type:
        return CrossEntropy().type(logits, targets)

    def forward(self, tape: Tape, weights: None, logits: Tensor, targets: Tensor) -> Tensor:
        classes = np.asarray(targets.value)
        rows = np.flatnonzero(classes >= 0).astype(np.int32)
        labelled = tape.take(logits, rows, logits.steps)
        return CrossEntropy().forward(tape, None, labelled, Tensor(classes[rows]))


class Candidates(NamedTuple):
    """The part of the vocabulary that a sampled softmax scores."""

    tokens: Indices
    correction: Array  # (tokens, 1): minus the log of the chance that each is among them


@dataclass(eq=False, slots=True, kw_only=True)
class SampledTargets(Tensor):
    """Targets that are places among the candidates. They need a linear layer before the loss."""

    candidates: Candidates


class _Layer(NamedTuple):
    packed: Packed
    weight: Array
    bias: Array
    d_weight: Array
    d_bias: Array


class LinearCrossEntropy(Operation, frozen=True):
    """A linear layer fused with its loss, so that the logits are never all held.

    Each chunk's gradients are taken while its logits are in the cache, before the backward pass.
    """

    smoothing: Rate = 0.0

    def forward(self, tape: Tape, affine: Affine, x: Tensor, targets: Tensor) -> Tensor:
        backend, (weight, bias) = tape.backend, affine.arrays
        assert affine.bias and bias is not None
        losses = backend.empty(len(x.value))
        if tape.gradients is None:
            for rows in _chunks(len(x.value), len(weight)):
                logits = backend.matmul(x.value[rows], affine.packed, add=bias)
                backend.apply(
                    copy, losses[rows], backend.cross_entropy(logits, targets.value[rows])
                )
            return Tensor(losses.reshape(-1, 1), x.steps)

        d_weight, d_bias = affine.weight.of(tape.gradients), affine.bias.of(tape.gradients)
        if isinstance(targets, SampledTargets):
            tokens, correction = targets.candidates
            weight, bias = (backend.take_rows(array, tokens) for array in (weight, bias.T))
            backend.apply(add, bias.reshape(-1), correction.reshape(-1))
            own = zeros(backend, *weight.shape), zeros(backend, 1, len(bias))
            layer = _Layer(backend.pack(weight.T), weight, bias.reshape(1, -1), *own)
            d_x = self._learn(tape, layer, x.value, targets.value, losses)
            backend.add_rows(d_weight, layer.d_weight, tokens)
            backend.add_rows(d_bias.T, layer.d_bias.T, tokens)
            tape.use_rows(affine.weight, tokens)
        else:
            layer = _Layer(affine.packed, weight, bias, d_weight, d_bias)
            d_x = self._learn(tape, layer, x.value, targets.value, losses)
            tape.use_rows(affine.weight, None)
        tape.record_step((), lambda: tape.send(x, d_x))
        return Tensor(losses.reshape(-1, 1), x.steps)

    def _learn(self, tape: Tape, layer: _Layer, x: Array, targets: Indices, losses: Array) -> Array:
        """Fill in the losses, and add to the layer's gradients. Returns the gradient for x."""
        backend, tokens = tape.backend, len(layer.weight)
        transposed, d_x = backend.pack(layer.weight), backend.empty(*x.shape)
        # An odd number of cache lines in a row spreads a column over all of the cache's sets.
        padded_width = (in_cache_lines(tokens) | 1) * CACHE_LINE
        for rows in _chunks(len(x), tokens):
            logits = backend.empty(rows.stop - rows.start, padded_width)[:, :tokens]
            logits = backend.matmul(x[rows], layer.packed, add=layer.bias, out=logits)
            terms = backend.cross_entropy(logits, targets[rows], 1 / len(x), self.smoothing)
            backend.apply(copy, losses[rows], terms)
            backend.matmul(logits, transposed, out=d_x[rows])
            backend.matmul(logits.T, x[rows], add=layer.d_weight, out=layer.d_weight)
            backend.add_rows(layer.d_bias, logits)
        return d_x


def _chunks(rows: int, tokens: int) -> list[slice]:
    count = ceil(rows / max(FEWEST_ROWS, LOGITS_AT_ONCE // tokens))
    return [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]
