"""Why gradients vanish or explode: in h = w * h + x, step T sends w^(T-1) back to step 1.

Reads one w per line:  printf '0.9\\n1.5\\n' | python examples/gradients_through_time.py
"""

import sys

import numpy as np

from greycells import Recurrent, cell


@cell
def linear(p, x, h):
    return p.vector("w") * h + x


def gradient_at_first_step(w: float, steps: int) -> float:
    # In float64, since 0.1^99 is far below the smallest float32.
    layer = Recurrent(linear, input_size=1, hidden_size=1, precision="float64")
    layer.load_state_dict({"l0.w": [w]})
    outputs, _, backward = layer.vjp(np.zeros((1, steps, 1)))
    d_outputs = np.zeros_like(outputs)
    d_outputs[0, -1] = 1
    d_x, _, _ = backward(d_outputs)
    return d_x[0, 0, 0]


for word in sys.stdin.read().split():
    try:
        w = float(word)
    except ValueError:
        sys.exit(f"Expected one number per line, such as 0.9, but got {word!r}.")
    gradients = {steps: gradient_at_first_step(w, steps) for steps in (10, 50, 100)}
    size = abs(gradients[100])
    verdict = "vanishing" if size < 1e-3 else "exploding" if size > 1e3 else "stable"
    print(f"w={w}:", *(f"T={steps} {g:.2e}" for steps, g in gradients.items()), "->", verdict)
