"""Sensors, from the command line and with default settings.

    python benchmarks/sequences.py classify FOLDER [--only GunPoint Beef] [--peer PYTHON]
    python benchmarks/sequences.py engines TRAIN.csv TEST.csv
    python benchmarks/sequences.py activities FOLDER [--only Epilepsy] [--causal]

FOLDER has NAME_TRAIN.ts and NAME_TEST.ts files of the UCR and UEA archives. MiniRocket runs beside
the classifier if --peer names a Python that has aeon. The engines are C-MAPSS, with the columns
unit, cycle and rul. `activities` joins a set's cases into logs, and tags every step. Any other
options go to `greycells train`.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from greycells.readers.labelled import read_examples

CASES_IN_A_LOG = 12
MINIROCKET = """
import sys, time, numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier
data = np.load(sys.argv[1])
MiniRocketClassifier().fit(data["X"], data["y"]).predict(data["X"][:2])  # so that it is compiled
start = time.perf_counter()
model = MiniRocketClassifier(random_state=0, n_jobs=2).fit(data["X"], data["y"])
seconds = time.perf_counter() - start
print(model.score(data["X_test"], data["y_test"]), seconds)
"""


def output(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def greycells(*arguments):
    return output(sys.executable, "-m", "greycells", *arguments)


def trained(*arguments):
    """The seconds of the whole command, on the clock and on the CPU."""
    start, used = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    greycells("train", *arguments, "--seed", 0, "--force")
    return time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used


def sets(folder, only):
    for train in sorted(Path(folder).glob("*_TRAIN.ts*")):
        if (name := train.name.split("_")[0]) in (only or [name]):
            yield name, train, train.with_name(train.name.replace("_TRAIN", "_TEST"))


def minirocket(python, train, test, scratch):
    """It needs equal lengths, so shorter cases are padded with zeros."""
    parts, arrays = {"": read_examples(train), "_test": read_examples(test)}, {}
    steps = max(len(x) for part in parts.values() for x in part.inputs)
    for suffix, part in parts.items():
        arrays[f"X{suffix}"] = [np.pad(x.T, [(0, 0), (0, steps - len(x))]) for x in part.inputs]
        arrays[f"y{suffix}"] = part.labels
    np.savez(scratch / "cases.npz", **arrays)
    accuracy, seconds = map(float, output(python, "-c", MINIROCKET, scratch / "cases.npz").split())
    return 100 * accuracy, seconds


def classify(given, options, scratch):
    rows, model = [], scratch / "model"
    print(f"{'':22} accuracy  seconds   of CPU" + " MiniRocket seconds" * bool(given.peer))
    for name, train, test in sets(*given.paths, given.only):
        seconds = trained("classify", train, "-o", model, *options)
        accuracy = json.loads(greycells("evaluate", model, test, "--json"))["accuracy"]
        peer = minirocket(given.peer, train, test, scratch) if given.peer else ()
        rows.append((100 * accuracy, *seconds, *peer))
        print(f"{name:22}", *(f"{cell:8.1f}" for cell in rows[-1]), flush=True)
    print(f"{'mean':22}", *(f"{cell:8.1f}" for cell in np.mean(rows, axis=0)))


def engines(given, options, scratch):
    (train, test), model = given.paths, scratch / "model"
    clock, cpu = trained("regress", train, "--series=unit", "--label=rul", "-o", model, *options)
    rows = pd.read_csv(test).assign(predicted=np.float64(greycells("predict", model, test).split()))
    last = rows.groupby("unit").last()
    error = np.sqrt(np.mean((last["predicted"] - last["rul"]) ** 2))
    print(f"RMSE at each engine's last cycle: {error:.2f}, in {clock:.0f} s ({cpu:.0f} s of CPU)")


def write_log(cases, path):
    examples, frames = read_examples(cases), []
    for place, index in enumerate(np.random.default_rng(0).permutation(len(examples.inputs))):
        steps = pd.DataFrame(examples.inputs[index]).add_prefix("channel")
        frames.append(steps.assign(user=place // CASES_IN_A_LOG, activity=examples.labels[index]))
    pd.concat(frames).to_csv(path, index=False)
    return path


def activities(given, options, scratch):
    model, columns = scratch / "model", ("--series=user", "--label=activity")
    for name, train, test in sets(*given.paths, given.only or ["Epilepsy"]):
        train, test = write_log(train, scratch / "train.csv"), write_log(test, scratch / "test.csv")
        clock, cpu = trained("tag", train, *columns, "-o", model, *options)
        accuracy = json.loads(greycells("evaluate", model, test, "--json"))["accuracy"]
        print(f"{name}: {accuracy:.1%} of steps, in {clock:.0f} s ({cpu:.0f} s of CPU)")


if __name__ == "__main__":
    benchmarks = {function.__name__: function for function in (classify, engines, activities)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--peer")
    with tempfile.TemporaryDirectory() as folder:
        arguments, others = parser.parse_known_args()
        benchmarks[arguments.benchmark](arguments, others, Path(folder))
