"""Resets, single steps and the cell modules, beside loops of PyTorch's own operations."""

import copy
import pickle

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

from greycells import InputError, cell, nn, sigmoid, tanh
from greycells.nn.stepping import Step


@cell
def leaky(p, x, h=0.5):
    return h + sigmoid(p.vector("rate", (-1, 1))) * (tanh(p.linear("drive", x, h)) - h)


def leaky_step(module, x, h):
    drive = torch.nn.functional.linear(torch.cat([x, h], -1), *module.l0.drive.parameters())
    return h + torch.sigmoid(module.l0.rate) * (torch.tanh(drive) - h)


def mapped(function, state):
    return tuple(map(function, state)) if isinstance(state, tuple) else function(state)


def gradients(outputs, *inputs):
    return torch.autograd.grad(outputs.sin().sum(), inputs)


@pytest.fixture
def replays(monkeypatch):
    calls, forward = [], Step.forward
    monkeypatch.setattr(Step, "forward", lambda *a, **k: calls.append(1) or forward(*a, **k))
    return calls


@pytest.mark.parametrize("name, batch_first", [("GRU", False), ("LSTM", True)])
def test_resets_match_a_step_loop(name, batch_first):
    ours = getattr(nn, name)(5, 12, 2, batch_first=batch_first)
    theirs, time = nn.stock_copy(ours), int(batch_first)
    x, resets = torch.randn(7, 7, 5, requires_grad=True), torch.rand(7, 7) < 0.3
    start = state = mapped(torch.Tensor.detach, theirs(x)[1])
    outputs, final = ours(x, start, resets=resets)
    expected = []
    for step, reset in zip(x.split(1, time), resets.unbind(time), strict=True):
        output, state = theirs(step, mapped(lambda s, r=reset: s * ~r[:, None], state))
        expected.append(output)
    expected = torch.cat(expected, time)
    assert_close((outputs, final), (expected, state))
    assert_close(
        gradients(outputs, x, *ours.parameters()), gradients(expected, x, *theirs.parameters())
    )


def test_resets_cut_packed_and_bidirectional_sequences():
    module, x = nn.GRU(5, 12, bidirectional=True), torch.randn(6, 2, 5)
    resets, theirs = torch.zeros(6, 2, dtype=torch.bool), nn.stock_copy(module)
    resets[2, 1] = True
    packed = [pack_padded_sequence(a, [4, 6], enforce_sorted=False) for a in (x, resets)]
    outputs = pad_packed_sequence(module(packed[0], resets=packed[1])[0])[0]
    assert_close(outputs[:4, 0], theirs(x[:4, 0])[0])
    assert_close(outputs[:, 1], torch.cat([theirs(x[:2, 1])[0], theirs(x[2:, 1])[0]]))
    assert_close(module(x[:, 1], resets=resets[:, 1])[0], outputs[:, 1])


@pytest.mark.parametrize(
    "name, shape, options",
    [
        ("RNNCell", (3, 5), {"nonlinearity": "relu"}),
        ("GRUCell", (5,), {"bias": False}),
        ("LSTMCell", (3, 5), {}),
        ("GRU", (1, 5), {}),
        ("LSTM", (1, 3, 5), {"num_layers": 2}),
    ],
)
def test_a_rollout_is_replayed_and_sees_every_change_to_the_weights(name, shape, options, replays):
    ours = getattr(nn, name)(5, 12, **options)
    theirs, state, kept = nn.stock_copy(ours), None, []
    assert type(theirs) is getattr(torch.nn, name)
    for step in range(12):
        x, resets = torch.randn(shape), torch.rand(shape[:-1]) < 0.3
        if step == 7:
            for module in (ours, theirs):
                list(module.parameters())[-1].data[-1] += 1
        with torch.inference_mode(step < 5), torch.no_grad():
            found = ours(x, state, resets=resets)
            before = None if state is None else mapped(lambda s, r=resets: s * ~r[..., None], state)
            kept.append((found, theirs(x, before)))
        state = found if name.endswith("Cell") else found[1]
    assert_close(*zip(*kept, strict=True))
    assert len(replays) == 10


def test_a_cell_module_is_pytorchs_with_gradients_and_in_its_errors():
    module, x, h = nn.GRUCell(5, 12), torch.randn(3, 5), torch.randn(3, 12)
    resets = torch.tensor([True, False, False])
    expected = nn.stock_copy(module)(x, h * ~resets[:, None])
    assert_close(pickle.loads(pickle.dumps(module))(x, h, resets), expected)
    assert module(x, h).requires_grad
    for _ in range(3):
        with torch.no_grad(), pytest.raises(RuntimeError, match="inconsistent hidden_size"):
            module(x, h[:, :7])
    with torch.no_grad():
        assert_close(torch.compile(module, backend="eager", fullgraph=True)(x, h, resets), expected)
    assert_close(torch.jit.script(copy.deepcopy(module))(x, h), module(x, h))


def test_single_steps_of_a_custom_cell_train_as_its_equations_do(replays):
    module = nn.Recurrent(leaky, 5, 12)
    for _ in range(2):
        x, resets = torch.randn(5, 3, 5, requires_grad=True), torch.rand(5, 3) < 0.3
        ours, theirs, found, expected = None, torch.full((3, 12), 0.5), [], []
        for step, reset in zip(x, resets, strict=True):
            output, ours = module(step[None], ours, resets=reset[None])
            theirs = leaky_step(module, step, torch.where(reset[:, None], 0.5, theirs))
            found.append(output[0])
            expected.append(theirs)
        assert_close(found, expected)
        wanted = x, *module.parameters()
        assert_close(*(gradients(torch.stack(side), *wanted) for side in (found, expected)))
        module.l0.drive.weight.data.mul_(1.5)
    assert len(replays) == 8


@pytest.mark.parametrize("steps", [1, 4])
@pytest.mark.parametrize("make", [nn.GRU, lambda *sizes: nn.Recurrent(leaky, *sizes)])
def test_wrong_resets_are_named(make, steps):
    module, x = make(5, 12), torch.randn(steps, 3, 5)
    for resets in (torch.zeros(steps, 3), torch.zeros(3, steps).bool(), [True]) * 2:
        with torch.no_grad(), pytest.raises(InputError, match=rf"booleans of shape \({steps}, 3\)"):
            module(x, resets=resets)
