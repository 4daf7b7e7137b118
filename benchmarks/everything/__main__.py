"""Time every command and public method on a small input, a usual one and one ten times larger.

    python benchmarks/everything [--cpu-time] [AREA ...]

Each area gets a process of its own, which times the methods and leaves its files and models behind;
then this one, which stays small, times the commands on those. A command's peer is the method's peer
plus the time to `import torch`, and so reads and writes no file. Training takes a fixed number of
steps, so what grows is everything else. What does not depend on the input runs at one size.
*Growth* is from the usual input to the large one, and well above 10 is a fault.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

HERE = Path(__file__).parent
SCALES = ("0.05", "1", "10")
AREAS = ["text", "words", "classify", "labels", "regress", "audio", "sensors", "clips"]
AREAS += ["transcribe", "tag", "translate", "forecast", "panel"]
AREAS += ["layer", "network", "cells", "exports", "imports", "inspector"]
MOST_CPU_SECONDS = 120


def timed(*arguments, folder=None):
    """The seconds, peak bytes and error of Python with these arguments."""
    start = time.perf_counter()
    with tempfile.TemporaryFile() as errors:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": errors}
        process = subprocess.Popen([sys.executable, *arguments], cwd=folder, **streams)
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            return {"error": f"status {process.returncode}: {errors.read().decode()[-400:]}"}
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return {"seconds": cpu_seconds if ON_CPU_TIME else seconds, "bytes": 1024 * usage.ru_maxrss}


def time_area(area, folder, torch_seconds):
    process = timed(HERE / "areas.py", area, *SCALES, folder=folder)
    if "error" in process:
        print(f"{area} stopped with {process['error']}", file=sys.stderr)
    methods, commands = defaultdict(dict), defaultdict(dict)
    for path in Path(folder).glob("*/cases.jsonl"):
        for case in map(json.loads, path.read_text().splitlines()):
            (commands if "words" in case else methods)[case["name"]][path.parent.name] = case
    for name, results in methods.items():
        print_row(area, name, results)
    for name, cases in commands.items():
        results = {}
        for scale, case in cases.items():
            results[scale] = timed("-m", "greycells", *case["words"], folder=Path(folder, scale))
            if peer := methods[case["method"]].get(scale, {}).get("peer"):
                results[scale]["peer"] = peer + torch_seconds
        print_row(area, f"`{name}`", results)


def print_row(area, name, results):
    row = [results.get(scale, {}) for scale in SCALES]
    usual, large = (result.get("seconds") for result in row[1:])
    growth = f"{large / usual:.1f}" if usual and large else ""
    print(f"| {area}", name, *map(shown, row), f"{growth} |", sep=" | ", flush=True)
    for error in {result["error"] for result in row if "error" in result}:
        print(f"{area}, {name}: {error}", file=sys.stderr)


def shown(result):
    if "seconds" not in result:
        return "failed" if result else ""
    seconds, peer = result["seconds"], result.get("peer")
    cost = f"{1e3 * seconds:,.{int(seconds < 0.01)}f} ms, {max(0, result['bytes']) / 1e6:.0f} MB"
    return cost + (f", {peer / seconds:.1f}x" if peer else "")


def main(areas):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    os.environ["OMP_NUM_THREADS"] = "1" if ON_CPU_TIME else "2"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    torch_seconds = min(timed("-c", "import torch")["seconds"] for _ in range(2))
    help_seconds = min(timed("-m", "greycells", "--help")["seconds"] for _ in range(3))
    print(f"--help: {help_seconds:.2f} s; import torch: {torch_seconds:.2f} s\n")
    print("| Area | Method or `command` | Small | Usual | Large | Growth |\n" + "|---" * 6 + "|")
    for area in areas:
        with tempfile.TemporaryDirectory() as folder:
            time_area(area, folder, torch_seconds)
    used = os.times()
    print(f"\nIn all, {used.children_user + used.children_system:.0f} CPU seconds.")


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("areas", nargs="*", help=", ".join(AREAS))
parser.add_argument("--cpu-time", action="store_true", help="one thread, for a busy machine")
options = parser.parse_args()
ON_CPU_TIME = options.cpu_time
main(options.areas or AREAS)
