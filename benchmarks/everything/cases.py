"""Time a method, or note a command to be timed, in the current folder's cases.jsonl."""

import json
import os
import re
import sys
import time
import traceback
from pathlib import Path

from greycells.backends.compile_time import durations

THREADS = int(os.environ.get("OMP_NUM_THREADS", "2"))
clock = time.thread_time if THREADS == 1 else time.perf_counter


def measure(name, call, peer=None):
    """The call's result, or None if it fails. Its memory is the peak above the start."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
        before = _memory("VmRSS")
        seconds, result = _best_time(call)
        size = _memory("VmHWM") - before
    except Exception:
        return failed(name)
    try:
        _record(name=name, seconds=seconds, bytes=size, peer=peer and _best_time(peer)[0])
    except Exception:
        _record(name=name, seconds=seconds, bytes=size)
        failed(f"{name}, the peer")
    return result


def command(name, line, method=None):
    """`method` names the measurement whose peer this command shares."""
    _record(name=name, words=line.split(), method=method)


def failed(name):
    _record(name=name, error=traceback.format_exc(limit=-3))


def _best_time(call):
    """A quick call is repeated, and so is one that had to compile a kernel or import a module."""
    times, was_cold = [], False
    while len(times) < 3 and (sum(times) < 0.3 or was_cold):
        loaded, start = (len(durations), len(sys.modules)), clock()
        result = call()
        times.append(clock() - start)
        was_cold = len(times) == 1 and (len(durations), len(sys.modules)) != loaded
    return min(times), result


def _memory(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def _record(**case):
    with Path("cases.jsonl").open("a") as file:
        print(json.dumps(case), file=file)
