"""Word models of 2 x 200 LSTM units, in batches of 20 x 35, beside PyTorch.

With 10,000 words, the speed of a step with the full softmax. With 50,000, taken from the source
of Python's standard library, the perplexity on held-out text after a set time.
"""

import math

import numpy as np
import torch
from measuring import THREADS, hardware, keep_to_threads, our_step, python_source, seconds, table
from torch_language import TorchModel, carried_loss, lanes, stepper, train

from greycells import LanguageModel
from greycells.tasks.language.network import Shape

BATCH, WINDOW, UNITS, LAYERS, SECONDS = 20, 35, 200, 2, 30


def full_softmax_speed(words=10_000):
    zipf = 1 / np.arange(1, words + 1)
    tokens, targets = np.random.default_rng(0).choice(
        words, (2, WINDOW, BATCH), p=zipf / zipf.sum()
    )
    theirs = stepper(TorchModel("lstm", words, UNITS, UNITS, LAYERS), 1e-3)
    contestants = {
        "ours": our_step("lstm", Shape(words, UNITS, UNITS, LAYERS, False), tokens, targets),
        "torch": lambda: theirs(torch.tensor(tokens), torch.tensor(targets)),
    }
    ours, peer = (tokens.size / time for time in seconds(contestants, budget=3, rounds=7).values())
    print(f"{words:,} words: {ours:,.0f} tokens/s, PyTorch {peer:,.0f}: {ours / peer:.1f}x")


def time_to_perplexity(words=50_000):
    text = python_source(12_000_000)
    blocks = [text[first : first + 4000] for first in range(0, len(text), 4000)]
    test = "".join(blocks[50::100])
    text = "".join(block for i, block in enumerate(blocks) if i % 100 != 50)
    sizes = {"hidden_size": UNITS, "layers": LAYERS, "batch_size": BATCH, "window": WINDOW}
    model = LanguageModel(
        cell="lstm",
        tokens="word",
        vocabulary_size=words,
        max_time=SECONDS,
        threads=THREADS,
        seed=0,
        **sizes,
    ).fit(text)
    tokenizer = model.tokenizer_
    row = table(f"{tokenizer.size:,} words", "seconds", "perplexity")
    row("greycells", SECONDS, f"{model.evaluate(test)['perplexity']:.1f}")
    for name, cutoffs, factor in (("adaptive", [2_000, 10_000], 2), ("full", None, 3)):
        peer = TorchModel("lstm", tokenizer.size, UNITS, UNITS, LAYERS, cutoffs)
        if not cutoffs:  # the same head start as ours: each word's frequency
            counts = np.bincount(tokenizer.encode(text), minlength=tokenizer.size) + 0.1
            peer.output.bias.data[:] = torch.tensor(np.log(counts / counts.mean()))
        train(
            peer,
            lanes(tokenizer.encode(text), BATCH, WINDOW),
            factor * SECONDS,
            learning_rate=0.01,
            weight_decay=0.05,
        )
        row(
            f"PyTorch, {name}",
            factor * SECONDS,
            f"{math.exp(carried_loss(peer, tokenizer.encode(test))):.1f}",
        )


if __name__ == "__main__":
    keep_to_threads()
    torch.set_num_threads(THREADS)
    print(hardware())
    full_softmax_speed()
    time_to_perplexity()
