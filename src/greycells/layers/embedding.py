"""A learned vector for each token."""

from collections.abc import Callable

from greycells.backends.arrays import add
from greycells.backends.protocol import Array, Indices
from greycells.layers.direction import Input
from greycells.layers.parameters import Parameters, normal

MOST_IN_TABLE = 1024  # tokens


class Embedding:
    def __init__(
        self, parameters: Parameters, name: str, tokens: int, size: int, deviation: float
    ) -> None:
        self.parameters = parameters
        pieces = {f"{name}.weight": normal(deviation)}
        self.weight = parameters.matrix(pieces, tokens, size, by_token=True)

    def __call__(self, tokens: Indices) -> tuple[Input, Callable[[Array, Array], None]]:
        """The next layer's input, and `backward(d_rows, gradients)`.

        A small vocabulary is handed on whole, so that it is multiplied once and not per position.
        """
        backend, table = self.parameters.backend, self.weight.of(self.parameters.values)

        def from_table(d_table: Array, gradients: Array) -> None:
            backend.apply(add, self.weight.of(gradients), d_table)

        def from_rows(d_rows: Array, gradients: Array) -> None:
            backend.add_rows(self.weight.of(gradients), d_rows, tokens)

        if len(table) <= MOST_IN_TABLE:
            return Input(table, tokens), from_table
        return Input(backend.take_rows(table, tokens)), from_rows
