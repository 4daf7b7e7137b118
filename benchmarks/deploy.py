"""The C header beside our own stream, and the JavaScript module beside onnxruntime-web.

    python benchmarks/deploy.py [--inputs N] [--compiler clang]

It needs a C compiler and Node. For the comparison in JavaScript, NODE_PATH must name a node_modules
folder that holds onnxruntime-web. Each figure is the best of several runs, in CPU time.
"""

import argparse
import ctypes
import itertools
import json
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from measuring import hardware, keep_to_threads, table

import greycells

UNITS = (8, 16, 32, 40, 64, 128, 256)
BLOCK = 256

WRAPPER = """
#include "amp.h"
static amp_state state;
void reset(void) { amp_reset(&state); }
void process(const float *in, float *out, size_t steps) { amp_process(&state, in, out, steps); }
"""
TIMER = """
import { createRequire } from "node:module";
import { inputs, load, outputs } from "./amp.mjs";

async function microseconds(run) {
  const calls = Math.ceil(200000 / outputs), times = [];
  for (let round = 0; round < 5; round++) {
    const start = process.cpuUsage();
    await run(calls);
    const { user, system } = process.cpuUsage(start);
    times.push((user + system) / calls);
  }
  return Math.min(...times);
}

const stream = await load(), x = new Float32Array(inputs).fill(0.1);
const times = [await microseconds((calls) => { while (calls--) stream.step(x); })];
const ort = await (async () => createRequire(import.meta.url)("onnxruntime-web"))().catch(() => {});
if (ort) {
  ort.env.wasm.numThreads = 1;
  const { readFileSync } = await import("node:fs");
  const session = await ort.InferenceSession.create(readFileSync("amp.onnx"));
  const states = session.inputNames.filter((name) => name.startsWith("initial_"));
  const feed = { x: new ort.Tensor(x, [1, 1, inputs]) };
  const zeros = new ort.Tensor(new Float32Array(outputs), [1, 1, outputs]);
  for (const name of states) feed[name] = zeros;
  times.push(await microseconds(async (calls) => {
    while (calls--) {
      const results = await session.run(feed);
      for (const name of states) feed[name] = results[name.replace("initial_", "final_")];
    }
  }));
}
console.log(JSON.stringify(times));
"""


def least_seconds(contestants, rounds=12):
    """They take turns, so that a slow spell falls on all alike."""
    best = [np.inf] * len(contestants)
    for _, (place, call) in itertools.product(range(rounds), enumerate(contestants)):
        calls, start = 0, time.thread_time()
        while (spent := time.thread_time() - start) < 0.004:
            for _ in range(10):
                call()
            calls += 10
        best[place] = min(best[place], spent / calls)
    return best


def in_c(layer, folder, compiler):
    """Microseconds a sample, in our stream and in the header."""
    layer.export(folder / "amp.h")
    (folder / "amp.c").write_text(WRAPPER)
    flags = "-std=c99 -O2 -march=native -shared -fPIC amp.c -o amp.so"
    subprocess.run([compiler, *flags.split()], cwd=folder, check=True)
    library, stream = ctypes.CDLL(folder / "amp.so"), layer.stream()
    library.reset()
    x = np.random.default_rng(0).standard_normal((BLOCK, layer.input_size), np.float32)
    ours, theirs = np.empty((2, BLOCK, layer.output_size), np.float32)
    arguments = map(ctypes.c_size_t, (x.ctypes.data, theirs.ctypes.data, BLOCK))
    times = least_seconds([partial(stream.process, x, ours), partial(library.process, *arguments)])
    np.testing.assert_allclose(theirs, ours, 1e-4, 1e-4)
    return [1e6 * seconds / BLOCK for seconds in times]


def in_javascript(layer, folder):
    """Microseconds a call in the module, and in onnxruntime-web if Node finds it."""
    layer.export(folder / "amp.mjs")
    layer.export(folder / "amp.onnx", stateful=True)
    (folder / "time.mjs").write_text(TIMER)
    return json.loads(subprocess.check_output(["node", "time.mjs"], cwd=folder))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--inputs", type=int, default=1, help="0 for as many as units")
    parser.add_argument("--compiler", default="gcc")
    parser.add_argument("--only", choices=["c", "javascript"])
    arguments = parser.parse_args()
    keep_to_threads(1)
    print(hardware())

    def layers(sizes):
        for cell, units in itertools.product(("gru", "lstm"), sizes):
            layer = greycells.Recurrent(cell, arguments.inputs or units, units, seed=0)
            with tempfile.TemporaryDirectory() as folder:
                yield cell.upper(), units, layer, Path(folder)

    if arguments.only != "javascript":
        print(f"\nC in blocks of {BLOCK}, in us a sample")
        row = table("cell", "units", "stream", "C", "C's speed")
        for cell, units, layer, folder in layers(UNITS):
            stream, header = in_c(layer, folder, arguments.compiler)
            row(cell, units, f"{stream:.3g}", f"{header:.3g}", f"{stream / header:.0%}")
    if arguments.only != "c":
        print("\nJavaScript with a call for each sample, in us a sample")
        row = table("cell", "units", "module", "onnxruntime-web", "ratio", "KB beyond the weights")
        for cell, units, layer, folder in layers((8, 40, 128)):
            ours, *theirs = in_javascript(layer, folder)
            peer = (f"{theirs[0]:.3g}", f"{theirs[0] / ours:.1f}x") if theirs else ("absent", "")
            beyond = (folder / "amp.mjs").stat().st_size - 4 * layer.info()["parameters"]
            row(cell, units, f"{ours:.3g}", *peer, f"{beyond / 1000:.1f}")


if __name__ == "__main__":
    main()
