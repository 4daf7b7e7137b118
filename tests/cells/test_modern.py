"""The modern cells against their papers, written out in PyTorch, and against other libraries."""

# ruff: noqa: N803, N806  # matrices are capitals, as in the papers

import math
from importlib import import_module

import numpy as np
import pytest
import torch
from scipy.signal import cont2discrete
from torch import einsum, exp, sigmoid
from torch.nn.functional import normalize, softplus
from torch.testing import assert_close

from greycells import InputError, Network, Recurrent, nn
from greycells.cells import CELLS
from greycells.networks.blocks import BLOCKS, default_heads

BATCH, STEPS, HEADS, SIZE = 3, 9, 2, 6
WIDTH = HEADS * SIZE


class Weights(dict):
    def __call__(self, name, x):
        return x @ self[f"{name}.weight"].T + self.get(f"{name}.bias", 0)

    def heads(self, name, x):
        return split(self(name, x))


def split(values):
    return values.unflatten(-1, (HEADS, -1))


def outer(a, b):
    return a[..., :, None] * b[..., None, :]


def scanned(step, state, *sequences):
    outputs = []
    for values in zip(*(each.unbind(1) for each in sequences), strict=True):
        output, state = step(state, *values)
        outputs.append(output.flatten(1))
    return torch.stack(outputs, 1)


def mamba(w, x):
    def step(h, x, delta, B, C):
        h = exp(delta[..., None] * -exp(w["A_log"])) * h + outer(delta * x, B)
        return einsum("bdn,bn->bd", h, C) + w["D"] * x, h

    return scanned(step, 0, x, softplus(w("step", w("step_in", x))), w("B", x), w("C", x))


def mamba2(w, x):
    """Its dual form, which is masked attention."""
    delta, v = softplus(w("step", x)), w.heads("value", x)
    logs = (-delta * exp(w["A_log"])).cumsum(1).mT
    mask = exp(logs[..., :, None] - logs[..., None, :]).tril()
    y = einsum("bhts,btn,bsn,bsh,bshp->bthp", mask, w("C", x), w("B", x), delta, v)
    return (y + w["D"][:, None] * v).flatten(2)


def deltanet_inputs(w, x):
    q, k, v = (w.heads(name, x) for name in ("query", "key", "value"))
    return q, k, v, -softplus(w("step", x)) * exp(w["A_log"]), sigmoid(w("write", x))


def gated_deltanet(w, x):
    def step(S, q, k, v, log_alpha, beta):
        q, k = (a / (a.square().sum(-1, keepdim=True) + 1e-6).sqrt() for a in (q, k))
        alpha, beta = exp(log_alpha)[..., None, None], beta[..., None, None]
        S = S @ (alpha * (torch.eye(SIZE) - beta * outer(k, k))) + beta * outer(v, k)
        return S @ q[..., None], S

    return scanned(step, x.new_zeros(SIZE, SIZE), *deltanet_inputs(w, x))


def mlstm(w, x):
    """Without the stabiliser, which must change no output."""

    def step(state, q, k, v, i, f):
        C, n = f[..., None] * state[0] + outer(i * v, k), f * state[1] + i * k
        return (C @ q[..., None])[..., 0] / (n * q).sum(-1, True).abs().clamp(min=1), (C, n)

    q, k, v, i, f = (w.heads(name, x) for name in ("query", "key", "value", "input", "forget"))
    return scanned(step, (0, 0), q, k / SIZE**0.5, v, exp(i), sigmoid(f))


def rwkv7(w, x):
    def step(wkv, r, k, v, d, a):
        kappa = normalize(k * split(w["removal"]), dim=-1)
        k = k * torch.lerp(torch.ones_like(a), a, split(w["replacement"]))
        decay = exp(-math.exp(-0.5) * sigmoid(d))
        wkv = wkv @ (decay.diag_embed() - outer(kappa, a * kappa)) + outer(v, k)
        return wkv @ r[..., None], wkv

    r, k, v, d, a = (w.heads(name, x) for name in ("receptance", "key", "value", "decay", "rate"))
    return scanned(step, x.new_zeros(SIZE, SIZE), r, k, v, d, sigmoid(a))


def lru(w, x):
    eigenvalues = exp(torch.complex(-exp(w["nu_log"]), exp(w["theta_log"])))
    driven = (1 - eigenvalues.abs() ** 2).sqrt() * torch.complex(
        w("B_real", x), w("B_imaginary", x)
    )
    states = scanned(lambda h, u: (eigenvalues * h + u,) * 2, 0, driven)
    return (states @ torch.complex(*w["C.weight"].chunk(2, 1)).mH).real + w("D", x)


def lmu(w, x):
    """The memory's matrices are the paper's, discretised by SciPy."""
    orders = range(WIDTH)
    A = [[(2 * i + 1) * (-1 if i < j else (-1) ** (i - j + 1)) for j in orders] for i in orders]
    B = [[(2 * i + 1) * (-1) ** i] for i in orders]
    system = np.array(A, float), np.array(B, float), np.zeros((1, WIDTH)), np.zeros((1, 1))
    A, B = map(torch.from_numpy, cont2discrete(system, 1 / (2 * WIDTH), "zoh")[:2])

    def step(state, x):
        h, m = state
        m = m @ A.T + w("signal", torch.cat([x, h], 1)) @ B.T
        h = torch.tanh(w("hidden", torch.cat([x, h, m], 1)))
        return h, (h, m)

    return scanned(step, x.new_zeros(2, BATCH, WIDTH), x)


PAPERS = {f.__name__: f for f in (mamba, mamba2, gated_deltanet, mlstm, rwkv7, lru, lmu)}


