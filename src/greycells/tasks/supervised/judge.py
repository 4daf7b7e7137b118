"""The network that reads a whole sequence and gives one answer, for classes and for numbers."""

from collections.abc import Callable
from typing import Any

from greycells.graph.cell import Cell
from greycells.layers.dense import Dense
from greycells.layers.encoding import Summary
from greycells.layers.parameters import Parameters
from greycells.layers.stack import Stack
from greycells.layers.tape import Flow, Tape
from greycells.tasks.supervised.ensemble import Examples, Hyperparameters, batch_size_for
from greycells.tasks.supervised.reading import Reader
from greycells.tasks.supervised.task import MOST_MEMBERS


class Judge:
    def __init__(
        self,
        parameters: Parameters,
        name: str,
        cell: Cell,
        plan: Hyperparameters,
        reader: Reader,
        outputs: int,
        measure: Callable[[Tape, Flow, Any], float],
    ) -> None:
        self.dropout, self.measure = plan.dropout, measure
        self.front = reader.front(parameters, name, plan)
        sizes = self.front.output_size, plan.hidden_size, plan.layers
        stack = Stack(parameters, cell, *sizes, bidirectional=True, prefix=f"{name}.")
        self.summary = Summary(parameters, f"{name}.pool", stack)
        self.output = Dense(parameters, f"{name}.output", self.summary.output_size, outputs)

    def __call__(self, tape: Tape, inputs: Any) -> Flow:
        summary = self.summary(tape, self.front(tape, inputs), inputs.sequences, self.dropout)
        tape.first_row = tape.before.sequences
        return self.output(tape, tape.dropout(summary, self.dropout))

    def loss(self, tape: Tape, inputs: Any, answers: Any) -> float:
        return self.measure(tape, self(tape, inputs), answers)


def judge_defaults(examples: Examples, reads_text: bool, noisy: bool) -> Hyperparameters:
    """`noisy` is whether numeric inputs may be jittered: a class survives that, a sum may not."""
    batch_size = batch_size_for(examples, 16, 256)
    if reads_text:
        return Hyperparameters(
            64, 64, 1, 0.5, batch_size, 0.006, 0.05, passes=6, members=MOST_MEMBERS
        )
    noise = 0.4 if noisy else 0.0
    return Hyperparameters(
        64, 1, 1, noise, batch_size, 0.006, 0.05, passes=30, members=MOST_MEMBERS
    )
