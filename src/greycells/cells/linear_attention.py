"""Cells whose state is a matrix that maps keys to values, and is read with a query."""

# ruff: noqa: N803, N806  # matrices are capitals, as in the papers

from typing import Any

from numpy.random import Generator

from greycells.cells.state_space import Shape, log_rate, step_bias
from greycells.graph.node import Node
from greycells.graph.operations import exp, maximum, sigmoid, softplus, sqrt
from greycells.graph.tracing import CellParameters, cell


def _unit(vector: Node) -> Node:
    return vector * (1 / sqrt(vector @ vector + 1e-6))


@cell
def gated_deltanet(p: CellParameters, x: Node, S: Node) -> tuple[Node, Node]:
    """The gated delta rule (Yang et al., 2025), with Mamba-2's decay and unit queries and keys."""
    q, k, v = (p.linear(name, x, bias=None) for name in ("query", "key", "value"))
    q, k = _unit(q), _unit(k)
    step = softplus(p.linear("step", x, size=1, bias=step_bias))
    decay = p.gate("decay", exp(-step * exp(p.vector("A_log", init=log_rate, size=1))))
    write = p.gate("write", sigmoid(p.linear("write", x, size=1)))
    S = decay * S
    S = S + (write * (v - S @ k))[:, None] * k[None, :]
    return S @ q, S


def _inverse_root_of_width(shape: Shape, rng: Generator) -> Any:
    return shape[0] ** -0.5


@cell
def mlstm(p: CellParameters, x: Node, C: Node, n: Node, m: Node) -> tuple[Node, Node, Node, Node]:
    """xLSTM's matrix memory (Beck et al., 2024), with a sigmoid forget gate and the stabiliser m.

    The output gate is left to the block around it.
    """
    q, k, v = (p.linear(name, x) for name in ("query", "key", "value"))
    k = k * p.vector("key_scale", init=_inverse_root_of_width, trainable=False)
    log_input = p.linear("input", x, size=1, init=0.0)
    log_kept = m - softplus(-p.linear("forget", x, size=1, init=0.0, bias=(3.0, 6.0)))
    m = maximum(log_input, log_kept)
    write, forget = p.gate("input", exp(log_input - m)), p.gate("forget", exp(log_kept - m))
    C = forget * C + (write * v)[:, None] * k[None, :]
    n = forget * n + write * k
    floor = exp(-maximum(m, -40))  # which would otherwise overflow
    return (C @ q) / (maximum(abs(n @ q), floor) + 1e-6), C, n, m


@cell
def rwkv7(p: CellParameters, x: Node, S: Node) -> tuple[Node, Node]:
    """RWKV-7's generalised delta rule (Peng et al., 2025), with a decay for each key channel.

    The decay and the learning rate come from plain linears, where the paper's have a low rank.
    """
    r, k, v = (p.linear(name, x, bias=None) for name in ("receptance", "key", "value"))
    drive = p.linear("decay", x, init=0.0, bias=(-6.0, -1.0))
    decay = p.gate("decay", exp(-0.60653066 * sigmoid(drive)))  # so it stays above exp(-e^-0.5)
    rate = p.gate("rate", sigmoid(p.linear("rate", x, init=0.0)))
    removed = _unit(k * p.vector("removal", init=0.85))
    k = k * (1 + (rate - 1) * p.vector("replacement", init=1.0))
    S = S * decay[None, :] - (S @ removed)[:, None] * (rate * removed)[None, :]
    S = S + v[:, None] * k[None, :]
    return S @ r, S
