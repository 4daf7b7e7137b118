"""An affine map of every row."""

from typing import NamedTuple

from greycells.backends.protocol import Array, Packed
from greycells.graph.node import CellError
from greycells.layers.parameters import Parameter, Parameters
from greycells.networks.operations.base import Initialised, Name, Start
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import Type, require_kind
from greycells.storage.structs import Size


class Affine(NamedTuple):
    """A (size, inputs) weight, and its bias."""

    parameters: Parameters
    weight: Parameter
    bias: Parameter | None

    @property
    def arrays(self) -> tuple[Array, Array | None]:
        values = self.parameters.values
        return self.weight.of(values), self.bias.of(values) if self.bias else None

    @property
    def packed(self) -> Packed:
        parameters = self.parameters
        weight = self.weight.of(parameters.values)
        return parameters.derived(self.weight, lambda: parameters.backend.pack(weight.T))

    def __call__(self, tape: Tape, x: Tensor) -> Tensor:
        backend, (weight, bias) = tape.backend, self.arrays

        def backward(gradient: Array) -> None:
            if tape.gradients is not None and self.weight.trainable:
                d_weight = self.weight.of(tape.gradients)
                backend.matmul(gradient.T, x.value, add=d_weight, out=d_weight)
                if self.bias:
                    backend.add_rows(self.bias.of(tape.gradients), gradient)
            if x.gradient is not None:
                backend.matmul(gradient, weight, add=tape.gradient_of(x), out=x.gradient)
            elif x.needs_gradient:
                tape.send(x, backend.matmul(gradient, weight))

        if self.weight.by_token:
            tape.use_rows(self.weight, None)
        return tape.record(backend.matmul(x.value, self.packed, add=bias), x.steps, backward)


class Linear(Initialised, frozen=True):
    """bias:     its first value; None leaves it out
    gain:     scales the first weights; at 0 the layer starts by adding nothing to a sum
    by_token: whether it has a row for each token of a vocabulary
    tied:     the name of an embedding whose table is the weight
    """

    name: Name
    size: Size
    bias: Start | None = 0.0
    gain: Start = 1.0
    by_token: bool = False
    tied: Name | None = None

    def type(self, x: Type) -> Type:
        require_kind("p.linear", "numbers", x)
        return Type(self.size, x.axis)

    def declare(self, parameters: Parameters, x: Type) -> Affine:
        if self.tied is None:
            bound = self.gain * x.width**-0.5
            pieces = self.piece(f"{self.name}.weight", -bound, bound)
            weight = parameters.matrix(
                pieces, self.size, x.width, self.by_token, trainable=self.trainable
            )
        else:
            weight = self._table(parameters, x)
        if self.bias is None:
            return Affine(parameters, weight, None)
        pieces = self.piece(f"{self.name}.bias", self.bias, self.bias)
        return Affine(
            parameters, weight, parameters.vector(pieces, self.size, None, self.trainable)
        )

    def _table(self, parameters: Parameters, x: Type) -> Parameter:
        for table in parameters.declared:
            if table.by_token and f"{self.tied}.weight" in table.pieces:
                if table.shape == (self.size, x.width):
                    return table
                raise CellError(
                    f"Tied weights need an embedding as wide as the network's output, {x.width}, "
                    f"but embedding_size is {table.shape[1]}. Make them equal."
                )
        raise CellError(f"There is no embedding {self.tied!r} to tie {self.name!r} to.")

    def forward(self, tape: Tape, weights: Affine, x: Tensor) -> Tensor:
        return weights(tape, x)
