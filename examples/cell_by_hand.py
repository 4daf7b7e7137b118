"""A two-unit recurrent network, small enough to check with a pencil.

Reads one line of numbers:  echo 1 0 0 2 | python examples/cell_by_hand.py
"""

import sys

import numpy as np

from greycells import Recurrent

INPUT_WEIGHTS = [[0.5], [-1.0]]
STATE_WEIGHTS = [[0.8, 0.0], [0.3, 0.5]]

layer = Recurrent("rnn", input_size=1, hidden_size=2)
layer.load_state_dict(
    {"l0.hidden.weight": np.hstack([INPUT_WEIGHTS, STATE_WEIGHTS]), "l0.hidden.bias": np.zeros(2)}
)

try:
    x = np.array(sys.stdin.readline().replace(",", " ").split(), float)
except ValueError as error:
    sys.exit(f"Expected one line of numbers, such as 1 0 0 2: {error}")

outputs, (final,) = layer(x.reshape(1, -1, 1))  # (batch, time, features)
for t, h in enumerate(outputs[0]):
    print(f"t={t} h={h[0]:.3f} {h[1]:.3f}")
print("final:", "positive" if final[0, 0, 0] > 0 else "negative")
