"""Loss on held-out text after a set time, and peak memory: default settings beside PyTorch.

Each text is split at 90%; of the names, every tenth is held out. Every run is a process of its own.
"""

import argparse
import itertools
import resource
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from measuring import THREADS, hardware, keep_to_threads, python_source, table

from greycells import LanguageModel


def ours(train, test, seconds, context=None):
    model = LanguageModel(max_time=seconds, threads=THREADS, seed=0).fit(train)
    return model.evaluate(test, context)["loss"]


def float32(train, test, steps, precision="float32"):
    """By steps, not seconds, to compare the precisions' arithmetic even where one is emulated."""
    model = LanguageModel(steps=steps, precision=precision, threads=THREADS, seed=0).fit(train)
    return model.evaluate(test)["loss"]


def bfloat16(train, test, steps):
    return float32(train, test, steps, "bfloat16")


def torch_lstm(train, test, seconds):
    from torch_language import TorchModel, carried_loss, lanes
    from torch_language import train as fit

    index = {character: i for i, character in enumerate(sorted(set(train)))}
    model = TorchModel("lstm", len(index), 64, 256)
    fit(model, lanes([index[c] for c in train], 32, 32), seconds)
    return carried_loss(model, [index[c] for c in test if c in index])


def torch_gru_on_lines(train, test, seconds):
    import torch
    from torch_language import TorchModel
    from torch_language import train as fit

    index = {character: i for i, character in enumerate(sorted(set("\n" + "".join(train))))}

    def batch(lines):
        rows = [torch.tensor([index[c] for c in f"\n{line}\n"]) for line in lines]
        padded = torch.nn.utils.rnn.pad_sequence(rows, padding_value=-100)
        return padded[:-1].clamp(min=0), padded[1:]

    # Lines of like length go together, so that little time is spent on padding.
    rng = np.random.default_rng(0)
    ranked = sorted(rng.permutation(train).tolist(), key=len)
    batches = [batch(ranked[first : first + 64]) for first in range(0, len(ranked), 64)]
    order = (i for _ in itertools.count() for i in rng.permutation(len(batches)))
    model = TorchModel("gru", len(index), 32, 192)
    fit(model, (batches[i] for i in order), seconds, carries=False, learning_rate=0.005)
    return float(model(*batch(test))[0].detach())


def measured(function, *arguments):
    keep_to_threads()
    return function(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path, help="the folder with tinyshakespeare.txt and the rest")
    parser.add_argument("--only", nargs="+", help="the names of some of the texts")
    options = parser.parse_args()

    def read(name):
        return (options.texts / name).read_text(encoding="utf-8-sig")

    def split(text):
        return text[: int(0.9 * len(text))], text[int(0.9 * len(text)) :]

    names, bard = read("names.txt").split(), split(read("tinyshakespeare.txt"))
    novel = read("mysterious-affair-at-styles.txt")
    against_torch = [(ours, 30), (torch_lstm, 60)]
    cases = {
        "shakespeare": (bard, [*against_torch, (ours, 60, 256)]),
        "christie": (split(novel), against_torch),
        "precision": (bard, [(float32, 600), (bfloat16, 600)]),
        "50kb": (split(novel[50_000:100_000]), [(ours, 5), (torch_lstm, 2.5), (torch_lstm, 10)]),
        "5mb": (split(python_source(5_000_000)), against_torch),
        "names": (
            ([n for i, n in enumerate(names) if i % 10 != 9], names[9::10]),
            [(ours, 15), (torch_gru_on_lines, 30)],
        ),
    }
    print(hardware())
    row = table("text", "model", "seconds or steps", "context", "nats per character", "peak MB")
    for name in options.only or cases:
        data, runs = cases[name]
        for function, seconds, *context in runs:
            with ProcessPoolExecutor(1, get_context("forkserver")) as process:
                loss, peak = process.submit(measured, function, *data, seconds, *context).result()
            row(
                name,
                function.__name__,
                seconds,
                *(context or ["all"]),
                f"{loss:.4f}",
                f"{peak:.0f}",
            )


if __name__ == "__main__":
    main()
