"""What every benchmark shares: the clock, the chip's limit, and the table of results."""

import os
import platform
import statistics
import sysconfig
import time
from pathlib import Path

import numpy as np

from greycells.backends import make_backend
from greycells.backends.cpu.code import Kernel
from greycells.backends.cpu.formats import INT8, Format, multiply_add
from greycells.backends.cpu.values import Array, Int, Lanes
from greycells.backends.sequences import Sequences
from greycells.cells import find_cell
from greycells.networks.executor import Executor
from greycells.networks.operations.embedding import MOST_IN_TABLE
from greycells.networks.tape import Steps, Tape, Tensor
from greycells.tasks.body import Body
from greycells.tasks.language.network import language_graph, with_loss
from greycells.training.bptt import CapturedStep
from greycells.training.optimiser import Soap

THREADS = 2


def keep_to_threads(threads=THREADS):
    """Hold the whole process, and so every library in it, to the same cores."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])


def seconds(contestants, budget=0.3, rounds=3, clock=time.perf_counter):
    """Each function's median time. They take turns, so that a slow spell falls on all alike."""
    medians = {name: [] for name in contestants}
    for function in contestants.values():
        function()
    for _ in range(rounds):
        for name, function in contestants.items():
            time.sleep(0.03)  # for the last contestant's threads to stop spinning
            times, end = [], time.perf_counter() + budget / rounds
            while not times or time.perf_counter() < end:
                start = clock()
                function()
                times.append(clock() - start)
            medians[name].append(statistics.median(times))
    return {name: statistics.median(times) for name, times in medians.items()}


def chip_limit(precision="float32", threads=THREADS, clock=time.perf_counter):
    """FLOP/s of multiply-adds that never leave the registers, on all the threads at once."""
    cpu, turns, sums = make_backend(precision, threads), 2_000_000, 12
    data = np.zeros((cpu.threads, 16 * sums), np.float32)
    kernel = cpu.function(_multiply_adds, sums=sums, format=cpu.format)
    work = {"limit": lambda: cpu.launch(kernel, cpu.threads, data, turns)}
    best = seconds(work, 1.0, 5, clock)["limit"]
    return cpu.threads * turns * sums * cpu.lanes * 2 * cpu.format.per_word / best


def _multiply_adds(code: Kernel, data: Array, turns: Int, *, sums: int, format: Format):
    places = [Lanes(16 * i, code.target.lanes) for i in range(sums)]
    row = data[code.part]
    totals = [
        code.variable(row[place].bits() if format is INT8 else row[place]) for place in places
    ]
    factor = row[places[0]]
    for _ in code.range(0, turns):
        for total in totals:
            total.value = multiply_add(code, format, total.value, factor, factor)
    for place, total in zip(places, totals, strict=True):
        row[place] = total.value


def bandwidth(size):
    """Bytes a second at which one core reads so many bytes, over and over."""
    cpu, sums = make_backend("float32", 1), 8
    data = cpu.full(0.0, -(-size // 512) * 128)
    turns, kernel = 1 + 2**26 // size, cpu.function(_reads, sums=sums)
    return (
        turns * data.nbytes / seconds({"read": lambda: cpu.launch(kernel, 1, data, turns)})["read"]
    )


def _reads(code: Kernel, data: Array, turns: Int, *, sums: int):
    lanes = code.target.lanes
    totals = [code.variable(code.number(0, lanes)) for _ in range(sums)]
    for _ in code.range(0, turns):
        for start in code.range(0, data.columns, sums * lanes):
            for i, total in enumerate(totals):
                total.value += data.data[Lanes(start + i * lanes, lanes)]
    for i, total in enumerate(totals):
        data.data[Lanes(i * lanes, lanes)] = total.value


def our_step(cell, shape, tokens, targets):
    """A function that takes one training step on (time, batch) tokens, with plain AdamW."""
    body = Body(None, find_cell(cell), shape.hidden_size, shape.layers, {})
    executor = Executor(language_graph(shape, body, 0.0), make_backend("float32", THREADS))
    executor.parameters.initialise(np.random.default_rng(0))
    optimiser, plan = Soap(executor.parameters, weight_decay=0.15), with_loss(executor).plan()
    steps = Steps(Sequences.equal(*tokens.T.shape))
    inputs = [Tensor(ids.T.astype(np.int32).ravel(), steps) for ids in (tokens, targets)]

    def learn(inputs):
        tape = Tape(executor.backend, optimiser.gradients)
        plan(tape, *inputs)
        tape.backward()

    is_captured = shape.vocabulary_size <= MOST_IN_TABLE  # as training chooses
    run = CapturedStep(executor.parameters, learn, inputs) if is_captured else learn

    def step():
        run(inputs)
        optimiser.step(1e-3)

    return step


def python_source(characters):
    """So much text from the standard library, which every machine that runs this has."""
    folder, text = Path(sysconfig.get_path("stdlib")), ""
    for path in sorted(folder.rglob("*.py")):
        if len(text) < characters and not {"site-packages", "test", "tests"} & set(path.parts):
            text += path.read_text(encoding="utf-8", errors="ignore")
    return text[:characters]


def hardware():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    target = make_backend().target
    return f"{names[0] if names else platform.processor()} ({target.cpu}, {target.lanes} lanes)"


def table(*headings):
    """Print a Markdown table's head, and return the function that prints a row."""

    def row(*cells):
        padded = (f"{cell!s:>{max(len(h), 8)}}" for cell, h in zip(cells, headings, strict=True))
        print("| " + " | ".join(padded) + " |", flush=True)

    row(*headings)
    row(*("-" * max(len(heading), 8) for heading in headings))
    return row
