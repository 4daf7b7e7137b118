"""Several small networks that learn side by side and answer together.

On little data an ensemble is the surest gain that speed can buy. It also wastes none of the data:
each member holds out another tenth, so that between them they learn from it all.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from greycells.backends.protocol import Array, Backend
from greycells.checks import rate, whole_number
from greycells.data.shuffling import shuffled
from greycells.graph.cell import MAX_SIZE
from greycells.layers.parameters import Parameters, uniform
from greycells.layers.stack import MAX_LAYERS
from greycells.layers.tape import Flow, Tape
from greycells.training.loop import Lesson

FOLDS = 10
MOST_HELD_OUT = 2_000  # examples, for each member
POSITIONS = 8_192  # at a time, when predicting

Which = NDArray[np.int64]


@dataclass(frozen=True)
class Plan:
    """The networks, and how they learn."""

    hidden_size: int
    embedding_size: int
    layers: int
    dropout: float
    batch_size: int
    learning_rate: float
    weight_decay: float
    passes: float  # over the examples, unless the time runs out first
    members: int = 1
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("hidden_size", "embedding_size"):
            whole_number(name, getattr(self, name), most=MAX_SIZE)
        whole_number("layers", self.layers, most=MAX_LAYERS)
        whole_number("members", self.members, most=FOLDS)
        rate("dropout", self.dropout)


@dataclass(frozen=True)
class Examples:
    """`inputs` has `sequences`, and `take` for a batch; `answers` is an array, or has `take`.

    Examples in one of the `groups` are never split between training and validation.
    """

    inputs: Any
    answers: Any = None
    groups: Which | None = None

    def __len__(self) -> int:
        return self.inputs.sequences.batch

    def answers_of(self, which: Which) -> Any:
        return (
            self.answers[which]
            if isinstance(self.answers, np.ndarray)
            else self.answers.take(which)
        )

    def pieces(self, which: Which | None = None) -> Iterator[Which]:
        """In order, few enough at a time to bound the memory."""
        which = np.arange(len(self)) if which is None else which
        piece = np.cumsum(self.inputs.sequences.lengths[which]) // POSITIONS
        yield from np.split(which, np.flatnonzero(np.diff(piece)) + 1)


class Member(Protocol):
    def __call__(self, tape: Tape, inputs: Any, /) -> Flow:
        """The raw outputs."""

    def loss(self, tape: Tape, inputs: Any, answers: Any, /) -> float:
        """The mean loss, which starts the tape's way back."""


class Ensemble:
    """`calibration` holds what validation settles, so that it is kept with the best weights."""

    def __init__(
        self,
        backend: Backend,
        build: Callable[[Parameters, str], Member],
        members: int,
        calibration: int,
    ) -> None:
        self.backend, self.parameters = backend, Parameters(backend)
        self.members = [build(self.parameters, f"m{index}") for index in range(members)]
        self._calibration = self.parameters.vector({"calibration": uniform(0, 0)}, calibration)

    @property
    def calibration(self) -> Array:
        return self._calibration.of(self.parameters.values)[0]

    def outputs(
        self, examples: Examples, which: Which | None = None, members: slice = slice(None)
    ) -> Array:
        """The mean of the members' raw outputs."""
        chosen, results = self.members[members], []
        for piece in examples.pieces(which):
            inputs = examples.inputs.take(piece)
            each = [member(Tape(self.backend), inputs).value for member in chosen]
            results.append(each[0] if len(each) == 1 else np.mean(each, axis=0))
        return np.concatenate(results)


def groups_of(items: Sequence[Hashable]) -> Which:
    """A number for each item, the same for equal ones."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(item, len(numbers)) for item in items])


def folds(examples: Examples, members: int, seed: int) -> list[tuple[Which, Which]]:
    """For each member, what it learns from and what it is validated on."""
    everything = np.arange(len(examples))
    groups = everything if examples.groups is None else examples.groups
    count = int(groups.max()) + 1
    if count < 2 * FOLDS:  # too few to spare any
        return [(everything, everything)] * members
    rank = np.random.default_rng([seed, 2]).permutation(count)
    answers = examples.answers
    if (
        isinstance(answers, np.ndarray) and answers.dtype.kind == "i"
    ):  # classes: each fold has its share
        classes = np.zeros(count, np.int64)
        classes[groups] = answers
        rank[np.lexsort((rank, classes))] = np.arange(count)
    fold = rank[groups] % max(FOLDS, len(examples) // MOST_HELD_OUT)
    return [(everything[fold != member], everything[fold == member]) for member in range(members)]


@dataclass(frozen=True)
class HeldOut:
    """What each member is validated on."""

    examples: Examples
    which: Sequence[Which]

    def outputs(self, ensemble: Ensemble) -> Array:
        each = (
            ensemble.outputs(self.examples, own, slice(i, i + 1))
            for i, own in enumerate(self.which)
        )
        return np.concatenate(list(each))

    def answers(self) -> Any:
        return self.examples.answers_of(np.concatenate(self.which))


class ExamplesObjective:
    """A step gives each member a batch of its own examples."""

    def __init__(
        self,
        ensemble: Ensemble,
        examples: Examples,
        shares: Sequence[Which],
        plan: Plan,
        validate: Callable[[], float],
    ) -> None:
        self.ensemble, self.examples, self.shares, self.seed = ensemble, examples, shares, plan.seed
        self.parameters, self.validate = ensemble.parameters, validate
        self.batch_size = min(plan.batch_size, *map(len, shares))
        self.steps_per_epoch = len(shares[0]) / self.batch_size
        self.positions = self.batch_size * examples.inputs.sequences.positions / len(examples)

    def learn(self, step: int, rng: np.random.Generator, gradients: Array) -> Lesson:
        tape, total = Tape(self.ensemble.backend, gradients, rng), 0.0
        draws = step * self.batch_size + np.arange(self.batch_size)
        for index, (member, share) in enumerate(
            zip(self.ensemble.members, self.shares, strict=True)
        ):
            which = share[shuffled(draws, len(share), self.seed + index)]
            total += member.loss(
                tape, self.examples.inputs.take(which), self.examples.answers_of(which)
            )
            tape.backward()
        return Lesson(total / len(self.shares), self.batch_size, tape.rows)

    def carried(self) -> dict[str, Array]:
        return {}

    def forget(self) -> None:
        pass
