"""Cells that no framework has a kernel for: forward and backward, beside every way to run them."""

import os
import tempfile
import time
import warnings
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import torch
from measuring import THREADS, hardware, keep_to_threads, seconds, table

from greycells import Recurrent

BATCH, STEPS, UNITS = 32, 100, 128

TORCH = SimpleNamespace(
    **{name: getattr(torch, name) for name in ("sigmoid", "tanh", "exp", "maximum")},
    split=lambda a: a.chunk(4, -1),
    norm=lambda a, gain: torch.nn.functional.layer_norm(a, gain.shape, gain),
)
JAX = SimpleNamespace(
    **{name: getattr(jnp, name) for name in ("tanh", "exp", "maximum")},
    sigmoid=jax.nn.sigmoid,
    split=lambda a: jnp.split(a, 4, -1),
    norm=lambda a, gain: jax.nn.standardize(a, epsilon=1e-5) * gain,
)


# Each peer's step gets the input's product ready made, as a careful user would arrange.
def lstm_norm(f, x, weight, wide, narrow, h, c):
    i, forget, g, o = f.split(x + f.norm(h @ weight, wide))
    c = f.sigmoid(forget) * c + f.sigmoid(i) * f.tanh(g)
    return f.sigmoid(o) * f.tanh(f.norm(c, narrow)), c


def lstm_peephole(f, x, weight, wide, narrow, h, c):
    (i, forget, g, o), peep = f.split(x + h @ weight), f.split(wide)
    c = f.sigmoid(forget + peep[0] * c) * c + f.sigmoid(i + peep[1] * c) * f.tanh(g)
    return f.sigmoid(o + peep[2] * c) * f.tanh(c), c


def slstm(f, x, weight, wide, narrow, h, c, n, m):
    i, forget, g, o = f.split(x + h @ weight)
    stabiliser = f.maximum(forget + m, i)
    i, forget = f.exp(i - stabiliser), f.exp(forget + m - stabiliser)
    c, n = forget * c + i * f.tanh(g), forget * n + i
    return f.sigmoid(o) * c / n, c, n, stabiliser


STATES = {lstm_norm: 2, lstm_peephole: 2, slstm: 4}


def input_part(f, cell, x, weight, bias, gain):
    return (f.norm(x @ weight, gain) if cell is lstm_norm else x @ weight) + bias


def torch_pass(cell, arrays, prepare):
    x, *p = (torch.tensor(a, requires_grad=True) for a in arrays)
    start = [torch.zeros(BATCH, UNITS, requires_grad=True) for _ in range(STATES[cell])]
    example = (torch.zeros(BATCH, 4 * UNITS, requires_grad=True), *p[3:], *start)
    step = prepare(lambda *args: cell(TORCH, *args), example)

    def run():
        state, outputs = start, []
        for part in input_part(TORCH, cell, x, *p[:3]).unbind():
            state = step(part, *p[3:], *state)
            outputs.append(state[0])
        torch.autograd.grad(torch.stack(outputs).sum(), [x, *p], allow_unused=True)

    for _ in range(3):  # TorchScript optimises only after it has profiled
        run()
    return run


def jax_pass(cell, arrays):
    def total(arrays):
        def advance(state, part):
            state = cell(JAX, part, *arrays[4:], *state)
            return state, state[0]

        start = (jnp.zeros((BATCH, UNITS)),) * STATES[cell]
        return jax.lax.scan(advance, start, input_part(JAX, cell, *arrays[:4]))[1].sum()

    return partial(
        lambda run, arrays: jax.block_until_ready(run(arrays)),
        jax.jit(jax.grad(total)),
        jax.device_put(arrays),
    )


def main():
    keep_to_threads()
    torch.set_num_threads(THREADS)
    warnings.simplefilter("ignore")
    print(f"{hardware()}; batch {BATCH}, {STEPS} steps, {UNITS} units")
    row = table(
        "cell",
        "compiling, s",
        "ms",
        "PyTorch loop",
        "TorchScript",
        "torch.compile",
        "JAX",
        "over the loop",
        "over the best",
    )
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(STEPS, BATCH, UNITS)), rng.uniform(-0.09, 0.09, (UNITS, 4 * UNITS))
    wide = np.ones(4 * UNITS)
    arrays = [np.float32(a) for a in (x, weight, 0 * wide, wide, weight, wide, np.ones(UNITS))]
    batch_first = np.ascontiguousarray(arrays[0].swapaxes(0, 1))
    ones = np.ones_like(batch_first)
    for cell in STATES:
        layer = Recurrent(cell.__name__, UNITS, UNITS, threads=THREADS)
        contestants = {"ours": lambda layer=layer: layer.vjp(batch_first)[2](ones)}
        start = time.perf_counter()
        contestants["ours"]()
        compiling = time.perf_counter() - start
        contestants |= {
            "loop": torch_pass(cell, arrays, lambda step, _: step),
            "script": torch_pass(cell, arrays, torch.jit.trace),
            "compile": torch_pass(cell, arrays, lambda step, _: torch.compile(step)),
            "jax": jax_pass(cell, arrays),
        }
        times = seconds(contestants, budget=1.0, rounds=5)
        ours, loop, *rest = times.values()
        row(
            *(cell.__name__, f"{compiling:.1f}", *(f"{1e3 * t:.1f}" for t in times.values())),
            *(f"{loop / ours:.1f}x", f"{min(rest) / ours:.1f}x"),
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["GREYCELLS_CACHE"]:  # so that all is compiled
        main()
