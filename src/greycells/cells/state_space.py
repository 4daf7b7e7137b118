"""State-space models: a linear recurrence, whose first weights give it a long memory."""

# ruff: noqa: N806  # matrices are capitals, as in the papers

from typing import Any

import numpy as np
from numpy.random import Generator

from greycells.graph.node import Node
from greycells.graph.operations import cos, exp, sin, softplus, sqrt, tanh
from greycells.graph.tracing import CellParameters, cell

Shape = tuple[int, ...]


def step_bias(shape: Shape, rng: Generator) -> Any:
    """Its softplus, the step size, is log-uniform from 0.001 to 0.1."""
    return np.log(np.expm1(10 ** rng.uniform(-3, -1, shape)))


def log_rate(shape: Shape, rng: Generator) -> Any:
    return np.log(rng.uniform(1, 16, shape))


def _log_counting(shape: Shape, rng: Generator) -> Any:
    return np.log(np.arange(1, shape[1] + 1))


@cell
def mamba(p: CellParameters, x: Node, S: Node) -> tuple[Node, Node]:
    """Mamba's selective scan (Gu and Dao, 2023, algorithm 2), with 16 states for each channel.

    It has as many inputs as units, and the step size comes through a projection of rank 8.
    """
    low_rank = p.linear("step_in", x, size=8, bias=None, shared=True)
    step = p.gate("step", softplus(p.linear("step", low_rank, bias=step_bias, init=(-0.35, 0.35))))
    B, C = (p.linear(name, x, size=16, bias=None, shared=True) for name in "BC")
    A = -exp(p.matrix("A_log", init=_log_counting))
    S = exp(step[:, None] * A) * S + (step * x)[:, None] * B[None, :]
    return S @ C + p.vector("D", init=1.0) * x, S


@cell
def mamba2(p: CellParameters, x: Node, S: Node) -> tuple[Node, Node]:
    """Mamba-2 (Dao and Gu, 2024): one decay for each head, and 64 states for each channel.

    The values, B, C and the step size are all projections of the input. Heads share B and C.
    """
    v = p.linear("value", x, bias=None)
    step = p.gate("step", softplus(p.linear("step", x, size=1, bias=step_bias)))
    decay = p.gate("decay", exp(-step * exp(p.vector("A_log", init=log_rate, size=1))))
    B, C = (p.linear(name, x, size=64, bias=None, shared=True) for name in "BC")
    S = decay * S + (step * v)[:, None] * B[None, :]
    return S @ C + p.vector("D", init=1.0, size=1) * v, S


def _on_a_ring(shape: Shape, rng: Generator) -> Any:
    """Eigenvalues lie evenly on the ring from 0.9 to 0.999 (Orvieto et al., lemma 3.2)."""
    return np.log(-0.5 * np.log(rng.uniform(0.9**2, 0.999**2, shape)))


def _log_phase(shape: Shape, rng: Generator) -> Any:
    return np.log(rng.uniform(1e-4, 2 * np.pi, shape))


@cell
def lru(p: CellParameters, x: Node, real: Node, imaginary: Node) -> tuple[Node, Node, Node]:
    """The linear recurrent unit (Orvieto et al., 2023), whose state is complex and diagonal.

    The input's scale, gamma, is not learned apart: it stays at sqrt(1 - |lambda|^2).
    """
    radius = exp(-exp(p.vector("nu_log", init=_on_a_ring)))
    phase = exp(p.vector("theta_log", init=_log_phase))
    a, b, gamma = radius * cos(phase), radius * sin(phase), sqrt(1 - radius**2 + 1e-7)
    real, imaginary = (
        a * real - b * imaginary + gamma * p.linear("B_real", x, bias=None),
        b * real + a * imaginary + gamma * p.linear("B_imaginary", x, bias=None),
    )
    return p.linear("C", real, imaginary, bias=None) + p.linear("D", x), real, imaginary


def _legendre(shape: Shape, rng: Generator) -> Any:
    """[A B], held for one step of a window that is twice as long as the memory is wide."""
    order = shape[0]
    i, j = np.ogrid[:order, :order]
    system = np.zeros((order + 1, order + 1))
    system[:order, :order] = (2 * i + 1) * np.where(i < j, -1.0, (-1.0) ** (i - j + 1))
    system[:order, order:] = (2 * i + 1) * (-1.0) ** i
    # The matrix exponential, as many small steps of the trapezoidal rule.
    steps, identity = 2**20, np.eye(order + 1)
    half = system / (2 * order) / (2 * steps)
    return np.linalg.matrix_power(np.linalg.solve(identity - half, identity + half), steps)[:order]


@cell
def lmu(p: CellParameters, x: Node, h: Node, memory: Node) -> tuple[Node, Node]:
    """The Legendre memory unit (Voelker et al., 2019), with as many coefficients as units.

    As in its authors' library, the memory is not fed back into its own input, so it stays stable.
    """
    u = p.gate("signal", p.linear("signal", x, h, size=1, bias=None))
    memory = p.linear("legendre", memory, u, bias=None, init=_legendre, trainable=False)
    return tanh(p.linear("hidden", x, h, memory, bias=None)), memory
