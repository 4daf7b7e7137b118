"""An embedding of which each position takes a weighted sum of rows."""

import numpy as np

from greycells.backends.arrays import zeros
from greycells.backends.protocol import Array, Indices
from greycells.layers.parameters import Parameters, normal
from greycells.layers.tape import Flow, Tape


class BagEmbedding:
    def __init__(
        self, parameters: Parameters, name: str, features: int, size: int, deviation: float
    ) -> None:
        self.parameters = parameters
        pieces = {f"{name}.weight": normal(deviation)}
        self.weight = parameters.matrix(pieces, features, size, by_token=True)

    def __call__(
        self, tape: Tape, count: int, positions: Indices, features: Indices, scales: Array
    ) -> Flow:
        """(count, size): position `positions[i]` gets `scales[i]` times the row `features[i]`."""
        backend, table = tape.backend, self.weight.of(self.parameters.values)
        out = zeros(backend, count, table.shape[1])
        backend.add_scaled_rows(out, positions, table, features, scales)

        def backward(gradient: Array) -> None:
            backend.add_scaled_rows(
                self.weight.of(tape.gradients), features, gradient, positions, scales
            )

        return tape.result(out, backward)

    def note_rows(self, tape: Tape, features: Indices) -> None:
        """Tell the optimiser that no other row has a gradient."""
        used = np.zeros(self.weight.shape[0], bool)
        used[features] = True
        tape.rows[self.weight] = np.flatnonzero(used).astype(np.int32)
