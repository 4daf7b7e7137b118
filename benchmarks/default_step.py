"""The step that users run: a default language model on a text, with its optimiser and precision.

It uses only the documented interface, so it can time another release as well.
"""

import argparse
import time
from pathlib import Path

from greycells import LanguageModel

FIRST, LAST = 129, 385  # the optimiser does extra work in the earliest steps


def step_seconds(text, threads, precision):
    times = {}

    def note(progress):
        times[progress.step] = time.perf_counter()
        return progress.step == LAST

    model = LanguageModel(threads=threads, precision=precision, seed=0).fit(text, callback=note)
    return (times[LAST] - times[FIRST]) / (LAST - FIRST), model.info()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--seconds", type=float, nargs="*", default=[], help="also train so long")
    options = parser.parse_args()
    text = options.text.read_text(encoding="utf-8-sig")
    for threads in options.threads:
        took, info = step_seconds(text, threads, options.precision)
        print(f"{threads} threads, {info['hidden_size']} units: {1e3 * took:.2f} ms a step")
    train, test = text[: len(text) * 9 // 10], text[len(text) * 9 // 10 :]
    for seconds in options.seconds:
        settings = {"threads": options.threads[-1], "precision": options.precision, "seed": 0}
        model = LanguageModel(max_time=seconds, **settings).fit(train)
        info, loss = model.info(), model.evaluate(test, context=256)["loss"]
        size = f"{info['layers']} x {info['hidden_size']} units, {info['steps']} steps"
        print(f"{seconds:g} s, {size}: a loss of {loss:.4f} on the last tenth", flush=True)


if __name__ == "__main__":
    main()
