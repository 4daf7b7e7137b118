"""`greycells.nn` beside `torch.nn` in one PyTorch program, over the layer benchmark's shapes.

All is float32 and time first, and only the module's class differs.

    step       the module, a linear head, a loss, the backward pass and fused AdamW
    gradients  the module alone, forward and backward
    inference  the module alone, forward

With --steps it times what reinforcement learning needs, beside PyTorch's step loop or equations.

    resets     forward and backward over 128 steps, with the state reset at 2% of them
    step       a single step without gradients, as in a rollout
    unrolled   16 single steps, and the backward pass through them
"""

import argparse
from functools import partial
from statistics import geometric_mean

import torch
from layers import SHAPES
from measuring import THREADS, hardware, keep_to_threads, seconds, table

from greycells import cell, nn, sigmoid, tanh

CLASSES = 10
STEP_SHAPES = [(1, 16, 64), (8, 64, 64), (1, 64, 128), (16, 64, 128), (1, 64, 256), (8, 64, 256)]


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


@cell
def minimal_gated(p, x, h):
    forget = sigmoid(p.linear("forget", x, h))
    return (1 - forget) * h + forget * tanh(p.linear("candidate", x, forget * h))


class MinimalGated(torch.nn.Module):
    def __init__(self, inputs, hidden):
        super().__init__()
        self.forget = torch.nn.Linear(inputs + hidden, hidden)
        self.candidate = torch.nn.Linear(inputs + hidden, hidden)

    def forward(self, x, h):
        forget = torch.sigmoid(self.forget(torch.cat([x, h], -1)))
        h = (1 - forget) * h + forget * torch.tanh(self.candidate(torch.cat([x, forget * h], -1)))
        return h, h


def step_passes(name, ours, batch, inputs, hidden):
    if name == "custom":
        module = (partial(nn.Recurrent, minimal_gated) if ours else MinimalGated)(inputs, hidden)
    else:
        module = getattr(nn if ours else torch.nn, name)(inputs, hidden)
    is_cell, is_pair = name.endswith("Cell"), name.startswith("LSTM")
    x, resets = torch.randn(128, batch, inputs), torch.rand(128, batch) < 0.02
    steps, kept = x.unbind() if is_cell else x.split(1), (~resets).float()[..., None]
    zeros = torch.zeros(*steps[0].shape[:-1], hidden)
    start = (zeros, zeros) if is_pair else zeros

    def advance(x, state):
        result = module(x, state)
        return (result[0] if is_pair else result, result) if is_cell else result

    def loop(count, masked):
        state, outputs = start, []
        for t in range(count):
            if masked:
                state = tuple(part * kept[t] for part in state) if is_pair else state * kept[t]
            output, state = advance(steps[t], state)
            outputs.append(output)
        return torch.stack(outputs)

    def update(forward):
        module.zero_grad()
        forward().sum().backward()

    @torch.no_grad()
    def step():
        for x in steps[:16]:
            module(x, start)

    whole = (lambda: module(x, start, resets=resets)[0]) if ours else partial(loop, 128, True)
    found = {"step": step, "unrolled": partial(update, partial(loop, 16, False))}
    return found if is_cell else {"resets": partial(update, whole)} | found


def time_steps(options):
    row = table("module", "batch, in, hidden", "pass", "us a step", "PyTorch", "ratio")
    for shape in STEP_SHAPES[:: 3 if options.quick else 1]:
        for name in ("GRU", "LSTM", "GRUCell", "LSTMCell", "custom"):
            sides = {ours: step_passes(name, ours, *shape) for ours in (True, False)}
            for kind in sides[True]:
                times = seconds({ours: side[kind] for ours, side in sides.items()}, options.budget)
                ours, theirs = (1e6 * times[k] / (128 if kind == "resets" else 16) for k in sides)
                sizes = ", ".join(map(str, shape))
                row(name, sizes, kind, f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cells", nargs="+", default=["gru", "lstm"], choices=["rnn", "gru", "lstm"]
    )
    parser.add_argument("--budget", type=float, default=0.15, help="seconds for each measurement")
    parser.add_argument("--quick", action="store_true", help="only every fourth shape")
    parser.add_argument("--steps", action="store_true", help="single steps, and resets")
    options = parser.parse_args()
    keep_to_threads()
    torch.set_num_threads(THREADS)
    print(f"{hardware()}; PyTorch {torch.__version__}; {THREADS} threads")
    if options.steps:
        time_steps(options)
        return

    row = table("cell", "batch, time, in, hidden", "pass", "ms", "PyTorch", "ratio")
    ratios = {"step": [], "gradients": [], "inference": []}
    for batch, steps, inputs, hidden in SHAPES[:: 4 if options.quick else 1]:
        x, targets = torch.randn(steps, batch, inputs), torch.randint(CLASSES, (steps * batch,))
        for kind in options.cells:
            sides = {
                home: passes(getattr(home, kind.upper()), x, targets, hidden)
                for home in (nn, torch.nn)
            }
            for name, found in ratios.items():
                times = seconds({home: side[name] for home, side in sides.items()}, options.budget)
                ours, theirs = times[nn], times[torch.nn]
                found.append(theirs / ours)
                row(
                    *(kind, f"{batch}, {steps}, {inputs}, {hidden}", name),
                    *(f"{1e3 * ours:.3f}", f"{1e3 * theirs:.3f}", f"{theirs / ours:.1f}x"),
                )
    for name, found in ratios.items():
        print(f"{name}: geometric mean {geometric_mean(found):.2f}x, least {min(found):.1f}x")


if __name__ == "__main__":
    main()
