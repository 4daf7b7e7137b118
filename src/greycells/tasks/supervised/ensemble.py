"""Several small networks that learn side by side and answer together.

On little data an ensemble is the surest gain that speed can buy. It also wastes none of the data:
each member holds out another tenth, so that between them they learn from it all.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Protocol

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from greycells.backends.protocol import Array, Backend
from greycells.data.ragged import Ragged
from greycells.data.shuffling import shuffled
from greycells.layers.parameters import Parameter, Parameters, uniform
from greycells.layers.tape import Before, Flow, Tape
from greycells.storage.structs import Rate, Size, Struct
from greycells.tasks.hyperparameters import Layers, Seed, Width
from greycells.training.objective import StepOutput
from greycells.training.ranks import ALONE, current_ranks
from greycells.training.schedule import Amount
from greycells.training.validation import Validation

FOLDS = 10
MOST_HELD_OUT = 2_000  # examples, for each member
POSITIONS = 8_192  # at a time, when predicting

Which = NDArray[np.int64]


class Hyperparameters(Struct, frozen=True):
    """The networks' sizes, and how they learn."""

    hidden_size: Width
    embedding_size: Width
    layers: Layers
    dropout: Rate
    batch_size: Size
    learning_rate: Amount
    weight_decay: Amount
    passes: Amount  # over the examples, unless the time runs out first
    members: Annotated[int, Meta(ge=1, le=FOLDS)] = 1
    seed: Seed = 0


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
        if isinstance(self.answers, np.ndarray):
            return self.answers[which]
        return self.answers.take(which)

    def lengths(self, which: Which) -> Which:
        return self.inputs.sequences.lengths[which]

    def answer_counts(self, which: Which) -> Which:
        """How many terms each example has in a mean loss. Inputs that hold their answers say."""
        if isinstance(self.answers, Ragged):
            return self.answers.sequences.lengths[which]
        if isinstance(self.answers, np.ndarray):
            return np.ones_like(which)
        return self.inputs.answer_counts(which)

    def pieces(self, which: Which | None = None) -> Iterator[Which]:
        """In order, few enough at a time to bound the memory."""
        which = np.arange(len(self)) if which is None else which
        piece = np.cumsum(self.lengths(which)) // POSITIONS
        yield from np.split(which, np.flatnonzero(np.diff(piece)) + 1)


class Member(Protocol):
    def __call__(self, tape: Tape, inputs: Any, /) -> Flow:
        """The raw outputs."""

    def loss(self, tape: Tape, inputs: Any, answers: Any, /) -> float:
        """The mean loss, which starts the tape's backward pass."""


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
        self.members: list[Member] = []
        self.owned: list[list[Parameter]] = []  # by each member
        for index in range(members):
            first = len(self.parameters.declared)
            self.members.append(build(self.parameters, f"m{index}"))
            self.owned.append(self.parameters.declared[first:])
        self.ranks = ALONE  # who share the work of `outputs`; several only while they validate
        self._calibration = self.parameters.vector({"calibration": uniform(0, 0)}, calibration)

    @property
    def calibration(self) -> Array:
        return self._calibration.of(self.parameters.values)[0]

    def outputs(
        self, examples: Examples, which: Which | None = None, members: slice = slice(None)
    ) -> Array:
        """The mean of the members' raw outputs."""
        chosen, results = self.members[members], []
        which = np.arange(len(examples)) if which is None else which
        share = self.ranks.share(examples.lengths(which))
        for piece in examples.pieces(which[share.rows]):
            inputs = examples.inputs.take(piece)
            each = [member(Tape(self.backend), inputs).value for member in chosen]
            results.append(each[0] if len(each) == 1 else np.mean(each, axis=0))
        own = np.concatenate(results)
        return self.ranks.concatenated(own if share.counts else own[:0])


