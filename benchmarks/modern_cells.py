"""The cells with a matrix state beside their fastest peers: forward and backward, in float32.

    mamba     the whole block, beside mambapy's with its parallel scan
    the rest  the recurrence with its input's products, beside a chunked PyTorch form at the best
              of its chunk sizes, and beside jax.lax.scan under jit, with or without recomputation

Each side runs in a process of its own. Memory is how far its resident size rises, once its code is
compiled; that needs Linux. The share of the chip counts the recurrence's own arithmetic.
"""

import argparse
import ctypes
import multiprocessing
import os
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measuring import THREADS, chip_limit, hardware, keep_to_threads, table
from modern_peers import chunked, scanned

from greycells import Network, Recurrent
from greycells.cells import CELLS
from greycells.networks.blocks import BLOCKS

SHAPES = [
    (16, 256, 128, 4),
    (16, 256, 128, 2),
    (8, 512, 128, 4),
    (32, 128, 64, 2),
    (8, 256, 256, 4),
]
# Operations for each entry of the state, in one step forward.
STATE_FLOPS = {"mamba": 7, "mamba2": 5, "gated_deltanet": 7, "mlstm": 5, "rwkv7": 7}


def our_network(name, width, heads, threads):
    if name != "mamba":
        return Recurrent(name, width, width, heads=heads, threads=threads, seed=0)
    block = BLOCKS[CELLS[name]]
    return Network(lambda p, x: x + block(p, x, heads=heads), width, threads=threads, seed=0)


def ours(name, net, x, heads):
    def run(x=x):
        outputs, _, backward = net.vjp(x)
        backward(x)
        return outputs

    run(x[:1, :2])  # which compiles
    return run


def in_torch(forward, weights, x):
    x = torch.tensor(x, requires_grad=True)

    def run(x=x):
        outputs = forward(x)
        torch.autograd.grad(outputs, [x, *weights], x.detach(), allow_unused=True)
        return outputs.detach()

    run(x[:1, :64])  # which loads PyTorch's code
    return run


def mambapy(name, net, x, heads):
    from mambapy.mamba import MambaConfig, ResidualBlock

    block = ResidualBlock(MambaConfig(x.shape[2], 1, dt_rank=8, pscan=True))
    return in_torch(block, list(block.parameters()), x)


def weights_of(net):
    return {key.removeprefix("l0."): value for key, value in net.state_dict().items()}


def chunks(name, net, x, heads, size):
    w = {key: torch.tensor(value, requires_grad=True) for key, value in weights_of(net).items()}
    return in_torch(partial(chunked, name, w, heads=heads, size=size), list(w.values()), x)


def jax_scan(name, net, x, heads, recompute):
    import jax

    def both_ways(w, x):
        outputs, backward = jax.vjp(partial(scanned, name, heads=heads, recompute=recompute), w, x)
        return outputs, backward(x)

    arguments = jax.device_put((weights_of(net), x))
    compiled = jax.jit(both_ways).lower(*arguments).compile()
    return lambda: jax.block_until_ready(compiled(*arguments))[0]


def resident(field):
    """Megabytes: VmRSS is now, and VmHWM the peak."""
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measured(side, name, shape, options):
    """Seconds for a pass, megabytes, seconds to compile, and the first sequence's outputs."""
    *sizes, heads = shape
    torch.set_num_threads(options.threads)
    clock = options.clock
    x = np.random.default_rng(0).standard_normal(sizes, np.float32)
    with tempfile.TemporaryDirectory() as os.environ["GREYCELLS_CACHE"]:  # so that all is compiled
        start = clock()
        run = side(name, our_network(name, sizes[2], heads, options.threads), x, heads)
        compiling = clock() - start
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again
        before, times = resident("VmRSS"), []
        while len(times) < 3 or sum(times[1:]) < options.budget:
            start = clock()
            outputs = np.array(np.asarray(run())[0])
            times.append(clock() - start)
    return min(times), resident("VmHWM") - before, compiling, outputs


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(function, *arguments).result()


def flops(name, shape):
    batch, steps, width, heads = shape
    net = our_network(name, width, heads, 1)
    weights = sum(w.size for key, w in net.state_dict().items() if key.endswith("weight"))
    entries = sum(state.width for state in net.executor.plan().states if state.matrices)
    return 3 * batch * steps * (2 * weights + STATE_FLOPS[name] * entries)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", nargs="+", default=list(STATE_FLOPS), choices=STATE_FLOPS)
    parser.add_argument("--shapes", type=int, default=1, help=f"how many, up to {len(SHAPES)}")
    parser.add_argument("--threads", type=int, default=THREADS, help="with 1, CPU time counts")
    parser.add_argument("--budget", type=float, default=0.2, help="seconds for each measurement")
    options = parser.parse_args()
    options.clock = time.process_time if options.threads == 1 else time.perf_counter
    keep_to_threads(options.threads)
    limit = apart(chip_limit, "float32", options.threads, options.clock)
    print(f"{apart(hardware)}; {options.threads} threads; {limit / 1e9:.0f} GFLOP/s")

    row = table(
        *("cell" + " " * 10, "batch, time, width, heads", "ms", "of the chip", "MB", "compile s"),
        *("peer" + " " * 6, "its ms", "ratio", "its MB", "difference"),
    )
    peers = {
        "chunked": [partial(chunks, size=size) for size in (16, 32, 64)],
        "jax scan": [partial(jax_scan, recompute=recompute) for recompute in (False, True)],
    }
    for shape in SHAPES[: options.shapes]:
        for name in options.cells:
            seconds, memory, compiling, outputs = apart(measured, ours, name, shape, options)
            share = apart(flops, name, shape) / seconds / limit
            for peer, sides in ({"mambapy": [mambapy]} if name == "mamba" else peers).items():
                found = [apart(measured, side, name, shape, options) for side in sides]
                theirs, their_memory, _, expected = min(found, key=lambda each: each[0])
                difference = np.abs(outputs - expected).max() / np.abs(expected).max()
                row(
                    *(name, ", ".join(map(str, shape)), f"{1e3 * seconds:.1f}", f"{share:.0%}"),
                    *(f"{memory:.0f}", f"{compiling:.1f}", peer, f"{1e3 * theirs:.1f}"),
                    *(f"{theirs / seconds:.1f}x", f"{their_memory:.0f}"),
                    "" if name == "mamba" else f"{difference:.0e}",  # mambapy has its own weights
                )


if __name__ == "__main__":
    main()
