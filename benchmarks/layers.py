"""`Recurrent` beside torch.nn, forward alone and forward with backward, over many shapes.

GREYCELLS_TARGET=avx2 ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 \
MKL_ENABLE_INSTRUCTIONS=AVX2 holds both sides to AVX2.
"""

import argparse
from statistics import geometric_mean

import numpy as np
import torch
from measuring import THREADS, chip_limit, hardware, keep_to_threads, seconds, table
from torch_language import MODULES

from greycells import from_torch
from greycells.backends import make_backend

SHAPES = [  # batch, time, input, hidden
    (1, 10, 16, 16),
    (1, 2000, 8, 40),
    (1, 100, 128, 256),
    (1, 50, 256, 1024),
    (3, 500, 19, 77),
    (8, 100, 128, 512),
    (13, 37, 101, 203),
    (32, 2000, 16, 16),
    (32, 100, 64, 128),
    (32, 100, 256, 256),
    (64, 50, 512, 512),
    (67, 23, 300, 333),
    (64, 20, 1024, 1024),
    (256, 10, 32, 64),
    (256, 50, 256, 256),
]


def torch_passes(module, x, d_outputs, autocast):
    """Time first, as PyTorch prefers, and with the same gradients asked of it."""
    x, d_outputs = (torch.tensor(a).transpose(0, 1).contiguous() for a in (x, d_outputs))
    wanted = [x.clone().requires_grad_(), *module.parameters()]

    def forward():
        with torch.inference_mode(), torch.autocast("cpu", enabled=autocast):
            module(x)

    def both():
        with torch.autocast("cpu", enabled=autocast):
            outputs = module(wanted[0])[0]
        torch.autograd.grad(outputs, wanted, d_outputs.to(outputs.dtype))

    return {"forward": forward, "both": both}


def our_passes(module, x, d_outputs, precision):
    layer = from_torch(module, threads=THREADS, precision=precision)
    return {"forward": lambda: layer(x), "both": lambda: layer.vjp(x)[2](d_outputs)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", nargs="+", default=["gru", "lstm"], choices=MODULES)
    parser.add_argument("--budget", type=float, default=0.3, help="seconds for each measurement")
    options = parser.parse_args()
    keep_to_threads()
    torch.set_num_threads(THREADS)
    # Without the instructions, bfloat16 is emulated, and slower, on both sides.
    precisions = ["float32", "bfloat16"][: 1 + make_backend().target.has_bfloat16]
    limits = {precision: chip_limit(precision) for precision in precisions}
    print(hardware(), *(f"{p}: limit {v / 1e9:.0f} GFLOP/s" for p, v in limits.items()), sep="; ")

    row = table(
        "cell", "batch, time, in, hidden", "pass", "precision", "ms", "PyTorch", "ratio", "of limit"
    )
    ratios = {precision: [] for precision in precisions}
    rng = np.random.default_rng(0)
    for batch, steps, inputs, hidden in SHAPES:
        x, d_outputs = (rng.normal(size=(batch, steps, n)).astype("f") for n in (inputs, hidden))
        for cell in options.cells:
            module = MODULES[cell](inputs, hidden)
            passes = {("ours", p): our_passes(module, x, d_outputs, p) for p in precisions}
            passes |= {
                ("torch", p): torch_passes(module, x, d_outputs, p != "float32") for p in precisions
            }
            flops = 2 * batch * steps * (module.weight_ih_l0.numel() + module.weight_hh_l0.numel())
            for name, products in (("forward", 1), ("both", 3)):
                times = seconds({key: both[name] for key, both in passes.items()}, options.budget)
                for index, precision in enumerate(precisions):
                    ours = times["ours", precision]
                    theirs = min(times["torch", p] for p in precisions[: index + 1])
                    ratios[precision].append(theirs / ours)
                    row(
                        *(cell, f"{batch}, {steps}, {inputs}, {hidden}", name, precision),
                        *(f"{1e3 * ours:.3f}", f"{1e3 * theirs:.3f}", f"{theirs / ours:.1f}x"),
                        f"{products * flops / ours / limits[precision]:.0%}",
                    )
    for precision, values in ratios.items():
        print(
            f"{precision}: geometric mean {geometric_mean(values):.1f}x, least {min(values):.1f}x"
        )


if __name__ == "__main__":
    main()
