"""Several small networks that learn side by side and answer together.

On little data an ensemble is the surest gain that speed can buy. It also wastes none of the data:
each member holds out another tenth, so that between them they learn from it all.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from greycells.backends.protocol import Array, Backend
from greycells.backends.sequences import Sequences
from greycells.data.ragged import Ragged
from greycells.data.shuffling import shuffled
from greycells.forking import cached_property
from greycells.graph.node import Node
from greycells.layers.parameters import Parameter, Parameters
from greycells.networks.executor import Executor, Key, Plan
from greycells.networks.language import NetworkParameters
from greycells.networks.operations import Input, Recurrence
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.training.objective import StepOutput
from greycells.training.ranks import ALONE, Ranks, current_ranks
from greycells.training.validation import Validation

FOLDS = 10
MOST_HELD_OUT = 2_000  # examples, for each member
POSITIONS = 8_192  # at a time, when predicting
WIDE = 1_024  # units
CHUNK = 16_384  # steps of one sequence at a time, where the network is causal
CALIBRATION = "calibration"

Which = NDArray[np.int64]


class Learning(Protocol):
    """The hyperparameters that say how a network learns from examples."""

    @property
    def batch_size(self) -> int: ...
    @property
    def learning_rate(self) -> float: ...
    @property
    def weight_decay(self) -> float: ...
    @property
    def passes(self) -> float: ...
    @property
    def seed(self) -> int: ...


@dataclass(frozen=True)
class Examples:
    """`inputs` has `sequences`, and `take` for a batch; `answers` is an array, or has `take`.

    Examples in one of the `groups` are never split between training and validation. With fewer
    than `fewest_groups`, nothing is held out. Each is drawn as often as its `weights` say.
    """

    inputs: Any
    answers: Any = None
    groups: Which | None = None
    weights: Array | None = None
    fewest_groups: int = 2 * FOLDS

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

    def counted(self) -> Which:
        """Those that have any weight."""
        return np.arange(len(self)) if self.weights is None else np.flatnonzero(self.weights)

    def resampled(self, which: Which, offset: float = 0.5) -> Which:
        """As many, each as often as its weight says: systematic resampling, from this offset."""
        if self.weights is None:
            return which
        which = np.random.default_rng(0).permutation(which)  # or it may fall in step with a pattern
        which = which[self.weights[which].argsort(kind="stable")]
        ends = np.cumsum(self.weights[which])
        return which[ends.searchsorted((np.arange(len(which)) + offset) / len(which) * ends[-1])]

    def pieces(self, which: Which | None = None, positions: int = POSITIONS) -> Iterator[Which]:
        """In order, few enough at a time to bound the memory."""
        which = np.arange(len(self)) if which is None else which
        piece = np.cumsum(self.lengths(which)) // positions
        yield from np.split(which, np.flatnonzero(np.diff(piece)) + 1)


@dataclass(frozen=True)
class Batch:
    """Some examples, to be turned into tensors.

    earlier: the examples of the same step that earlier ranks hold
    rng:     for augmentation, in training only; what is drawn must not depend on the examples
    """

    examples: Examples
    which: Which
    backend: Backend
    earlier: Which = field(default_factory=lambda: np.empty(0, np.int64))
    rng: np.random.Generator | None = None

    def steps(self, sequences: Sequences) -> Steps:
        """For the inputs that were taken, which have these `sequences`."""
        return Steps(sequences, self.examples.lengths(self.earlier))


Feed = Callable[[Batch], dict[str, Tensor]]  # by the names of the graph's values


class Loss(NamedTuple):
    """How to append a loss to a member's outputs. `feed` gives the inputs that it adds."""

    function: Callable[..., Node]  # (p, outputs, *inputs), which ends in a loss operation
    inputs: Mapping[str, Input]
    feed: Feed


