"""`greycells.nn` on a GPU: GRU and LSTM beside cuDNN, and other cells beside a PyTorch loop.

Both sides get one precision: "tf32" is the default for cuDNN, and "bfloat16" is autocast. Shapes
repeat here, so most of our calls are replayed as CUDA graphs, unless that is turned off.
"""

import argparse
import sys
from collections import defaultdict
from statistics import geometric_mean

import torch
from measuring import seconds, table
from torch.nn.functional import layer_norm

from greycells import nn
from greycells.nn import replay

DEVICE = "cuda"
SHAPES = [  # batch, time, input, hidden
    (1, 500, 32, 64),
    (32, 200, 64, 64),
    (64, 100, 128, 128),
    (13, 137, 101, 203),
    (64, 200, 256, 256),
    (256, 100, 256, 256),
    (64, 100, 512, 512),
    (64, 100, 1024, 1024),
    (512, 50, 1024, 1024),
]
LOOP_SHAPE = 64, 200, 256, 256


def gru_classic(x, h, weight):
    (gates_x, fresh), (gates_h, recall) = (a.split(2 * len(weight), -1) for a in (x, weight))
    reset, keep = torch.addmm(gates_x, h, gates_h).sigmoid().chunk(2, -1)
    return torch.lerp(torch.addmm(fresh, reset * h, recall).tanh().to(h), h, keep.to(h))


def gru_norm(x, h, weight):
    """Without the gains, and the input's normalisation, which only flatters the loop."""
    (gates_x, fresh), parts = (a.split(2 * len(weight), -1) for a in (x, h @ weight))
    gates_h, recall = (layer_norm(part, part.shape[1:]) for part in parts)
    reset, update = (gates_x + gates_h).sigmoid().chunk(2, -1)
    return torch.lerp(h, torch.addcmul(fresh, reset, recall).tanh().to(h), update.to(h))


def mingru(x, h, weight):
    update, candidate = x.chunk(2, -1)
    return torch.lerp(h, candidate.to(h), update.sigmoid().to(h))


class Loop(torch.nn.Module):
    """The input's product is taken once, before the loop, as a careful user would arrange."""

    def __init__(self, step, inputs, hidden):
        super().__init__()
        slots, self.step = 2 if step is mingru else 3, step
        self.input = torch.nn.Linear(inputs, slots * hidden)
        self.weight = torch.nn.Parameter(torch.randn(hidden, slots * hidden) / hidden)

    def forward(self, x):
        states = [x.new_zeros(x.shape[1], len(self.weight))]
        for part in self.input(x):
            states.append(self.step(part, states[-1], self.weight))
        return torch.stack(states[1:]), states[-1]


def passes(module, x, precision):
    """Each waits for the GPU, so that the host's time counts too."""
    wanted = [x.clone().requires_grad_(), *module.parameters()]
    autocast = torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16")

    def forward():
        with torch.no_grad(), autocast:
            outputs = module(x)[0]
        torch.cuda.synchronize()
        return outputs

    def both():
        with autocast:
            outputs = module(wanted[0])[0]
        torch.autograd.grad(outputs, wanted, torch.ones_like(outputs), allow_unused=True)
        torch.cuda.synchronize()

    return {"forward": forward, "both": both}


def contests():
    """The group whose target applies, the cell's name, the shape, our module and the peer."""
    for shape in SHAPES:
        for name in ("GRU", "LSTM"):
            ours, peer = (getattr(home, name)(*shape[2:]) for home in (nn, torch.nn))
            ours.load_state_dict(peer.state_dict())
            group = "up to 256 units (target 2x)" if shape[3] <= 256 else "wider (target 1x)"
            yield f"cuDNN, {group}", name, shape, ours, peer
    for step in (gru_classic, gru_norm, mingru):
        modules = nn.Recurrent(step.__name__, *LOOP_SHAPE[2:]), Loop(step, *LOOP_SHAPE[2:])
        yield "a PyTorch loop (target 10x)", step.__name__, LOOP_SHAPE, *modules


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    choices = ["tf32", "float32", "bfloat16"]
    parser.add_argument("--precision", default="tf32", choices=choices)
    parser.add_argument("--budget", type=float, default=0.2, help="seconds for each measurement")
    parser.add_argument("--no-replay", action="store_true", help="as with shapes that vary")
    options = parser.parse_args()
    if options.no_replay:
        replay.SHARE_OF_MEMORY = 0
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU, and PyTorch finds none.")
    torch.backends.cudnn.allow_tf32 = options.precision != "float32"
    torch.backends.cuda.matmul.allow_tf32 = options.precision != "float32"
    versions = f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(f"{torch.cuda.get_device_name()}; {versions}; {options.precision}")

    row = table("cell       ", "batch, time, in, hidden", "pass", "ms", "peer", "ratio", "error")
    ratios = defaultdict(list)
    for group, name, shape, *modules in contests():
        batch, steps, inputs, _ = shape
        x = torch.randn(steps, batch, inputs, device=DEVICE)
        ours, peer = (passes(module.to(DEVICE), x, options.precision) for module in modules)
        for run in [*ours.values()] * (replay.REPEATS + 2):
            run()
        error = ""
        if not isinstance(modules[1], Loop):  # which has weights of its own
            error = f"{(ours['forward']() - peer['forward']()).abs().max():.0e}"
        for kind in ours:
            times = seconds({"ours": ours[kind], "peer": peer[kind]}, options.budget)
            ratios[group].append(times["peer"] / times["ours"])
            milliseconds = (f"{1e3 * time:.3f}" for time in times.values())
            row(name, str(shape)[1:-1], kind, *milliseconds, f"{ratios[group][-1]:.1f}x", error)
    for group, values in ratios.items():
        print(f"{group}: geometric mean {geometric_mean(values):.1f}x, least {min(values):.1f}x")


if __name__ == "__main__":
    main()
