import numpy as np
import pytest

from greycells.backends import make_backend
from greycells.layers.parameters import Parameters, normal
from greycells.training.optimiser import Soap


def parameters():
    made = Parameters(make_backend())
    matrix = made.matrix({"w": normal(1)}, 30, 20)
    made.vector({"b": normal(1)}, 7)
    made.initialise(np.random.default_rng(0))
    return made, matrix


def test_plain_adamw_with_clipping_is_pytorchs():
    torch = pytest.importorskip("torch")
    ours, rng = parameters()[0], np.random.default_rng(1)
    optimiser = Soap(ours, weight_decay=0.3)
    theirs = {
        name: torch.tensor(a, requires_grad=True) for name, a in ours.named(ours.values).items()
    }
    groups = [{"params": [theirs["w"]], "weight_decay": 0.3}, {"params": [theirs["b"]]}]
    peer = torch.optim.AdamW(groups, 0.05, (0.9, 0.99), 1e-8, weight_decay=0)
    for scale in [0.01, 1, 0.02, 5, 0.001] * 3:
        for name, gradient in ours.named(optimiser.gradients).items():
            gradient += scale * rng.normal(size=gradient.shape)
            theirs[name].grad = torch.tensor(gradient)
        norm = torch.nn.utils.clip_grad_norm_(theirs.values(), 1.0)
        peer.step()
        assert optimiser.step(0.05) == pytest.approx(float(norm), rel=1e-5)
    for name, values in ours.named(ours.values).items():
        np.testing.assert_allclose(values, theirs[name].detach(), atol=1e-5)


@pytest.mark.parametrize("poison", [np.nan, np.inf, 1e30])
def test_a_gradient_that_is_not_finite_moves_nothing(poison):
    ours = parameters()[0]
    optimiser, before = Soap(ours, 0.1, max_precondition_size=64), ours.values.copy()
    optimiser.gradients[5] = poison
    assert not np.isfinite(optimiser.step(0.1))
    assert np.array_equal(ours.values, before)
    assert not optimiser.gradients.any() and not optimiser.means.any()


def test_a_sparse_update_is_the_dense_one_on_its_rows_alone():
    (dense, matrix), (sparse, same) = parameters(), parameters()
    before, rows = matrix.of(dense.values).copy(), np.array([3, 17], np.int32)
    for ours, chosen in ((dense, {}), (sparse, {same: rows})):
        optimiser = Soap(ours, 0.1)
        matrix.of(optimiser.gradients)[rows] = 2
        optimiser.step(0.1, chosen)
    before[rows] = matrix.of(dense.values)[rows]
    assert np.array_equal(matrix.of(sparse.values), before)


def test_rotation_solves_a_regression_on_correlated_inputs_sooner():
    rng = np.random.default_rng(0)
    x = (
        rng.normal(size=(200, 20))
        * np.geomspace(1, 0.01, 20)
        @ np.linalg.qr(rng.normal(size=(20, 20)))[0]
    )
    losses = []
    for max_precondition_size in (0, 64):
        ours, matrix = parameters()
        optimiser, weight = Soap(ours, 0.0, max_precondition_size), matrix.of(ours.values)
        for step in range(150):
            matrix.of(optimiser.gradients)[...] = weight @ x.T @ x / 200
            optimiser.step(0.1 * (1 - step / 150))
        losses.append(np.mean((x @ weight.T) ** 2))
    assert losses[1] < losses[0] / 10


def test_nesterov_momentum_steps_along_the_mean_after_one_more_such_gradient():
    ours, rng = parameters()[0], np.random.default_rng(1)
    optimiser = Soap(ours, weight_decay=0, momentum=0.8, nesterov=True)
    wanted, mean, square = ours.values.astype(np.float64), 0, 0
    for step in range(1, 6):
        for view in ours.named(optimiser.gradients).values():
            view += 0.01 * rng.normal(size=view.shape)
        gradient = optimiser.gradients.astype(np.float64)
        mean, square = 0.8 * mean + 0.2 * gradient, 0.99 * square + 0.01 * gradient**2
        ahead = (0.8 * mean + 0.2 * gradient) / (1 - 0.8**step)
        wanted -= 0.05 * ahead / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
        optimiser.step(0.05)
    np.testing.assert_allclose(ours.values, wanted, atol=1e-5)
