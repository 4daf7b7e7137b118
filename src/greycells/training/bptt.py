"""Truncated backpropagation through time: each row reads on, a window a step, with its state."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from greycells.backends.arrays import copy
from greycells.backends.protocol import Array, RuntimeScalar
from greycells.backends.randomness import new_seed
from greycells.backends.sequences import Sequences
from greycells.data.batches import BpttBatches, Places
from greycells.layers.parameters import Parameters
from greycells.networks import operations as ops
from greycells.networks.executor import Executor, Plan
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.networks.types import State
from greycells.training.objective import StepOutput
from greycells.training.ranks import current_ranks
from greycells.training.validation import Validation

Reader = Callable[[Places, np.random.Generator], Sequence[Tensor]]


class BpttObjective:
    """Minimises the mean of several plans' losses, such as those of an ensemble's members.

    plans: each leads from the same inputs to one loss, and has a state of its own
    read:  those inputs, with a row for each of the whole batch's places in the stream

    A rank carries the state of its own rows. Checkpoints hold the whole batch's, so any number of
    ranks can resume from them.
    """

    def __init__(
        self,
        executor: Executor,
        plans: Sequence[Plan],
        batches: BpttBatches,
        read: Reader,
        validate: Callable[[], Validation],
    ) -> None:
        self.parameters, self.backend, self.plans = executor.parameters, executor.backend, plans
        self.batches, self.read, self.validate = batches, read, validate
        self.steps_per_epoch, self.positions = batches.steps_per_epoch, batches.sequences.positions
        self.captures = all(_is_worth_capturing(executor, plan) for plan in plans)

        lengths, self._ranks = batches.sequences.lengths, current_ranks.get()
        self._share = self._ranks.share(lengths)
        self._weight, rows = self._share.weight(lengths), self._share.rows
        own = Sequences.equal(rows.stop - rows.start, batches.window)
        self._steps = Steps(own, earlier=lengths[: rows.start])
        self._states = [plan.start(own.batch) for plan in plans]
        self._seed = RuntimeScalar(new_seed(np.random.default_rng(0)))
        self._captured: CapturedStep | None = None

    def learn(self, step: int, rng: np.random.Generator, gradients: Array) -> StepOutput:
        places, carries = self.batches.places(step)
        inputs = own_rows(self.read(places, rng), self._steps)
        self._restart(~carries[self._share.rows])
        self._seed.value = new_seed(rng)

        # A subclass of Tensor brings more than its value, which a replay would not renew.
        if self.captures and all(type(x) is Tensor for x in inputs):
            self._captured = self._captured or CapturedStep(
                self.parameters, lambda copies: self._step(copies, gradients), inputs
            )
            self._captured(inputs)
        else:
            self._step(inputs, gradients)
        loss = sum(float(np.asarray(terms).mean()) for terms in self._losses) / len(self.plans)
        weights = dict.fromkeys(self.parameters.declared, self._weight)
        return StepOutput(self._weight * loss, self.positions, self._tape.sparse_rows(), weights)

    def _step(self, inputs: Sequence[Tensor], gradients: Array) -> None:
        """Add to the gradients, and make each final state the next initial one, in place."""
        self._tape = tape = Tape(self.backend, gradients)
        self._losses: list[Array] = []
        tape.seed = self._seed
        for plan, state in zip(self.plans, self._states, strict=True):
            initial = [Tensor(part, needs_gradient=False) for part in state]
            (loss,), final = plan(tape, *inputs, state=initial)
            tape.backward()
            self._losses.append(loss.value)
            for old, new in zip(state, final, strict=True):
                self.backend.apply(copy, old.reshape(-1), new.value.reshape(-1))

    def carried(self) -> dict[str, Array]:
        arrays = {}
        for name, state, part in self._parts():
            whole = np.zeros((state.depth, self.batches.sequences.batch, state.width), np.float32)
            if self._share.counts:
                whole[:, self._share.rows] = part
            arrays[name] = self._ranks.summed(whole)
        return arrays

    def carry(self, arrays: Mapping[str, Array]) -> None:
        for name, _, part in self._parts():
            part[...] = arrays[name][:, self._share.rows]

    def forget(self) -> None:
        self._restart(slice(None))

    def _restart(self, rows: Array | slice) -> None:
        for _, state, part in self._parts():
            part[:, rows] = state.start

    def _parts(self) -> Iterator[tuple[str, State, Array]]:
        """Each (depth, own rows, width) array of state, with its name in a checkpoint."""
        for member, (plan, parts) in enumerate(zip(self.plans, self._states, strict=True)):
            for place, (state, part) in enumerate(zip(plan.states, parts, strict=True)):
                yield f"m{member}.{place}", state, part


class CapturedStep:
    """A step's backend calls, recorded once and then replayed without Python on new inputs."""

    def __init__(
        self,
        parameters: Parameters,
        step: Callable[[Sequence[Tensor]], None],
        inputs: Sequence[Tensor],
    ) -> None:
        self._inputs = [replace(x, value=np.array(x.value)) for x in inputs]
        parameters.assign(parameters.values)  # so that packing the weights is recorded too
        self._replay = parameters.backend.repeatable(lambda: step(self._inputs))
        parameters.assign(parameters.values)

    def __call__(self, inputs: Sequence[Tensor]) -> None:
        for own, x in zip(self._inputs, inputs, strict=True):
            own.value[...] = x.value
        self._replay(1)


def own_rows(inputs: Sequence[Tensor], steps: Steps) -> list[Tensor]:
    """Of a whole batch's inputs, the positions of the rank that has these steps."""
    own = slice(steps.first_row, steps.first_row + steps.sequences.positions)
    return [replace(x, value=x.value[own], steps=steps, needs_gradient=False) for x in inputs]


def _is_worth_capturing(executor: Executor, plan: Plan) -> bool:
    """A recording keeps every array, which large vocabularies and recomputation must not."""
    graph = executor.graph
    return (
        plan.recordable
        and not any(table.sparse for _, table in graph.all(ops.Embedding, plan.values))
        and not any(layer.recompute_every for _, layer in graph.all(ops.Recurrence, plan.values))
    )
