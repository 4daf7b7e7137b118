"""The output layer over a vocabulary, fused with its loss so that the logits are never all held."""

from math import ceil
from typing import NamedTuple

from greycells.backends.arrays import add, copy, zeros
from greycells.backends.protocol import Array, Indices, Packed
from greycells.layers.parameters import CACHE_LINE, Parameter, Parameters, in_cache_lines, uniform

LOGITS_AT_ONCE = 2**22  # floats, which stay in the last level of cache
FEWEST_ROWS = 192  # or reading the weights takes longer than multiplying by them


class Candidates(NamedTuple):
    """The part of the vocabulary that a sampled softmax scores."""

    tokens: Indices
    correction: Array  # (tokens, 1): minus the log of the chance that each is among them


class Softmax:
    def __init__(
        self, parameters: Parameters, name: str, width: int, tokens: int, tied: Parameter | None
    ) -> None:
        self.parameters = parameters
        pieces = {f"{name}.weight": uniform(-(width**-0.5), width**-0.5)}
        self.weight = tied or parameters.matrix(pieces, tokens, width, by_token=True)
        self.bias = parameters.vector({f"{name}.bias": uniform(0, 0)}, tokens)

    def logits(self, x: Array, bias: Array | None = None) -> Array:
        """(rows, tokens), with the layer's own bias or another."""
        bias = self.bias.of(self.parameters.values) if bias is None else bias
        return self.parameters.backend.matmul(x, self._packed(), add=bias)

    def losses(self, x: Array, targets: Indices) -> Array:
        """Each row's exact loss, in nats."""
        backend = self.parameters.backend
        losses = backend.empty(len(x))
        for rows in _chunks(len(x), self.weight.shape[0]):
            losses[rows] = backend.cross_entropy(self.logits(x[rows]), targets[rows])
        return losses

    def learn(
        self, x: Array, targets: Indices, gradients: Array, candidates: Candidates | None = None
    ) -> tuple[Array, Array]:
        """Each row's loss, and their mean's gradient for x. The layer's own go to `gradients`.

        With candidates, `targets` are places among them.
        """
        values, backend = self.parameters.values, self.parameters.backend
        weight, bias = self.weight.of(values), self.bias.of(values)
        d_weight, d_bias = self.weight.of(gradients), self.bias.of(gradients)
        if candidates is None:
            return self._learn(x, targets, self._packed(), weight, bias, d_weight, d_bias)

        weight, bias = (backend.take_rows(array, candidates.tokens) for array in (weight, bias.T))
        backend.apply(add, bias.reshape(-1), candidates.correction.reshape(-1))
        d_rows, d_biases = zeros(backend, *weight.shape), zeros(backend, 1, len(bias))
        result = self._learn(
            x, targets, backend.pack(weight.T), weight, bias.reshape(1, -1), d_rows, d_biases
        )
        backend.add_rows(d_weight, d_rows, candidates.tokens)
        backend.add_rows(d_bias.T, d_biases.T, candidates.tokens)
        return result

    def _learn(
        self,
        x: Array,
        targets: Indices,
        packed: Packed,
        weight: Array,
        bias: Array,
        d_weight: Array,
        d_bias: Array,
    ) -> tuple[Array, Array]:
        backend = self.parameters.backend
        back, d_x, losses = backend.pack(weight), backend.empty(*x.shape), backend.empty(len(x))
        # An odd number of cache lines in a row spreads a column over all of the cache's sets.
        padded_width = (in_cache_lines(len(weight)) | 1) * CACHE_LINE
        for rows in _chunks(len(x), len(weight)):
            logits = backend.empty(rows.stop - rows.start, padded_width)
            logits = backend.matmul(x[rows], packed, add=bias, out=logits[:, : len(weight)])
            own_losses = backend.cross_entropy(logits, targets[rows], 1 / len(x))
            backend.apply(copy, losses[rows], own_losses)
            backend.matmul(logits, back, out=d_x[rows])
            backend.matmul(logits.T, x[rows], add=d_weight, out=d_weight)
            backend.add_rows(d_bias, logits)
        return losses, d_x

    def _packed(self) -> Packed:
        weight = self.weight.of(self.parameters.values)
        return self.parameters.derived(self, lambda: self.parameters.backend.pack(weight.T))


def _chunks(rows: int, tokens: int) -> list[slice]:
    count = ceil(rows / max(FEWEST_ROWS, LOGITS_AT_ONCE // tokens))
    return [slice(rows * i // count, rows * (i + 1) // count) for i in range(count)]
