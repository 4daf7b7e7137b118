"""The CTC loss and its gradient, against PyTorch's and against a sum over every path."""

import itertools

import numpy as np
import pytest

from greycells.backends import make_backend
from greycells.data.ragged import Ragged
from greycells.networks.operations.ctc import Ctc, best_path, fewest_steps
from greycells.networks.tape import Steps, Tape, Tensor


def ctc(logits, labels, precision):
    """Each sequence's loss, and the gradient of their mean."""
    backend = make_backend(precision, 1)
    x = Ragged.of([own.astype(backend.dtype) for own in logits])
    y = Ragged.of([np.array(own, np.int32) for own in labels])
    x, y = (Tensor(part.values, Steps(part.sequences)) for part in (x, y))
    tape = Tape(backend, records=True)
    losses = Ctc().forward(tape, None, x, y).value[:, 0]
    tape.backward()
    np.testing.assert_array_equal(Ctc().forward(Tape(backend), None, x, y).value[:, 0], losses)
    return losses, x.gradient


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 2e-3), ("float64", 1e-9)])
@pytest.mark.parametrize("scale", [1, 30])
def test_loss_and_gradient_are_pytorchs(precision, tolerance, scale):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    labels = [[1], [], [2, 2, 2], [3, 1, 1, 4], list(rng.integers(1, 5, 40)), [4, 3]]
    logits = [scale * rng.normal(size=(steps, 5)) for steps in (1, 4, 5, 19, 150, 2)]
    losses, gradient = ctc(logits, labels, precision)

    leaves = [torch.tensor(own, requires_grad=True) for own in logits]
    wanted = torch.nn.functional.ctc_loss(
        torch.nn.utils.rnn.pad_sequence(leaves).log_softmax(2),
        torch.tensor([label for own in labels for label in own]),
        list(map(len, logits)),
        list(map(len, labels)),
    )
    wanted.backward()
    assert losses.mean() == pytest.approx(wanted.item(), rel=tolerance / 100)
    gradients = np.concatenate([leaf.grad for leaf in leaves])
    np.testing.assert_allclose(gradient, gradients, atol=tolerance / 100)


def test_a_batch_gives_the_same_in_groups(monkeypatch):
    logits = [np.random.default_rng(steps).normal(size=(steps, 4)) for steps in (5, 9, 3, 7, 8)]
    labels = [[1, 2], [3, 3, 1], [], [2], [1, 3]]
    at_once = ctc(logits, labels, "float64")
    monkeypatch.setattr("greycells.networks.operations.ctc.LATTICE_AT_ONCE", 2 * 9 * 7)
    np.testing.assert_equal(ctc(logits, labels, "float64"), at_once)


def test_the_loss_sums_every_path_that_spells_the_labels():
    logits = np.random.default_rng(1).normal(size=(5, 3))
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    totals = {}
    for path in itertools.product(range(3), repeat=5):
        labels = tuple(label for label, _ in itertools.groupby(path) if label)
        assert tuple(best_path(np.eye(3)[list(path)])) == labels
        totals[labels] = totals.get(labels, 0) + shares[range(5), path].prod()
    losses, _ = ctc([logits] * len(totals), totals, "float64")
    wanted = [-np.log(total) / max(len(labels), 1) for labels, total in totals.items()]
    np.testing.assert_allclose(losses, wanted)
    spellings = (labels for n in range(7) for labels in itertools.product((1, 2), repeat=n))
    assert {own for own in spellings if fewest_steps(np.array(own)) <= 5} == set(totals)
