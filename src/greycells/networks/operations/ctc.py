"""Connectionist temporal classification (Graves et al., 2006): a loss for labels without times.

A sequence's labels, with a blank before, between and after them, are the states of a chain. At
each step a path stays, moves on by one, or skips the blank between two labels that differ. The
loss is minus the log of the probability of all paths through the chain.
"""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from greycells.backends.arrays import copied
from greycells.backends.protocol import Array, Backend, Indices
from greycells.graph.formula import formula
from greycells.graph.node import Node
from greycells.graph.operations import exp, log, maximum
from greycells.networks.operations.base import Operation
from greycells.networks.tape import Tape, Tensor
from greycells.networks.types import SEQUENCE, Type, require_steps
from greycells.storage.structs import require

BLANK = 0
LARGEST_LATTICE = 2**22  # a sequence's steps times its labels
LATTICE_AT_ONCE = 2**23  # steps times states, of the sequences that are worked on together
LOG_ZERO = -1e30  # finite, since an infinity less itself would be NaN
GAP = 2  # states that no path enters, before each chain, so that none skips in from its neighbour


class Ctc(Operation, frozen=True):
    """Each sequence's loss in nats for each of its labels, from the logits and those labels.

    The labels have an axis of their own. None is the blank, and all fit: see `fewest_steps`.
    """

    recordable: ClassVar[bool] = False

    def type(self, logits: Type, labels: Type) -> Type:
        require_steps("ctc", logits)
        require_steps("ctc", labels, "tokens")
        require(labels.width <= logits.width, "ctc needs a logit for each label.")
        return Type(1, SEQUENCE)

    def forward(self, tape: Tape, weights: None, logits: Tensor, labels: Tensor) -> Tensor:
        backend, sequences = tape.backend, logits.steps.sequences
        backend.softmax(log_probabilities := copied(backend, logits.value), logarithms=True)
        rows = np.split(np.asarray(log_probabilities), sequences.starts[1:])
        chains = list(map(_chain, np.split(labels.value, labels.steps.sequences.starts[1:])))
        counts = np.maximum(labels.steps.sequences.lengths, 1).astype(backend.dtype)

        at_once = max(1, LATTICE_AT_ONCE // (max(1, sequences.steps) * max(map(len, chains))))
        groups = (slice(first, first + at_once) for first in range(0, len(chains), at_once))
        results = (_losses(backend, rows[own], chains[own], tape.records) for own in groups)
        losses, gradients = zip(*(each for group in results for each in group), strict=True)

        def backward() -> None:
            parts = [own / (n * len(counts)) for own, n in zip(gradients, counts, strict=True)]
            tape.send(logits, backend.asarray(np.concatenate(parts)))

        tape.record_step((), backward)
        return Tensor((np.array(losses) / counts)[:, None], logits.steps.each())


def _losses(
    backend: Backend, rows: list[Array], chains: list[Indices], with_gradients: bool
) -> Iterator[tuple[float, Array | None]]:
    """For each sequence's (steps, classes) log probabilities, its loss and the logits' gradient."""
    emissions = [own.take(chain, axis=1) for own, chain in zip(rows, chains, strict=True)]
    # The backward variables are the forward ones of the mirrored problem, so one loop has both.
    mirrored = range(len(chains) if with_gradients else 0)
    variables = _forward_variables(
        backend,
        chains + [chains[i][::-1] for i in mirrored],
        emissions + [emissions[i][::-1, ::-1] for i in mirrored],
    )
    for i, chain in enumerate(chains):
        alpha, gradient = variables[i], None
        if with_gradients:
            posterior = alpha[1:] + variables[len(chains) + i][:0:-1, ::-1] - emissions[i]
            backend.softmax(posterior, logarithms=False)
            gradient = _logits_gradient(rows[i], chain, posterior)
        yield -np.logaddexp.reduce(alpha[-1, -2:]), gradient


def fewest_steps(labels: Array) -> int:
    """One for each label, and one for the blank that must part two equal ones."""
    return len(labels) + int((labels[1:] == labels[:-1]).sum())


def best_path(logits: Array) -> Array:
    """The labels in one sequence's likeliest classes, without the repeats and the blanks."""
    classes = logits.argmax(axis=1)
    return classes[(classes != BLANK) & (np.diff(classes, prepend=BLANK) != 0)]


def _chain(labels: Indices) -> Indices:
    chain = np.full(2 * len(labels) + 1, BLANK, np.int32)
    chain[1::2] = labels
    return chain


@formula
def _advance(emission: Node, stay: Node, move: Node, skip: Node, skip_cost: Node) -> Node:
    ways = stay, move, skip + skip_cost
    best = maximum(maximum(stay, move), ways[2])
    return emission + best + log(exp(ways[0] - best) + exp(ways[1] - best) + exp(ways[2] - best))


def _forward_variables(
    backend: Backend, chains: list[Indices], emissions: list[Array]
) -> list[Array]:
    """For each chain, (1 + steps, states): the log probability of the paths that end there.

    The chains lie side by side in one row, so that a step of the whole batch is one kernel.
    """
    ends = np.cumsum([GAP + len(chain) for chain in chains]).tolist()
    columns = [slice(end - len(chain), end) for end, chain in zip(ends, chains, strict=True)]
    lattice = np.full((1 + max(map(len, emissions)), ends[-1]), LOG_ZERO, backend.dtype)
    skip_costs = np.full(ends[-1], LOG_ZERO, backend.dtype)
    for chain, own, emission in zip(chains, columns, emissions, strict=True):
        lattice[0, own.start] = 0
        lattice[1 : 1 + len(emission), own] = emission
        skip_costs[own][2:][chain[2:] != chain[:-2]] = 0

    lattice, skip_costs = backend.asarray(lattice), backend.asarray(skip_costs[2:])
    for step in range(1, len(lattice)):
        before = lattice[step - 1]
        backend.apply(
            _advance, lattice[step, 2:], before[2:], before[1:-1], before[:-2], skip_costs
        )
    lattice = np.asarray(lattice)
    return [lattice[: 1 + len(each), own] for each, own in zip(emissions, columns, strict=True)]


def _logits_gradient(log_probabilities: Array, chain: Indices, posterior: Array) -> Array:
    """Each class's probability, less that of the paths that emit it there."""
    classes, places = np.unique(chain, return_inverse=True)
    gradient: Array = np.exp(log_probabilities)
    gradient[:, classes] -= posterior @ np.eye(len(classes), dtype=posterior.dtype)[places]
    return gradient
