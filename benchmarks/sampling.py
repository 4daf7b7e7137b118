"""Tokens a second from one sample, beside PyTorch; and how soon the first character comes."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from measuring import THREADS, hardware, keep_to_threads, python_source, seconds, table

from greycells import LanguageModel

LENGTH = 1000
CELLS = {"gru": torch.nn.GRUCell, "lstm": torch.nn.LSTMCell}  # quicker than the layers, for a step


def torch_sampler(name, model, threads):
    shape, tokens = model.hyperparameters_, model.tokenizer_.size
    embedding = torch.nn.Embedding(tokens, shape.embedding_size)
    cell = CELLS[name](shape.embedding_size, shape.hidden_size)
    output = torch.nn.Linear(shape.hidden_size, tokens)

    @torch.inference_mode()
    def sample():
        torch.set_num_threads(threads)
        token, state = torch.zeros(1, dtype=torch.long), None
        for _ in range(LENGTH):
            state = cell(embedding(token), state)
            logits = output(state[0] if name == "lstm" else state)
            token = torch.multinomial(torch.softmax(logits / 0.8, -1), 1)[0]
            token.item()

    return sample


def first_output(*arguments, **environment):
    """Seconds until Python has printed something."""
    start = time.perf_counter()
    command, streams = [sys.executable, *map(str, arguments)], {"stdout": -1, "stderr": -3}
    with subprocess.Popen(command, env=os.environ | environment, **streams) as process:
        assert process.stdout.read(1)
        took = time.perf_counter() - start
        process.stdout.read()
    return took


def main(folder):
    keep_to_threads()
    print(hardware())
    row = table("cell", "units", "tokens/s", "PyTorch", "ratio")
    text, path = python_source(200_000), folder / "model.safetensors"
    for cell in CELLS:
        for units in (128, 256, 512):
            model = LanguageModel(cell=cell, hidden_size=units, layers=1, steps=2).fit(text)
            contestants = {n: torch_sampler(cell, model, n) for n in (1, THREADS)}
            contestants["ours"] = lambda model=model: model.generate("a", LENGTH, temperature=0.8)
            *theirs, ours = seconds(contestants).values()
            row(
                cell,
                units,
                f"{LENGTH / ours:,.0f}",
                f"{LENGTH / min(theirs):,.0f}",
                f"{min(theirs) / ours:.1f}x",
            )

    (folder / "text.txt").write_text(text, encoding="utf-8")
    cache = {"GREYCELLS_CACHE": str(folder / "kernels")}
    train = [
        "-m",
        "greycells",
        "train",
        "text",
        folder / "text.txt",
        "-o",
        path,
        "--steps",
        "2",
        "--force",
    ]
    durations = []
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *train], env=os.environ | cache, check=True, capture_output=True
        )
        durations.append(time.perf_counter() - start)
    print(f"compiling, in the first run: {durations[0] - durations[1]:.1f} s")
    for name, command in {
        "greycells sample, to its first character": ["-m", "greycells", "sample", path],
        "import torch": ["-c", "import torch; print(1, flush=True)"],
    }.items():
        print(
            f"{name}: {statistics.median(first_output(*command, **cache) for _ in range(5)):.2f} s"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
