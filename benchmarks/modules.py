"""`greycells.nn` beside `torch.nn` in one PyTorch program, over the layer benchmark's shapes.

All is float32 and time first, and only the module's class differs.

    step       the module, a linear head, a loss, the backward pass and fused AdamW
    gradients  the module alone, forward and backward
    inference  the module alone, forward
"""

import argparse
from statistics import geometric_mean

import torch
from layers import SHAPES
from measuring import THREADS, hardware, keep_to_threads, seconds, table

from greycells import nn

CLASSES = 10


def passes(kind, x, targets, hidden):
    torch.manual_seed(0)
    module, head = kind(x.shape[2], hidden), torch.nn.Linear(hidden, CLASSES)
    optimiser = torch.optim.AdamW([*module.parameters(), *head.parameters()], 1e-4, fused=True)
    d_outputs = torch.randn(*x.shape[:2], hidden)

    def step():
        optimiser.zero_grad()
        logits = head(module(x)[0])
        torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets).backward()
        optimiser.step()

    def gradients():
        module.zero_grad()
        module(x)[0].backward(d_outputs)

    def inference():
        with torch.inference_mode():
            module(x)

    return {"step": step, "gradients": gradients, "inference": inference}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cells", nargs="+", default=["gru", "lstm"], choices=["rnn", "gru", "lstm"]
    )
    parser.add_argument("--budget", type=float, default=0.15, help="seconds for each measurement")
    parser.add_argument("--quick", action="store_true", help="only every fourth shape")
    options = parser.parse_args()
    keep_to_threads()
    torch.set_num_threads(THREADS)
    print(f"{hardware()}; PyTorch {torch.__version__}; {THREADS} threads")

    row = table("cell", "batch, time, in, hidden", "pass", "ms", "PyTorch", "ratio")
    ratios = {"step": [], "gradients": [], "inference": []}
    for batch, steps, inputs, hidden in SHAPES[:: 4 if options.quick else 1]:
        x, targets = torch.randn(steps, batch, inputs), torch.randint(CLASSES, (steps * batch,))
        for cell in options.cells:
            sides = {
                home: passes(getattr(home, cell.upper()), x, targets, hidden)
                for home in (nn, torch.nn)
            }
            for name, found in ratios.items():
                times = seconds({home: side[name] for home, side in sides.items()}, options.budget)
                ours, theirs = times[nn], times[torch.nn]
                found.append(theirs / ours)
                row(
                    *(cell, f"{batch}, {steps}, {inputs}, {hidden}", name),
                    *(f"{1e3 * ours:.3f}", f"{1e3 * theirs:.3f}", f"{theirs / ours:.1f}x"),
                )
    for name, found in ratios.items():
        print(f"{name}: geometric mean {geometric_mean(found):.2f}x, least {min(found):.1f}x")


if __name__ == "__main__":
    main()
