"""Models with inputs and their stream's outputs, and the tools that run their exports."""

import os
import runpy
import shutil
import subprocess
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pytest
from hypothesis import Phase, given, settings

import greycells as gc

STEPS = 53  # more than a block, and odd
TEXT = 'the grey cell, "a" */ little ??/ </script> brain é😀.\n' * 30
SMALL = {"hidden_size": 8, "steps": 5, "seed": 0, "threads": 1}


class Case(NamedTuple):
    model: Any
    x: np.ndarray
    weights: str = "float32"

    def expected(self):
        outputs = self.model.stream(weights=self.weights).process(self.x)
        parts = outputs if isinstance(outputs, tuple) else [outputs]
        return np.hstack([part.reshape(len(self.x), -1) for part in parts])


def noise(width):
    return np.random.default_rng(0).standard_normal((STEPS, width), np.float32)


@pytest.fixture(scope="session")
def tool():
    """Runs a program and gives what it prints. With GREYCELLS_NEEDS_TOOLS, none may be missing."""

    def run(name, *arguments, **options):
        if not shutil.which(name):
            stop = pytest.fail if os.environ.get("GREYCELLS_NEEDS_TOOLS") else pytest.skip
            stop(f"needs {name}: install your system's package of it")
        command = [name, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert (done.returncode, done.stderr[:3000]) == (0, "")
        return done.stdout

    return run


@pytest.fixture(scope="session")
def writer():
    return gc.LanguageModel(**SMALL | {"steps": 60, "hidden_size": 24}, layers=1).fit(TEXT)


@pytest.fixture(scope="session")
def line_writer():
    return gc.LanguageModel(**SMALL, layers=1).fit(["anna", "bob", "élan", "nab"] * 30)


@pytest.fixture(scope="session")
def sensor():
    """An ensemble that reads values far from zero."""
    x = np.random.default_rng(0).normal([1e6, -3], [2, 0.01], (12, 20, 2))
    y = np.stack([x[..., 0] - 1e6, 500 + x[..., 1]], axis=-1)
    return gc.Regressor(**SMALL, members=2, per_step=True).fit(x, y)


@pytest.fixture(scope="session")
def classifier():
    x = np.random.default_rng(0).normal(size=(24, 10, 2))
    return gc.Classifier(**SMALL, members=1, causal=True).fit(x, ["still", "*/ moving"] * 12)


@pytest.fixture(scope="session")
def tagger():
    x = np.random.default_rng(0).normal(size=(6, 10, 2))
    return gc.Tagger(**SMALL, members=1, causal=True).fit(x, x[..., 0] > 0)


@pytest.fixture(scope="session")
def effect():
    x = np.random.default_rng(0).normal(0, 0.2, (4, 50, 1))
    model = gc.Regressor(**SMALL, members=1, per_step=True)
    model.sample_rate_ = 8000
    return model.fit(x, np.tanh(3 * x))


@gc.network
def every_block(p, x):
    """What chance might leave out: strides within strides, repeats, and extreme activations."""
    x = p.conv("b", p.conv("a", x, 5, kernel=3, stride=2), 5, kernel=2, stride=3)
    x = p.conv("c", p.recurrent("r", x, "gru", 5), 5, kernel=3, groups=5)
    wild = gc.concat(gc.tanh(x * 1e4), gc.sigmoid(x * 1e30), gc.exp(-abs(x) * 1e3), gc.sqrt(x * x))
    pooled = gc.concat(gc.pool(x, "mean", window=3), gc.pool(x, "max", window=2))
    return wild * gc.sigmoid(x[:1]), pooled, gc.pool(x, "max"), gc.softmax(gc.softplus(200 * x))


@gc.cell
def every_loop(p, x, memory, recent):
    """Sums along both axes of a matrix, slices, shared and learned values, and rare functions."""
    k, v = gc.sin(4 * p.linear("key", x, size=19, shared=True)), gc.gelu(3 * p.linear("value", x))
    k = k / gc.sqrt(k @ k + 1e-6)
    decay = gc.sigmoid(p.linear("decay", x, size=1)) * gc.sigmoid(p.matrix("rates", (0, 2)))
    memory = decay * memory + (v - memory @ k)[:, None] * k[None, :]
    recent = gc.concat(recent[1:], gc.cos(9 * (v @ memory).sum() / 50))
    return gc.where(v > 0.1, memory @ k, v) + gc.tanh(recent), memory, recent


@pytest.fixture(scope="session")
def cases(random_networks, writer, line_writer, sensor, classifier, tagger, effect, listener):
    """By a name that is also their prefix in C."""
    found = {}

    @settings(max_examples=7, phases=[Phase.generate])
    @given(random_networks(causal=True))
    def draw(case):
        found[f"network{len(found)}"] = Case(case.network(), case.inputs(1, STEPS)[0])

    draw()
    cells = runpy.run_path(str(Path(__file__).parents[2] / "backends" / "test_random_cells.py"))
    for seed, size in enumerate([3, 17, 20]):
        cell = cells["random_cell"](Random(seed), 5, x_fits=False)
        found[f"cell{seed}"] = Case(gc.Recurrent(cell, 4, size, seed=seed), noise(4))

    readings = noise(2) * np.float32([2, 0.01]) + np.float32([1e6, -3])
    readings[[3, 7], [0, 1]] = np.nan
    ids = np.random.default_rng(0).integers(7, size=STEPS)
    return found | {
        "blocks": Case(gc.Network(every_block, 3, seed=0), noise(3)),
        "heads": Case(gc.Recurrent(every_loop, 3, 10, heads=2, seed=0), noise(3)),
        "gru_heads": Case(gc.Recurrent("gru", 3, 32, heads=2, seed=0), noise(3)),
        "listener": Case(listener, np.random.default_rng(0).random((STEPS, 1), np.float32)),
        "large": Case(gc.Recurrent("gru", 9, 70, seed=0), noise(9)),
        "rounded": Case(gc.Recurrent("lstm", 5, 19, seed=0), noise(5), "int8"),
        "sensor": Case(sensor, readings),
        "tagger": Case(tagger, noise(2)),
        "classifier": Case(classifier, noise(2)),
        "effect": Case(effect, noise(1)),
        "writer": Case(writer, ids),
        "lines": Case(line_writer, ids),
    }