def random_module(name):
    torch.manual_seed(0)
    heads = 1 if name in ("lru", "lmu") else HEADS
    module = nn.Recurrent(name, WIDTH, WIDTH, heads=heads, batch_first=True)
    for weight in module.parameters():
        weight.data += weight.requires_grad * 0.1 * torch.randn_like(weight)
    return module, torch.randn(BATCH, STEPS, WIDTH, requires_grad=True)


def weights_of(module, dtype=torch.float32):
    return Weights({name: w.to(dtype) for name, w in module.l0.named_parameters()})


def close(found, expected, tolerance=2e-5):
    assert_close(found, expected, rtol=0, atol=tolerance * max(expected.abs().max().item(), 0.1))


@pytest.mark.parametrize("name", PAPERS)
def test_outputs_and_gradients_are_the_papers(name):
    module, x = random_module(name)
    found, expected = module(x)[0], PAPERS[name](weights_of(module, torch.float64), x.double())
    close(found, expected.float())
    wanted = [x, *(weight for weight in module.parameters() if weight.requires_grad)]
    ours, theirs = (torch.autograd.grad(y.sin().sum(), wanted) for y in (found, expected))
    for pair in zip(ours, theirs, strict=True):
        close(*pair, 1e-4)


def test_mlstm_survives_gates_that_would_overflow():
    module, x = random_module("mlstm")
    outputs = module(1e3 * x)[0]
    assert outputs.isfinite().all()
    assert torch.autograd.grad(outputs.sum(), x)[0].isfinite().all()


def test_a_matrix_state_carries_on_through_single_steps_and_resets():
    module, x = random_module("mlstm")
    resets = torch.arange(STEPS).expand(BATCH, -1) == 5
    outputs, final = module(x, resets=resets)
    assert [part.shape[2:] for part in final] == [(HEADS, SIZE, SIZE), (WIDTH,), (HEADS,)]
    close(outputs[:, 5:], module(x[:, 5:])[0])
    steps, state = [], None
    for step, reset in zip(x.split(1, 1), resets.split(1, 1), strict=True):
        output, state = module(step, state, reset)
        steps.append(output)
    close(stepped := torch.cat(steps, 1), outputs)
    wanted = x, module.l0.key.weight, module.l0.forget.bias
    ours, theirs = (torch.autograd.grad(y.sin().sum(), wanted) for y in (stepped, outputs))
    for pair in zip(ours, theirs, strict=True):
        close(*pair)
    assert module(x[0], [part[:, 0] for part in final])[1][0].shape == (1, HEADS, SIZE, SIZE)


def test_mamba_says_that_it_needs_as_many_inputs_as_units():
    with pytest.raises(InputError, match="input_size=3"):
        Recurrent("mamba", 3, 8)


@pytest.mark.parametrize("width, heads", [(8, 1), (64, 2), (100, 2), (257, 1), (384, 12)])
def test_default_heads(width, heads):
    assert default_heads(width) == heads


def test_the_mamba_block_is_mambapys():
    peer = pytest.importorskip("mambapy.mamba", reason="needs mambapy, from the dev extra")
    torch.manual_seed(0)
    theirs = peer.ResidualBlock(peer.MambaConfig(WIDTH, 1, dt_rank=8))
    mixer, x = theirs.mixer, torch.randn(BATCH, STEPS, WIDTH)
    names = "input.weight", "gate.weight", *(f"scan.l0.{n}.weight" for n in ("step_in", "B", "C"))
    parts = *mixer.in_proj.weight.chunk(2), *mixer.x_proj.weight.split([8, 16, 16])
    weights = dict(zip(names, parts, strict=True)) | {
        "gain": theirs.norm.weight,
        "scan.l0.A_log": mixer.A_log,
        "scan.l0.D": mixer.D,
        **dict(mixer.conv1d.named_parameters("conv")),
        **dict(mixer.dt_proj.named_parameters("scan.l0.step")),
        **dict(mixer.out_proj.named_parameters("output")),
    }
    ours = Network(lambda p, x: x + BLOCKS[CELLS["mamba"]](p, x, heads=HEADS), WIDTH)
    ours.load_state_dict({name: weight.detach() for name, weight in weights.items()})
    close(torch.from_numpy(ours(x.numpy())[0]), theirs(x).detach())


def from_transformers(model):
    pytest.importorskip("transformers", reason="needs transformers, in an environment of its own")
    return import_module(f"transformers.models.{model}.modeling_{model}")


def test_mamba2_is_that_of_transformers():
    peer, (module, x) = from_transformers("mamba2"), random_module("mamba2")
    w = weights_of(module)
    B, C = (w(name, x)[:, :, None] for name in "BC")
    arguments = w.heads("value", x), w("step", x), -exp(w["A_log"]), B, C
    expected = peer.mamba2_chunk_scan(*arguments, chunk_size=4, D=w["D"], dt_softplus=True)
    close(module(x)[0], expected.flatten(2))


def test_gated_deltanet_is_that_of_transformers_but_for_its_constant_factor():
    peer, (module, x) = from_transformers("qwen3_next"), random_module("gated_deltanet")
    expected, final = peer.torch_recurrent_gated_delta_rule(
        *deltanet_inputs(weights_of(module), x),
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    outputs, state = module(x)
    close(outputs, SIZE**0.5 * expected.flatten(2))
    close(state[0], final.mT)


def test_mlstm_is_that_of_transformers():
    peer, (module, x) = from_transformers("xlstm"), random_module("mlstm")
    w = weights_of(module)
    q, k, v = (w.heads(name, x).transpose(1, 2) for name in ("query", "key", "value"))
    gates = w("input", x).mT, w("forget", x).mT
    expected = peer.mlstm_chunkwise_native_autograd(q, k, v, *gates, chunk_size=3)
    close(module(x)[0], expected.transpose(1, 2).flatten(2))
