"""An affine map of every row."""

from greycells.backends.protocol import Array
from greycells.layers.parameters import Parameters, uniform
from greycells.layers.tape import Flow, Tape


class Dense:
    """With a `gain` of 0 it starts by adding nothing to whatever it is summed with."""

    def __init__(
        self, parameters: Parameters, name: str, inputs: int, outputs: int, gain: float = 1.0
    ) -> None:
        self.parameters, bound = parameters, gain * inputs**-0.5
        self.weight = parameters.matrix({f"{name}.weight": uniform(-bound, bound)}, outputs, inputs)
        self.bias = parameters.vector({f"{name}.bias": uniform(0, 0)}, outputs)

    def __call__(self, tape: Tape, x: Flow) -> Flow:
        backend, values = tape.backend, self.parameters.values
        weight = self.weight.of(values)
        packed = self.parameters.derived(self, lambda: backend.pack(weight.T))

        def backward(gradient: Array) -> None:
            d_weight = self.weight.of(tape.gradients)
            backend.matmul(gradient.T, x.value, add=d_weight, out=d_weight)
            backend.add_rows(self.bias.of(tape.gradients), gradient)
            x.gradient = backend.matmul(gradient, weight, add=x.gradient, out=x.gradient)

        return tape.result(backend.matmul(x.value, packed, add=self.bias.of(values)), backward)
