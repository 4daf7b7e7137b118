"""Read a generated corpus of 1 GB and train on it: how fast, and in how much memory. Linux only.

The process's own memory is its anonymous pages. The mapped tokens are the system's file cache.
"""

import re
import tempfile
import threading
import time
from pathlib import Path

from measuring import THREADS, hardware, keep_to_threads, python_source

from greycells import LanguageModel

SIZE, STEPS = 10**9, 1000


def own_megabytes():
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def main(path):
    keep_to_threads()
    print(hardware())
    piece = (python_source(1_000_000) + "Grüße, мир\n").encode()
    with path.open("wb") as file:
        file.writelines(piece for _ in range(SIZE // len(piece) + 1))
    LanguageModel(steps=1).fit(piece.decode())  # so that nothing is left to compile
    peak, start = 0.0, time.perf_counter()

    def watch():
        nonlocal peak
        while True:
            peak = max(peak, own_megabytes())
            time.sleep(0.05)

    def report(progress):
        if progress.step == 1:
            reading = time.perf_counter() - start - progress.seconds
            print(f"read, tokenised and ready at {path.stat().st_size / reading / 1e6:.0f} MB/s")
        if progress.step in (1, STEPS // 10, STEPS):
            print(
                f"step {progress.step:,}: {own_megabytes():.0f} MB now, {peak:.0f} MB at the peak"
            )

    threading.Thread(target=watch, daemon=True).start()
    LanguageModel(steps=STEPS, threads=THREADS).fit(path, callback=report)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "corpus.txt")
