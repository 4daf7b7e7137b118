"""The modules on the CUDA backend: on a GPU, or else under Triton's interpreter.

The interpreter must be chosen before Triton is imported, so the checks run as a program.
"""

import copy
import gc
import os
import subprocess
import sys

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves

from greycells import InputError, nn
from greycells.nn import checked, devices, replay

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def test_the_cuda_backend_gives_pytorchs_results():
    environment = os.environ | {"TRITON_INTERPRET": str(int(DEVICE == "cpu"))}
    subprocess.run([sys.executable, __file__], check=True, env=environment)


def test_the_kernels_stay_out_of_a_programs_own_cuda_graph(monkeypatch):
    monkeypatch.setattr(checked, "is_captured", lambda tensor: True)
    stock, x = nn.GRU(5, 7), torch.randn(3, 2, 5)
    torch.testing.assert_close(stock(x), torch.nn.GRU.forward(stock, x), rtol=0, atol=0)
    assert stock not in checked._stacks
    with pytest.raises(InputError, match="in a CUDA graph"):
        nn.Recurrent("gru", 5, 7)(x)


def answers(module, x, h, lengths):
    device = next(module.parameters()).device
    leaves = [tensor.to(device, copy=True).requires_grad_() for tensor in (x, *h)]
    x, *h = leaves
    inputs = pack_padded_sequence(x, lengths, enforce_sorted=False) if lengths else x
    outputs, state = module(inputs, *h)
    results = [outputs.data if lengths else outputs, *tree_leaves(state)]
    loss = sum(result.float().sin().sum() for result in results)
    gradients = torch.autograd.grad(loss, [*leaves, *module.parameters()])
    return [tensor.float().cpu() for tensor in (*results, *gradients)]


def compare(ours, oracle, *h, lengths=None, autocast=False):
    x = torch.randn(3, 2, 5)
    devices.on_gpu = lambda tensor: False
    expected = answers(oracle, x, h, lengths)
    devices.on_gpu = lambda tensor: True
    with torch.autocast(DEVICE, enabled=autocast):
        found = answers(ours.to(DEVICE), x, h, lengths)
    assert {placement.device for placement in checked._stacks[ours]} == {"cuda:0"}
    tolerance = 0.1 if autocast else 1e-4
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def pair(kind, hidden=7, **options):
    ours, theirs = (getattr(home, kind)(5, hidden, **options) for home in (nn, torch.nn))
    theirs.load_state_dict(ours.state_dict())
    ours.__class__._plain_class = None  # so that nothing can fall back on PyTorch
    return ours, theirs


def compare_replays(ours, oracle):
    """New inputs and weights at every call, with passes that overlap and results that are kept."""
    ours.to(DEVICE)

    def answers(module, x, passes):
        devices.on_gpu = lambda tensor: module is ours
        x = x.to(DEVICE if module is ours else "cpu", copy=True).requires_grad_()
        with torch.inference_mode():
            results = tree_leaves(module(x))
        with torch.no_grad():
            results += tree_leaves(module(2 * x))
        trained = [tree_leaves(module(x * (1 + i))) for i in range(passes)]
        loss = sum(result.sin().sum() for each in trained for result in each[:passes])
        gradients = torch.autograd.grad(loss, [x, *module.parameters()])
        return [*results, *tree_leaves(trained), *gradients]

    found, expected = [], []
    for passes in (1, 1, 1, 2, 2) if DEVICE == "cuda" else (1, 2, 1):
        for weight in oracle.parameters():
            weight.data.mul_(1.1)
        ours.load_state_dict(oracle.state_dict())
        x = torch.randn(2, 1, 5)
        found.append(answers(ours, x, passes))
        expected.append(answers(oracle, x, passes))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_device=False)
    (stack,) = checked._stacks[ours].values()
    histories = replay._histories[stack]
    assert histories[False].replay and len(histories[True].replay.backward) == 2


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False
    compare(*pair("GRU", bidirectional=True), torch.randn(2, 2, 7), lengths=[1, 3])
    compare(*pair("LSTM", proj_size=3, batch_first=True))
    compare(*pair("RNN", num_layers=2, bias=False, dropout=1.0))
    compare(*pair("RNN"), autocast=True)
    custom = nn.Recurrent("indrnn", 5, 7)
    compare(custom, copy.deepcopy(custom))

    replay.REPEATS = 1
    replay._histories.clear()
    compare_replays(*pair("LSTM"))
    if DEVICE == "cuda":  # blocks that wait for each other, and cuBLAS between launches
        compare_replays(*pair("GRU", 200, num_layers=2))
        compare_replays(*pair("RNN", 2700))
    custom = nn.Recurrent("rnn", 5, 7, bidirectional=True)
    compare_replays(custom, copy.deepcopy(custom))
    del custom, devices.on_gpu
    gc.collect()
    assert not replay._histories
