"""A learned vector for each token, or a weighted sum of several."""

from typing import Any, ClassVar, NamedTuple

import numpy as np

from greycells.backends.arrays import add, zeros
from greycells.backends.protocol import Array, Indices
from greycells.backends.sequences import Sequences
from greycells.graph.node import CellError
from greycells.layers.parameters import Parameter, Parameters, normal
from greycells.networks.operations.base import Name, Operation, Start
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.networks.types import Axis, Type, require_steps
from greycells.storage.structs import Size

MOST_IN_TABLE = 1024  # tokens, up to which a layer's products with all of them are worth keeping


class Bags(NamedTuple):
    """The value of the kind "bags": row `positions[i]` has `scales[i]` of the id `features[i]`."""

    positions: Indices
    features: Indices
    scales: Array


class Table(NamedTuple):
    parameters: Parameters
    weight: Parameter

    @property
    def rows(self) -> Array:
        return self.weight.of(self.parameters.values)


class Embedding(Operation, frozen=True):
    """With `sparse`, a step of training changes only the rows that it used."""

    name: Name
    tokens: Size
    size: Size
    deviation: Start = 1.0
    sparse: bool = False
    trainable: bool = True

    def type(self, ids: Type) -> Type:
        if ids.kind not in ("tokens", "bags"):
            raise CellError(
                "p.embedding reads token ids, but got numbers. Give it one of the network's "
                "inputs; in a task, the task's own embedding comes before the network."
            )
        if ids.width > self.tokens:
            raise CellError(
                f"These ids go up to {ids.width - 1:,}, but {self.name!r} has {self.tokens:,} "
                "tokens. Give every embedding of one input the same number."
            )
        return Type(self.size, ids.axis)

    def declare(self, parameters: Parameters, ids: Type) -> Table:
        pieces = {f"{self.name}.weight": normal(self.deviation)}
        weight = parameters.matrix(
            pieces, self.tokens, self.size, by_token=True, trainable=self.trainable
        )
        return Table(parameters, weight)

    def forward(self, tape: Tape, table: Table, ids: Tensor) -> Tensor:
        backend, given = tape.backend, ids.value
        is_bags = isinstance(given, tuple)
        bags: Any = given

        def backward(gradient: Array) -> None:
            if tape.gradients is None or not self.trainable:
                return
            d_table = table.weight.of(tape.gradients)
            if is_bags:
                backend.add_scaled_rows(
                    d_table, bags.features, gradient, bags.positions, bags.scales
                )
            else:
                backend.add_rows(d_table, gradient, given)

        used = bags.features if is_bags else given
        if self.trainable:
            tape.use_rows(table.weight, used if self.sparse else None)
        if not is_bags:
            return tape.record(backend.take_rows(table.rows, given), ids.steps, backward)
        rows = zeros(backend, ids.steps.sequences.positions, self.size)
        backend.add_scaled_rows(rows, bags.positions, table.rows, bags.features, bags.scales)
        return tape.record(rows, ids.steps, backward)


class WholeTable(Operation, frozen=True):
    """A small embedding, handed to a recurrent layer whole, to be multiplied once per token."""

    def forward(self, tape: Tape, table: Table, ids: Tensor) -> Tensor:
        def backward(d_table: Array) -> None:
            if tape.gradients is not None:
                tape.backend.apply(add, table.weight.of(tape.gradients), d_table)

        tape.use_rows(table.weight, None)
        result = tape.record(table.rows, ids.steps, backward)
        result.tokens = ids.value
        return result


class SkipZeros(Operation, frozen=True):
    """Take token 0 out, as Keras's `mask_zero` does. The steps after it close up."""

    recordable: ClassVar[bool] = False

    def type(self, ids: Type) -> Type:
        require_steps("Skipping token 0", ids, "tokens")
        return ids._replace(axis=Axis(f"{ids.axis.name} without token 0"))

    def forward(self, tape: Tape, weights: None, ids: Tensor) -> Tensor:
        sequences, kept = ids.steps.sequences, ids.value != 0
        lengths = np.bincount(sequences.owners[kept], minlength=sequences.batch)
        steps = Steps(Sequences.end_to_end(lengths), ids.steps.earlier, padded=ids.steps.padded)
        return Tensor(ids.value[kept], steps)
