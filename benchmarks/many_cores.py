"""An estimate of the default training step on more cores than this machine has.

One core runs every thread's share of every kernel in turn. A stage of a kernel is then counted as
its slowest share plus the cost of handing it out, and all the rest of the step, which is Python
and NumPy, as it was. The estimate leaves out the memory bandwidth that real cores would share.
The defaults grow with the threads, so each row is compared with one thread at the same sizes.
"""

import argparse
import ctypes
import time
from pathlib import Path

import numpy as np
from measuring import hardware, table

from greycells import LanguageModel
from greycells.backends.cpu import launcher
from greycells.backends.cpu.threads import ARGUMENTS, FUNCTION, LENGTH, PARTS, STAGES, pool

FIRST, LAST = 129, 257  # the optimiser does extra work in the earliest steps
HAND_OVER, FOR_EACH_THREAD = 0.5e-6, 0.1e-6  # seconds
SIZES = "layers", "hidden_size", "batch_size", "window", "dropout"
KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class OneCore:
    """In place of the pool of threads. It counts the time that it takes, and that they would."""

    def __init__(self):
        self.spent = self.estimated = 0.0

    def run(self, jobs, parts, times=1):
        start, words = time.thread_time(), np.frombuffer(jobs, np.int64)
        for _ in range(times):
            at = 0
            while at < len(words):
                self.run_job(words[at:])
                at += words[at + LENGTH]
        self.spent += time.thread_time() - start

    def run_job(self, job):
        kernel, arguments = KERNEL(int(job[FUNCTION])), job.ctypes.data + 8 * ARGUMENTS
        parts = int(job[PARTS])
        for stage in range(job[STAGES]):
            ends = [time.thread_time()]
            for part in range(parts):
                kernel(arguments, stage, part, parts)
                ends.append(time.thread_time())
            self.estimated += max(np.diff(ends))
            self.estimated += (HAND_OVER + FOR_EACH_THREAD * parts) * (parts > 1)


def step_on(threads, text, core, **settings):
    """The seconds of a step's kernels, those of the rest, and the model's settings."""
    readings = {}

    def read(progress):
        readings[progress.step] = np.array([core.estimated, time.thread_time() - core.spent])
        return progress.step == LAST

    model = LanguageModel(threads=threads, seed=0, **settings)
    model.fit(text, valid=text[:300], callback=read)
    return *(readings[LAST] - readings[FIRST]) / (LAST - FIRST), model.info()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 4, 16, 64])
    options = parser.parse_args()
    text, core = options.text.read_text(encoding="utf-8-sig"), OneCore()
    print(f"{hardware()}\n")
    pool().run, launcher.usable_cores = core.run, lambda: max(options.threads)
    row = table("Threads", "units", "a step", "kernels, ms", "serial, ms", "one thread, ms", "gain")
    for threads in options.threads:
        kernels, serial, info = step_on(threads, text, core)
        alone = sum(step_on(1, text, core, **{name: info[name] for name in SIZES})[:2])
        sizes = (f"{info[a]} x {info[b]}" for a, b in (SIZES[:2], SIZES[2:4]))
        times = (f"{1e3 * seconds:.2f}" for seconds in (kernels, serial, alone))
        row(threads, *sizes, *times, f"{alone / (kernels + serial):.1f}")


if __name__ == "__main__":
    main()
