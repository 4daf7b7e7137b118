"""Kernels against the float64 reference, with only the base install, for `platforms.py`."""

import platform
import sys

import numpy as np

from greycells import Network, layer_norm, pool, relu
from greycells.backends import make_backend
from greycells.backends.cpu import threads
from greycells.backends.cpu.target import host_target


def spotter(p, x):
    x = relu(p.conv("front", x, size=70, kernel=3))
    x = x + p.recurrent("block", layer_norm(x), cell="lstm", size=70)
    return p.linear("classes", pool(x, "max"), size=5)


def error(found, wanted):
    return max(np.abs(a - b).max() / np.abs(b).max() for a, b in zip(found, wanted, strict=True))


def results(net, x):
    outputs, _, backward = net.vjp(x, lengths=np.arange(len(x)) + 5)
    d_x, _, gradients = backward(np.ones_like(outputs))
    return [outputs, d_x, gradients["block.l0.forget.weight"], gradients["front.weight"]]


def check(name, found, most):
    print(f"{name}: {found:.1e}", flush=True)
    if not found <= most:
        sys.exit(f"That is more than {most:.0e}.")


def main(expected_precision=None):
    print(platform.machine(), host_target().triple, host_target().features[:40], flush=True)
    x = np.random.default_rng(0).standard_normal((16, 20, 3), np.float32)
    net, exact = (Network(spotter, 3, seed=0, precision=p) for p in ("float32", "float64"))
    wanted = results(exact, x)
    check("outputs and gradients", error(results(net, x), wanted), 1e-4)
    check("a stream", error([net.stream().process(x[0])[-1]], exact(x[:1])[0]), 1e-4)

    precision = make_backend("auto").precision
    if expected_precision not in (None, precision):
        sys.exit(f"The precision 'auto' is {precision}, where {expected_precision} was expected.")
    if precision == "bfloat16":
        check("bfloat16", error(results(net.with_precision(precision), x)[:1], wanted[:1]), 3e-2)
    if host_target().int8_pays:
        factors = np.random.default_rng(0).standard_normal((2, 50, 400), np.float32)
        product = make_backend("int8").matmul(factors[0], factors[1].T)
        check("int8", error([product], [factors[0] @ factors[1].T]), 3e-2)
        quantised = Network(spotter, 3, seed=0, precision="int8")
        check("a network in int8", error(results(quantised, x)[:1], wanted[:1]), 5e-2)

    if make_backend().threads > 1 and not threads.pool().clock_runs():
        sys.exit("The thread pool's clock does not run.")


if __name__ == "__main__":
    main(*sys.argv[1:])
