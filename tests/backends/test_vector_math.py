"""The kernels' own elementary functions against NumPy's."""

import numpy as np
import pytest
import torch

import greycells as gc
from greycells.graph.formula import formula

FUNCTIONS = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "relu": lambda x: np.maximum(x, 0),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_small_relative_error_from_zero_to_infinity(cpu, name):
    sizes = [0, *np.geomspace(1e-30, 80, 5000), *np.linspace(0.5, 2, 500), 200, 1e30, np.inf]
    x = np.array([np.nan, *sizes, *np.negative(sizes)], np.float32)
    cpu.apply(formula(lambda a: getattr(gc, name)(a)), found := x.copy())
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](x.astype(np.float64)).astype(np.float32)
    near = abs(x) < 4  # further out, the rounding of an exponential's argument counts
    np.testing.assert_allclose(found[near], expected[near], 1e-6)
    np.testing.assert_allclose(found, expected, 1e-5)


@pytest.mark.parametrize(("name", "function"), [("sin", np.sin), ("cos", np.cos)])
def test_sines_over_many_turns(cpu, name, function):
    sizes = [0, *np.geomspace(1e-30, 1e4, 5000), *np.linspace(0, 7, 500), np.inf]
    x = np.array([np.nan, *sizes, *np.negative(sizes), 1e20], np.float32)
    cpu.apply(formula(lambda a: getattr(gc, name)(a)), found := x.copy())
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(found[:-1], function(x[:-1].astype(np.float64)), 1e-6, 3e-7)
    assert abs(found[-1]) <= 1


def test_gelu_is_the_exact_one(cpu):
    x = np.array([np.nan, *np.linspace(-9, 9, 2001), 1e-20, 1e30, -1e30], np.float32)
    cpu.apply(formula(lambda a: gc.gelu(a)), found := x.copy())
    expected = torch.nn.functional.gelu(torch.tensor(x, dtype=torch.float64))
    np.testing.assert_allclose(found, expected, 1e-6, 3e-7)


def test_nan_on_either_side_of_a_maximum_passes(cpu):
    a, b = np.array([[np.nan, 1, 1], [2, np.nan, 2]], np.float32)
    cpu.apply(formula(lambda a, b: (gc.maximum(a, b), gc.minimum(a, b))), a, b)
    np.testing.assert_array_equal([a, b], [[np.nan, np.nan, 2], [np.nan, np.nan, 1]])