def batch_size_for(examples: Examples, least: int, most: int) -> int:
    """The power of two nearest to half the square root of their number."""
    return int(np.clip(2 ** round(np.log2(len(examples) ** 0.5 / 2 + 1)), least, most))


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
    are_classes = isinstance(answers, np.ndarray) and answers.dtype.kind == "i"
    if are_classes:  # each fold has its share of each
        classes = np.zeros(count, np.int64)
        classes[groups] = answers
        rank[np.lexsort((rank, classes))] = np.arange(count)
    fold = rank[groups] % max(FOLDS, len(examples) // MOST_HELD_OUT)
    return [(everything[fold != member], everything[fold == member]) for member in range(members)]


@dataclass(frozen=True)
class HeldOut:
    """What each member is validated on. A baseline takes its statistics from `training`."""

    examples: Examples
    which: Sequence[Which]
    training: Examples
    is_training_data: bool = False  # where there were too few examples to spare any

    def outputs(self, ensemble: Ensemble) -> Array:
        each = (
            ensemble.outputs(self.examples, own, slice(i, i + 1))
            for i, own in enumerate(self.which)
        )
        return np.concatenate(list(each))

    def mean_loss(self, ensemble: Ensemble) -> float:
        """Of the first member, for a task whose outputs would be too many to hold."""
        examples, which, total = self.examples, self.which[0], 0.0
        share = ensemble.ranks.share(examples.lengths(which))
        for piece in examples.pieces(which[share.rows]):
            batch = examples.inputs.take(piece), examples.answers_of(piece)
            loss = ensemble.members[0].loss(Tape(ensemble.backend), *batch)
            total += share.counts * loss * int(examples.answer_counts(piece).sum())
        return ensemble.ranks.total(total) / int(examples.answer_counts(which).sum())

    def answers(self) -> Any:
        return self.examples.answers_of(np.concatenate(self.which))


class ExamplesObjective:
    """A step gives each member a batch of its own examples."""

    def __init__(
        self,
        ensemble: Ensemble,
        examples: Examples,
        shares: Sequence[Which],
        hparams: Hyperparameters,
        validate: Callable[[], Validation],
    ) -> None:
        self.ensemble, self.examples, self.shares, self.seed = (
            ensemble,
            examples,
            shares,
            hparams.seed,
        )
        self.parameters, self.validate = ensemble.parameters, validate
        self.ranks = current_ranks.get()
        self.batch_size = min(hparams.batch_size, *map(len, shares))
        self.steps_per_epoch = len(shares[0]) / self.batch_size
        self.positions = self.batch_size * examples.inputs.sequences.positions / len(examples)

    def learn(self, step: int, rng: np.random.Generator, gradients: Array) -> StepOutput:
        tape, total = Tape(self.ensemble.backend, gradients, rng), 0.0
        draws = step * self.batch_size + np.arange(self.batch_size)
        weights: dict[Parameter, float] = {}
        for index, (member, share) in enumerate(
            zip(self.ensemble.members, self.shares, strict=True)
        ):
            which, weight = share[shuffled(draws, len(share), self.seed + index)], 1.0
            if self.ranks.link:
                which, weight = self._own_part(which, tape)
                weights |= dict.fromkeys(self.ensemble.owned[index], weight)
            total += weight * member.loss(
                tape, self.examples.inputs.take(which), self.examples.answers_of(which)
            )
            tape.backward()
        return StepOutput(total / len(self.shares), self.batch_size, tape.rows, weights)

    def _own_part(self, which: Which, tape: Tape) -> tuple[Which, float]:
        """This rank's examples, and their weight. The tape learns where in the batch they lie."""
        lengths, counts = self.examples.lengths(which), self.examples.answer_counts(which)
        share = self.ranks.share(lengths)
        tape.before = Before(share.rows.start, share.before(lengths), share.before(counts))
        tape.first_row = tape.before.inputs
        return which[share.rows], share.weight(counts)

    def carried(self) -> dict[str, Array]:
        return {}

    def carry(self, arrays: Mapping[str, Array]) -> None:
        pass

    def forget(self) -> None:
        pass
