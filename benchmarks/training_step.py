"""A whole training step of a character model, in float32, beside PyTorch and JAX.

Each side does the embedding, the recurrent layer, the softmax, clipping and plain AdamW.
"""

from statistics import geometric_mean

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from measuring import THREADS, chip_limit, hardware, keep_to_threads, our_step, seconds, table
from torch_language import TorchModel, stepper

from greycells.tasks.language.network import Shape

VOCABULARY = 65
SHAPES = [
    (32, 64, 32, 64),
    (48, 50, 128, 128),
    (32, 32, 64, 256),
    (64, 100, 64, 256),
    (64, 100, 256, 512),
]
GATES = {"rnn": 1, "gru": 3, "lstm": 4}


def jax_step(cell, embedding, hidden, tokens, targets):
    wide, rng = GATES[cell] * hidden, np.random.default_rng(0)
    shapes = {"embedding": (VOCABULARY, embedding), "x": (embedding, wide), "h": (hidden, wide)}
    shapes |= {"x_bias": wide, "h_bias": wide, "out": (hidden, VOCABULARY), "out_bias": VOCABULARY}
    weights = {
        k: jnp.float32(rng.uniform(-1, 1, shape) / hidden**0.5) for k, shape in shapes.items()
    }

    def loss(p, tokens, targets):
        def advance(state, x):
            h, c = state
            if cell == "rnn":
                h = jnp.tanh(x + h @ p["h"])
            elif cell == "gru":
                a, b = jnp.split(x, 3, 1), jnp.split(h @ p["h"] + p["h_bias"], 3, 1)
                reset, keep = jax.nn.sigmoid(a[0] + b[0]), jax.nn.sigmoid(a[1] + b[1])
                h = keep * h + (1 - keep) * jnp.tanh(a[2] + reset * b[2])
            else:
                i, f, g, o = jnp.split(x + h @ p["h"], 4, 1)
                c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
                h = jax.nn.sigmoid(o) * jnp.tanh(c)
            return (h, c), h

        start = jnp.zeros((tokens.shape[1], hidden))
        inputs = p["embedding"][tokens] @ p["x"] + p["x_bias"]
        outputs = jax.lax.scan(advance, (start, start if cell == "lstm" else None), inputs)[1]
        logits = outputs @ p["out"] + p["out_bias"]
        return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean()

    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(1e-3))

    def update(carry, tokens, targets):
        changes, moments = optimiser.update(
            jax.grad(loss)(carry[0], tokens, targets), carry[1], carry[0]
        )
        return optax.apply_updates(carry[0], changes), moments

    update, carry = jax.jit(update, donate_argnums=0), (weights, optimiser.init(weights))
    data = jax.device_put((tokens, targets))

    def step():
        nonlocal carry
        carry = jax.block_until_ready(update(carry, *data))

    return step


def main():
    keep_to_threads()
    torch.set_num_threads(THREADS)
    limit, ratios = chip_limit(), []
    print(f"{hardware()}; limit {limit / 1e9:.0f} GFLOP/s")
    row = table(
        "cell", "batch, time, embedding, hidden", "ms", "PyTorch", "JAX", "ratio", "of limit"
    )
    for batch, steps, embedding, hidden in SHAPES:
        tokens, targets = np.random.default_rng(0).integers(VOCABULARY, size=(2, steps, batch))
        tensors = torch.tensor(tokens), torch.tensor(targets)
        for cell, gates in GATES.items():
            theirs = stepper(TorchModel(cell, VOCABULARY, embedding, hidden), 1e-3)
            contestants = {
                "ours": our_step(
                    cell, Shape(VOCABULARY, embedding, hidden, 1, False), tokens, targets
                ),
                "torch": lambda theirs=theirs, tensors=tensors: theirs(*tensors),
                "jax": jax_step(cell, embedding, hidden, tokens, targets),
            }
            times = seconds(contestants, budget=0.6, rounds=5)
            ratios.append(min(times["torch"], times["jax"]) / times["ours"])
            # Only what greycells really multiplies: the input's product is done once per token.
            flops = (
                6
                * hidden
                * (batch * steps * (gates * hidden + VOCABULARY) + VOCABULARY * embedding * gates)
            )
            row(
                *(cell, f"{batch}, {steps}, {embedding}, {hidden}"),
                *(f"{1e3 * time:.2f}" for time in times.values()),
                *(f"{ratios[-1]:.1f}x", f"{flops / times['ours'] / limit:.0%}"),
            )
    print(f"geometric mean {geometric_mean(ratios):.1f}x, least {min(ratios):.1f}x")


if __name__ == "__main__":
    main()
