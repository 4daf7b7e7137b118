"""Small calls that repeat are replayed on the CPU, and still give PyTorch's results."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from greycells import nn
from greycells.nn import checked, replay


def answers(module, x, state, passes):
    """Without gradients, and then with passes that overlap. Only some results get a gradient."""
    x = x.clone().requires_grad_()
    with torch.inference_mode():
        results = tree_leaves(module(x, state))
    trained = [tree_leaves(module(x * (1 + i), state)) for i in range(passes)]
    loss = sum(result.sin().sum() for each in trained for result in each[:passes])
    wanted = [x, *module.parameters(), *(s for s in tree_leaves(state) if s is not None)]
    return [*results, *tree_leaves(trained), *torch.autograd.grad(loss, wanted)]


@pytest.mark.parametrize(
    "kind, shape, options",
    [
        ("LSTM", (4, 1, 5), {}),
        ("LSTM", (2, 4, 5), {"proj_size": 3, "batch_first": True, "bias": False}),
        ("GRU", (4, 3, 5), {"num_layers": 2, "bidirectional": True}),
        ("RNN", (4, 5), {}),
    ],
)
@pytest.mark.parametrize("has_state", [False, True])
def test_a_replay_sees_new_inputs_and_weights_and_keeps_old_results(
    kind, shape, options, has_state, monkeypatch
):
    monkeypatch.setattr(replay, "REPEATS", 2)
    ours = getattr(nn, kind)(5, 7, **options)
    theirs, found, expected = nn.stock_copy(ours), [], []
    for passes in (1, 1, 1, 2, 2, 1):
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            b.data.copy_(a.data.mul_(1.1))
        x, state = torch.randn(shape), None
        if has_state:
            parts = [s.detach().requires_grad_() for s in tree_leaves(theirs(-x)[1])]
            state = checked.as_hidden(parts)
        found.append(answers(ours, x, state, passes))
        expected.append(answers(theirs, x, state, passes))
    assert_close(found, expected, rtol=1e-4, atol=1e-4)
    (stack,) = checked._stacks[ours].values()
    histories = replay._histories[stack]
    assert histories[False].replay and len(histories[True].replay.backward) == 2
