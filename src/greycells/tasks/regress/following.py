"""Numbers for every step: a causal network, and training on long signals with the state carried."""

from collections.abc import Callable, Mapping

import numpy as np

from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.data.batches import BpttBatches, Spans
from greycells.data.ragged import Ragged
from greycells.graph.cell import Cell
from greycells.layers.dense import Dense
from greycells.layers.encoding import restart, run_stack
from greycells.layers.losses import squared_error
from greycells.layers.parameters import Parameters
from greycells.layers.stack import Stack, StackState
from greycells.layers.tape import Flow, Tape
from greycells.tasks.supervised.ensemble import Ensemble, Examples, Hyperparameters
from greycells.training.carrying import OwnRows
from greycells.training.objective import StepOutput
from greycells.training.ranks import current_ranks
from greycells.training.validation import Validation

LONG = 2_048  # steps; a longer sequence is a signal, learned a window at a time
WINDOW, PASSAGE, BLOCK, CHUNK = 256, 8_192, 2_048, 16_384


class Follower:
    """The input also goes straight to the output, so the cell learns only what differs."""

    def __init__(
        self,
        parameters: Parameters,
        name: str,
        cell: Cell,
        hparams: Hyperparameters,
        inputs: int,
        outputs: int,
    ) -> None:
        self.dropout = hparams.dropout
        self.stack = Stack(
            parameters, cell, inputs, hparams.hidden_size, hparams.layers, prefix=f"{name}."
        )
        self.output = Dense(parameters, f"{name}.output", self.stack.output_size, outputs)
        self.skip = Dense(parameters, f"{name}.skip", inputs, outputs, gain=0)

    def follow(
        self, tape: Tape, steps: Ragged, state: StackState | None
    ) -> tuple[Flow, StackState]:
        x = Flow(steps.values)
        outputs, _, state = run_stack(tape, self.stack, x, steps.sequences, state, self.dropout)
        learned = self.output(tape, tape.dropout(outputs, self.dropout))
        return tape.sum(learned, self.skip(tape, x)), state

    def __call__(self, tape: Tape, steps: Ragged) -> Flow:
        if tape.learns or steps.sequences.steps <= CHUNK:
            return self.follow(tape, steps, None)[0]
        result, state = tape.backend.empty(len(steps.values), self.output.weight.shape[0]), None
        for first in range(0, steps.sequences.steps, CHUNK):
            sequences, places = steps.sequences.between(first, first + CHUNK)
            chunk, state = self.follow(tape, Ragged(steps.values[places], sequences), state)
            result[places] = chunk.value
        return Flow(result)

    def loss(self, tape: Tape, steps: Ragged, wanted: Ragged) -> float:
        return squared_error(tape, self(tape, steps), wanted.values)


def blocks_of(examples: Examples) -> Spans:
    """The signals, cut into blocks of which some can be held out."""
    sequences = examples.inputs.sequences
    block = int(np.clip(sequences.positions // 40, WINDOW, BLOCK))
    return Spans(np.empty(0), sequences.starts, sequences.lengths).cut(block)


def as_examples(examples: Examples, blocks: Spans) -> Examples:
    sequences = Sequences.end_to_end(blocks.lengths)
    places = sequences.gathered(blocks.starts)
    inputs, answers = examples.inputs.values[places], examples.answers.values[places]
    return Examples(Ragged(inputs, sequences), Ragged(answers, sequences))


class SignalObjective:
    """Each row reads on through the signal, a window a step, with its state carried."""

    def __init__(
        self,
        ensemble: Ensemble,
        examples: Examples,
        blocks: Spans,
        hparams: Hyperparameters,
        validate: Callable[[], Validation],
    ) -> None:
        self.ensemble, self.parameters, self.validate = ensemble, ensemble.parameters, validate
        self.inputs, self.answers = examples.inputs.values, examples.answers.values
        self.batches = BpttBatches(blocks, hparams.batch_size, WINDOW, hparams.seed, PASSAGE)
        self.steps_per_epoch = self.batches.steps_per_epoch
        self.positions = hparams.batch_size * WINDOW
        self.members: list[Follower] = ensemble.members  # type: ignore[assignment]
        self.own = OwnRows(current_ranks.get(), hparams.batch_size)
        self.states = [member.stack.start(self.own.count) for member in self.members]

    def learn(self, step: int, rng: np.random.Generator, gradients: Array) -> StepOutput:
        rows, weight = self.own.share.rows, self.own.weight
        places, carries = self.batches.places(step)
        places, carries = places.reshape(-1, WINDOW)[rows].ravel(), carries[rows]
        steps = Ragged(self.inputs[places], Sequences.equal(self.own.count, WINDOW))
        tape, total = Tape(self.ensemble.backend, gradients, rng), 0.0
        tape.first_row = rows.start * WINDOW
        for index, member in enumerate(self.members):
            restart(member.stack, self.states[index], ~carries)
            predicted, self.states[index] = member.follow(tape, steps, self.states[index])
            total += squared_error(tape, predicted, self.answers[places])
            tape.backward()
        weights = dict.fromkeys(self.parameters.declared, weight)
        return StepOutput(weight * total / len(self.members), self.positions, weights=weights)

    def carried(self) -> dict[str, Array]:
        return self.own.whole(self._named_states())

    def carry(self, arrays: Mapping[str, Array]) -> None:
        self.own.fill(self._named_states(), arrays)

    def _named_states(self) -> dict[str, Array]:
        return {
            f"m{i}.{j}": part for i, state in enumerate(self.states) for j, part in enumerate(state)
        }

    def forget(self) -> None:
        for member, state in zip(self.members, self.states, strict=True):
            restart(member.stack, state, slice(None))
