"""A cell for events at uneven times. As in GRU-D (Che et al., 2018), its state decays with the gap.

A step is the time since the last dose of a drug, and a new dose. The target is the drug's level.
"""

import numpy as np

from greycells import Network, cell, exp, network, softplus

rng = np.random.default_rng(0)


@cell
def decaying(p, x, h):
    gap, event = x[:1], x[1:]
    return exp(-gap * softplus(p.vector("rate", init=(-3.0, 1.0)))) * h + p.linear("add", event)


def patients(count, mean_gap):
    gaps, doses = rng.exponential(mean_gap, (count, 30)), rng.exponential(1.0, (count, 30))
    levels = doses.copy()
    for step in range(1, 30):
        levels[:, step] += np.exp(-0.3 * gaps[:, step]) * levels[:, step - 1]
    return np.stack([gaps, doses], axis=2), levels[..., None]


training, test = patients(500, mean_gap=1.0), patients(100, mean_gap=5.0)
for chosen in (decaying, "gru"):

    @network
    def level(p, x, chosen=chosen):
        return p.linear("level", p.recurrent("body", x, chosen), size=1)

    net = Network(level, input_size=2, hidden_size=8, seed=0).fit(*training, steps=400)
    error = np.sqrt(np.mean((net(test[0])[0] - test[1]) ** 2))
    print(f"{getattr(chosen, 'name', chosen):8}  error with five times the gaps {error:.3f}")
