"""Leaky integrate-and-fire neurons, trained through a surrogate gradient (Zenke and Ganguli, 2018).

They learn which of two groups of input channels fires first.
"""

import numpy as np

from greycells import Network, cell, network, pool, sigmoid, stop_gradient, where


def spike(excess):
    """A step on the way forward, with the slope of a sigmoid on the way back."""
    smooth = sigmoid(4 * excess)
    return where(excess > 0, 1.0, 0.0) + (smooth - stop_gradient(smooth))


@cell
def integrate_and_fire(p, x, spikes, potential):
    kept = sigmoid(p.vector("leak", init=(1.0, 3.0))) * (1 - stop_gradient(spikes))
    potential = kept * potential + p.linear("synapses", x, spikes)
    return spike(potential - 1), potential


@network
def spiking(p, x):
    return p.linear("classes", pool(p.recurrent("neurons", x, integrate_and_fire), "mean"), size=2)


rng = np.random.default_rng(0)
labels = rng.integers(2, size=1000)
is_active = (np.arange(40)[:, None] // 20 + np.arange(10) // 5 + labels[:, None, None]) % 2
trains = (rng.random(is_active.shape) < 0.05 + 0.25 * is_active).astype(np.float32)

net = Network(spiking, input_size=10, hidden_size=32, seed=0)
net.fit(trains[:800], labels[:800], "cross_entropy", steps=200)
logits, _, traces = net.trace(trains[800:])
spikes = traces["neurons.l0.spikes"]
print(f"accuracy {np.mean(logits.argmax(axis=1) == labels[800:]):.1%}")
print(f"neurons give {np.unique(spikes).tolist()}, and fire at {spikes.mean():.1%} of the steps")
