"""Time every command and public method on a small input, a usual one and one ten times larger.

    python benchmarks/everything [AREA ...]

Each area and size gets a process of its own, which times the methods and leaves its files and
models behind; then this one, which stays small, times the commands on those. A command's peer is
the method's peer plus the time to `import torch`, and so reads and writes no file. Training takes a
fixed number of steps, so what grows is everything else. *Growth* is from the usual input to the
large one: well above 10 is a fault, unless the defaults have chosen a larger network for it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
SCALES = (0.02, 1, 10)
STEPS = "--steps 30 --seed 0 --force -o new.safetensors"
USES = {
    "evaluate": "evaluate model.safetensors test{0}",
    "predict": "predict model.safetensors test{0}",
    "info": "info model.safetensors",
    "export": "export model.safetensors -o model.onnx --force",
}


def task(kind, suffix, inspected, options=""):
    commands = {"fit": f"train {kind} train{suffix} {STEPS} {options}"}
    commands |= {name: command.format(suffix) for name, command in USES.items()}
    return commands | {"inspect": f"inspect model.safetensors {inspected} -o report.html --force"}


COMMANDS = {
    "text": task("text", ".txt", "test.txt", "{options}")
    | {
        "predict": "predict model.safetensors prompts.txt",
        "generate": "sample model.safetensors --length {length}",
        "score_lines": "evaluate model.safetensors test.txt --per-line",
        "neighbours": "neighbours model.safetensors e",
        "tokens": "tokens train.txt",
    },
    "words": {
        "fit": f"train text train.txt {STEPS} {{options}}",
        "fit, subwords": f"train text train.txt --tokens subword {STEPS}",
        "generate": "sample model.safetensors --length {words}",
    },
    "classify": task("classify", ".csv", "test.csv", "--members 1"),
    "regress": task("regress", ".csv", "test.csv", "--members 1"),
    "audio": {
        "fit": f"train regress dry.wav wet.wav {STEPS}",
        "predict": "predict model.safetensors dry.wav -o out.wav --force",
    },
    "tag": task("tag", ".conll", "test.conll", "--members 1"),
    "forecast": task("forecast", ".csv", "test.csv", "--members 1 --horizon 24"),
    "translate": task("translate", ".tsv", "test.tsv"),
    "layer": {"import_model": "import weights.pt -o new.safetensors --force"},
}


def timed(*arguments, folder=None):
    """The seconds and peak bytes of Python with these arguments."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": errors}
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, **streams)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{' '.join(map(str, arguments))} failed:\n{errors.read().decode()}")
    return time.perf_counter() - start, 1024 * usage.ru_maxrss


def measured(area, scale, torch_seconds):
    """(seconds, bytes, the peer's seconds) by name."""
    with tempfile.TemporaryDirectory() as folder:
        timed(HERE / "methods.py", area, str(scale), folder=folder)
        results = json.loads(Path(folder, "results.json").read_text())
        options = "".join(path.read_text() for path in Path(folder).glob("options.txt"))
        blanks = {"length": int(5000 * scale), "words": int(500 * scale), "options": options}
        for name, command in COMMANDS[area].items():
            words = command.format(**blanks).split()
            runs = 2 if scale == SCALES[0] else 1  # the first may have to compile
            cost = min(timed("-m", "greycells", *words, folder=folder) for _ in range(runs))
            peer = results.get(name, [None] * 3)[2]
            label = f"`{words[0]}`{name.removeprefix('fit') if words[0] == 'train' else ''}"
            results[label + " by line" * (name == "score_lines")] = (
                *cost,
                peer and peer + torch_seconds,
            )
    return results


def shown(seconds, size, peer):
    return f"{1e3 * seconds:,.{int(seconds < 0.01)}f} ms, {max(0, size) / 1e6:.0f} MB" + (
        f", {peer / seconds:.1f}x" if peer else ""
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", help=", ".join(COMMANDS))
    areas = parser.parse_args().areas or COMMANDS
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    torch_seconds = min(timed("-c", "import torch") for _ in range(3))[0]
    help_seconds = min(timed("-m", "greycells", "--help") for _ in range(5))[0]
    print(f"--help: {help_seconds:.2f} s; import torch: {torch_seconds:.2f} s\n")
    print("| Area | Method or `command` | Small | Usual | Large | Growth |\n" + "|---" * 6 + "|")
    for area in areas:
        small, usual, large = (measured(area, scale, torch_seconds) for scale in SCALES)
        for name in small:
            cells = [shown(*results[name]) for results in (small, usual, large)]
            growth = large[name][0] / usual[name][0]
            print("", area, name, *cells, f"{growth:.1f} |", sep=" | ", flush=True)


main()
