"""What each feature and each hard case costs, beside the plain layer, forward and backward."""

import subprocess
import sys

import numpy as np
from measuring import THREADS, hardware, keep_to_threads, seconds, table

from greycells import Recurrent


def both(x, d_outputs=None, lengths=None, threads=THREADS, **options):
    layer = Recurrent("lstm", x.shape[2], x.shape[2], threads=threads, seed=0, **options)
    d_outputs = x if d_outputs is None else d_outputs
    return lambda: layer.vjp(x, lengths=lengths, training=True)[2](d_outputs)


def main():
    keep_to_threads()
    print(f"{hardware()}; lstm")
    row = table("case", "batch, time, units", "ms", "plain", "cost")
    rng = np.random.default_rng(0)

    def compare(name, x, case, plain):
        times = seconds({"case": case, "plain": plain}, budget=1.0, rounds=7).values()
        case, plain = times
        row(
            name,
            ", ".join(map(str, x.shape)),
            *(f"{1e3 * t:.1f}" for t in times),
            f"{case / plain:.2f}x",
        )

    for units in (64, 256):
        x = rng.normal(size=(32, 100, units)).astype("f")
        layer, plain = Recurrent("lstm", units, units, threads=THREADS), both(x)
        compare("lengths from L/2 to L", x, both(x, lengths=rng.integers(50, 101, 32)), plain)
        compare("recurrent dropout", x, both(x, recurrent_dropout=0.2), plain)
        compare("zoneout", x, both(x, zoneout=0.1), plain)
        compare(
            "every gate and state (forward)",
            x,
            lambda f=layer, x=x: f.trace(x),
            lambda f=layer, x=x: f(x),
        )
        compare("recompute every 20 steps", x, both(x, recompute_every=20), plain)
        compare("64 threads asked for", x, both(x, threads=64), plain)

    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            compare("a core busy (plain: one thread)", x, both(x), both(x, threads=1))
        finally:
            other.kill()

    x = rng.normal(size=(8, 2000, 64)).astype("f")
    last = np.zeros_like(x)
    last[:, -1] = 1
    compare("a loss on the last step only", x, both(x, last), both(x))
    compare("and saturated gates", x, both(100 * x, last), both(x))


if __name__ == "__main__":
    main()
