"""Truncated backpropagation through time, on a network with a convolution's past in its state."""

import numpy as np
import pytest

from greycells.backends import make_backend
from greycells.data.batches import BpttBatches, whole
from greycells.graph.operations import layer_norm, relu
from greycells.models.network import Network
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.executor import Executor
from greycells.networks.language import dropout
from greycells.networks.operations.losses import MeanLoss
from greycells.networks.tape import Tensor
from greycells.networks.tracing import trace
from greycells.training.bptt import BpttObjective

BATCH, WINDOW = 3, 4
SIGNAL = np.random.default_rng(0).standard_normal((200, 3))


def follower(p, x):
    x = dropout(relu(p.conv("front", x, size=6, kernel=3, dilation=3)), 0.25)
    return p.linear("out", x + p.recurrent("block", layer_norm(x), "lstm", 6), size=1)


def objective_on(precision, network=follower):
    executor = Executor(trace(network, {"x": ops.Input(2)}), make_backend(precision, 1))
    executor.parameters.initialise(np.random.default_rng(1))
    learner = executor.extended(
        lambda p, out, y: applied(MeanLoss(), (out - y) * (out - y)),
        executor.graph.outputs,
        {"y": ops.Input(1)},
    )
    signal = SIGNAL.astype(executor.backend.dtype)
    batches = BpttBatches(whole(np.zeros(len(signal))), BATCH, WINDOW, seed=0, passage=3 * WINDOW)

    def read(places, rng):
        return [Tensor(signal[places, :2]), Tensor(signal[places, 2:])]

    return executor, BpttObjective(learner, [learner.plan()], batches, read, None)


def descend(objective, steps, gradients):
    """Each step's loss, with the weights changed in between."""
    parameters, losses = objective.parameters, []
    for step in steps:
        gradients[...] = 0
        losses.append(objective.learn(step, np.random.default_rng(step), gradients).loss)
        parameters.values -= 0.1 * gradients
        parameters.assign(parameters.values)
    return losses


def test_a_captured_step_is_the_plain_one():
    results = []
    for captures in (True, False):
        _, objective = objective_on("float32")
        assert objective.captures
        objective.captures = captures
        losses = descend(objective, range(7), objective.parameters.zeros())
        results.append((losses, objective.parameters.values, objective.carried()))
    np.testing.assert_equal(*results)


def test_a_run_goes_on_from_what_it_carried():
    (_, first), (_, second) = objective_on("float32"), objective_on("float32")
    gradients = first.parameters.zeros()
    descend(first, range(2), gradients)
    second.parameters.assign(first.parameters.values.copy())
    second.carry(first.carried())
    assert descend(second, [2, 3], second.parameters.zeros()) == descend(first, [2, 3], gradients)


def test_a_window_has_the_loss_and_gradients_of_a_call_from_the_carried_state():
    def network(p, x):
        return p.linear("out", p.recurrent("block", p.conv("front", x, size=5), "gru", 4), size=1)

    executor, objective = objective_on("float64", network)
    called, state = Network.around(executor), executor.plan().start(BATCH)
    gradients = executor.parameters.zeros()
    for step in range(5):
        places, carries = objective.batches.places(step)
        rows = SIGNAL[places].reshape(BATCH, WINDOW, 3)
        state = [part * carries[:, None] for part in state]
        outputs, state, backward = called.vjp(rows[..., :2], state)
        residuals = outputs - rows[..., 2:]
        gradients[...] = 0
        loss = objective.learn(step, np.random.default_rng(0), gradients).loss
        assert loss == pytest.approx((residuals**2).mean())
        for name, expected in backward(2 * residuals / residuals.size)[2].items():
            found = executor.parameters.named(gradients)[name]
            np.testing.assert_allclose(found, expected, atol=1e-12)
