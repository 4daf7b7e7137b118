"""Dropout, which acts only in training."""

from greycells.networks.operations.base import Operation
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import Type, require_kind
from greycells.storage.structs import Rate


class Dropout(Operation, frozen=True):
    rate: Rate

    def type(self, x: Type) -> Type:
        require_kind("dropout", "numbers", x)
        return x

    def forward(self, tape: Tape, weights: None, x: Tensor) -> Tensor:
        noise = tape.noise(x.steps)
        if noise is None:
            return tape.record(x.value, x.steps, lambda d: tape.send(x, d, borrowed=True))
        drop = noise.mask(tape.backend, self.rate)
        return tape.record(drop(x.value), x.steps, lambda d: tape.send(x, drop(d), not self.rate))