class Ensemble:
    """Runs the members of one graph, or the whole of it, on examples.

    A member is known by what its names begin with, such as "m0.", and has a value `outputs`.
    """

    def __init__(
        self,
        executor: Executor,
        scopes: Sequence[str],
        feed: Feed,
        loss: Loss,
        ranks: Ranks = ALONE,
    ) -> None:
        self.executor, self.scopes, self.feed, self.loss = executor, scopes, feed, loss
        self.backend, self.parameters = executor.backend, executor.parameters
        self.ranks = ranks  # who share the work of `values`

    def values(
        self, examples: Examples, wanted: Sequence[Key] | None = None, which: Which | None = None
    ) -> Array:
        """Values of the graph, by default its outputs, side by side."""
        which, results = np.arange(len(examples)) if which is None else which, []
        share = self.ranks.share(examples.lengths(which))
        for piece in examples.pieces(which[share.rows], self._positions_at_once(wanted)):
            given = self.feed(Batch(examples, piece, self.backend))
            results.append(predicted(self.executor, wanted, given))
        own = np.concatenate(results)
        return self.ranks.concatenated(own if share.counts else own[:0])

    def _positions_at_once(self, wanted: Sequence[Key] | None) -> int:
        """Fewer for very wide recurrent layers, whose outputs then stay in the cache."""
        graph = self.executor.graph
        needed = graph.needed(graph.outputs if wanted is None else map(graph.value, wanted))
        widest = max((graph.types[v].width for v, _ in graph.all(Recurrence, needed)), default=0)
        return POSITIONS if widest < WIDE else max(1, WIDE**2 // widest)

    def mean_loss(self, tape: Tape, scope: str, batch: Batch) -> float:
        """One member's, which starts the tape's backward pass."""
        given = self.feed(batch) | self.loss.feed(batch)
        terms = self.loss_plan(scope, tuple(given))(tape, *given.values()).outputs[0]
        return float(np.asarray(terms.value).mean())

    def loss_plan(self, scope: str, given: Sequence[str]) -> Plan:
        losses = self.with_losses
        return losses.plan([losses.graph.outputs[self.scopes.index(scope)]], given)

    @cached_property
    def with_losses(self) -> Executor:
        """The same weights in a graph whose outputs are the members' losses."""
        count, (function, inputs, _) = len(self.scopes), self.loss

        def losses(p: NetworkParameters, *values: Node) -> list[Node]:
            return [function(p, outputs, *values[count:]) for outputs in values[:count]]

        return self.executor.extended(losses, [f"{scope}outputs" for scope in self.scopes], inputs)

    def calibrate(self, **values: Any) -> None:
        """Set vectors of the scope `calibration`. As weights, they are kept with the best ones."""
        named = self.parameters.named(self.parameters.values)
        for name, value in values.items():
            named[f"{CALIBRATION}.{name}"][...] = value


def within(scope: str, parameters: Parameters) -> list[Parameter]:
    """Those whose names begin so."""
    return [p for p in parameters.declared if next(iter(p.pieces)).startswith(scope)]


def predicted(executor: Executor, wanted: Sequence[Key] | None, given: dict[str, Tensor]) -> Array:
    """A causal network reads long sequences a chunk at a time, so that its memory is bounded."""
    plan, graph, backend = executor.plan(wanted, tuple(given)), executor.graph, executor.backend
    x, *others = given.values()
    is_long = not others and x.steps.sequences.steps > CHUNK and isinstance(x.value, np.ndarray)
    axes = {graph.types[value].axis for value in (*plan.given, *plan.wanted)}
    if not is_long or len(axes) > 1 or graph.looks_ahead(plan.values):
        return _side_by_side(plan(Tape(backend), *given.values()).outputs)
    state: list[Tensor] = []
    for first in range(0, x.steps.sequences.steps, CHUNK):
        sequences, places = x.steps.sequences.between(first, first + CHUNK)
        outputs, state = plan(Tape(backend), Tensor(x.value[places], Steps(sequences)), state=state)
        chunk = _side_by_side(outputs)
        if not first:
            result = np.empty((len(x.value), chunk.shape[1]), chunk.dtype)
        result[places] = chunk
    return result


def _side_by_side(tensors: Sequence[Tensor]) -> Array:
    return np.hstack([tensor.value for tensor in tensors])


def batch_size_for(examples: Examples, least: int, most: int) -> int:
    """The power of two nearest to half the square root of their number."""
    return int(np.clip(2 ** round(np.log2(len(examples) ** 0.5 / 2 + 1)), least, most))


def groups_of(items: Sequence[Hashable]) -> Which:
    """A number for each item, the same for equal ones."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(item, len(numbers)) for item in items])


def folds(examples: Examples, members: int, seed: int) -> list[tuple[Which, Which]]:
    """For each member, what it learns from and what it is validated on."""
    everything = examples.counted()
    groups = everything if examples.groups is None else examples.groups[everything]
    groups = np.unique(groups, return_inverse=True)[1]
    count = int(groups.max()) + 1
    if count < examples.fewest_groups:  # too few to spare any
        return [(everything, everything)] * members
    rank = np.random.default_rng([seed, 2]).permutation(count)
    answers = examples.answers
    are_classes = isinstance(answers, np.ndarray) and answers.dtype.kind == "i"
    if are_classes:  # each fold has its share of each
        classes = np.zeros(count, np.int64)
        classes[groups] = answers[everything]
        rank[np.lexsort((rank, classes))] = np.arange(count)
    fold = rank[groups] % max(FOLDS, len(everything) // MOST_HELD_OUT)
    held_out = (fold == member % count for member in range(members))
    return [(everything[~own], everything[own]) for own in held_out]


@dataclass(frozen=True)
class HeldOut:
    """What each member is validated on. A baseline takes its statistics from `training`."""

    examples: Examples
    which: Sequence[Which]
    training: Examples
    is_training_data: bool = False  # where there were too few examples to spare any

    def outputs(self, ensemble: Ensemble) -> Array:
        each = (
            ensemble.values(self.examples, [f"{scope}outputs"], own)
            for scope, own in zip(ensemble.scopes, self.which, strict=True)
        )
        return np.concatenate(list(each))

    def mean_loss(self, ensemble: Ensemble) -> float:
        """Of the first member, for a task whose outputs would be too many to hold."""
        examples, which, total = self.examples, self.which[0], 0.0
        share = ensemble.ranks.share(examples.lengths(which))
        for piece in examples.pieces(which[share.rows]):
            batch = Batch(examples, piece, ensemble.backend)
            loss = ensemble.mean_loss(Tape(ensemble.backend), ensemble.scopes[0], batch)
            total += share.counts * loss * int(examples.answer_counts(piece).sum())
        return ensemble.ranks.total(total) / int(examples.answer_counts(which).sum())

    def answers(self) -> Any:
        return self.examples.answers_of(np.concatenate(self.which))


def hold_out(
    examples: Examples, valid: Examples | None, members: int, seed: int
) -> tuple[Sequence[Which], HeldOut]:
    """What each member learns from, and is validated on: a fold, unless `valid` is given."""
    if valid is None:
        shares, which = zip(*folds(examples, members, seed), strict=True)
        is_all = np.array_equal(shares[0], which[0])
        return shares, HeldOut(examples, list(map(examples.resampled, which)), examples, is_all)
    which = (np.arange(len(valid)),) * members
    return (examples.counted(),) * members, HeldOut(valid, which, examples)


class Members(Protocol):
    """What the objective needs of an `Ensemble`."""

    backend: Backend
    parameters: Parameters
    scopes: Sequence[str]

    def mean_loss(self, tape: Tape, scope: str, batch: Batch) -> float: ...


class ExamplesObjective:
    """A step gives each member a batch of its own examples."""

    def __init__(
        self,
        ensemble: Members,
        examples: Examples,
        shares: Sequence[Which],
        hparams: Learning,
        validate: Callable[[], Validation],
    ) -> None:
        self.ensemble, self.examples, self.shares = ensemble, examples, shares
        self.parameters, self.validate = ensemble.parameters, validate
        self.ranks, self.seed = current_ranks.get(), hparams.seed
        self.batch_size = min(hparams.batch_size, *map(len, shares))
        self.steps_per_epoch = len(shares[0]) / self.batch_size
        self.positions = self.batch_size * examples.inputs.sequences.positions / len(examples)
        self._epochs: dict[int, tuple[int, Which]] = {}

    def learn(self, step: int, rng: np.random.Generator, gradients: Array) -> StepOutput:
        tape, total = Tape(self.ensemble.backend, gradients, rng), 0.0
        draws = step * self.batch_size + np.arange(self.batch_size)
        weights: dict[Parameter, float] = {}
        for index, (scope, share) in enumerate(zip(self.ensemble.scopes, self.shares, strict=True)):
            if self.examples.weights is not None:
                share = self._resampled(index, int(draws[0]) // len(share))
            which, weight = share[shuffled(draws, len(share), self.seed + index)], 1.0
            rows = slice(0, None)
            if self.ranks.link:
                own = self.ranks.share(self.examples.lengths(which))
                rows, weight = own.rows, own.weight(self.examples.answer_counts(which))
                weights |= dict.fromkeys(within(scope, self.parameters), weight)
            batch = Batch(self.examples, which[rows], tape.backend, which[: rows.start], rng)
            total += weight * self.ensemble.mean_loss(tape, scope, batch)
            tape.backward()
        return StepOutput(total / len(self.shares), self.batch_size, tape.sparse_rows(), weights)

    def _resampled(self, member: int, epoch: int) -> Which:
        """A member's weighted examples, which are drawn anew for each epoch."""
        if member not in self._epochs or self._epochs[member][0] != epoch:
            offset = np.random.default_rng([self.seed, member, epoch]).random()
            self._epochs[member] = epoch, self.examples.resampled(self.shares[member], offset)
        return self._epochs[member][1]

    def carried(self) -> dict[str, Array]:
        return {}

    def carry(self, arrays: Mapping[str, Array]) -> None:
        pass

    def forget(self) -> None:
        pass
