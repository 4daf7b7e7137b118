"""Writing cells, and what a user is told about mistakes in them."""

import numpy as np
import pytest

from greycells import InputError, Recurrent, cell, sigmoid, tanh
from greycells.cells import find_cell
from greycells.migration import open_model

TEMPLATE = """\
import math, numpy as np
from greycells import cell, tanh

@cell
def mine(p, x, h):
    a = p.linear("a", x, h)
    {}
    return tanh(b)
"""


def cell_file(folder, text):
    (folder / "mine.py").write_text(text)
    return f"{folder / 'mine.py'}:mine"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b = a if a > 0 else h", "cannot compare or branch"),
        ("b = a if h else h", "cannot compare or branch"),
        ("b = max(a, h)", "cannot compare or branch"),
        ("b = (a == 0) * h", "cannot compare or branch"),
        ("b = (a == h) * h", "cannot compare or branch"),
        ("b = (a != h) * h", "cannot compare or branch"),
        ("b = np.tanh(a)", "NumPy, PyTorch and math cannot"),
        ("b = np.where(a, a, h)", "NumPy, PyTorch and math cannot"),
        ("b = math.exp(a)", "NumPy, PyTorch and math cannot"),
        ("import torch; b = torch.tanh(a)", "NumPy, PyTorch and math cannot"),
        ("b = a * np.ones(3)", "p.linear and p.vector"),
        ("b = np.ones(3) * a", "p.linear and p.vector"),
        ("b = a ** 2.5", r"exp\(b \* log"),
        ("b = 2 ** a", r"exp\(b \* log"),
        ("b = a * 1e39", "float32"),
        ("b = a * math.nan", "is NaN"),
        ("b = p.linear('a', h)", "'a' is used twice"),
        ("b = p.vector('a') * a", "'a' is used twice"),
        ("b = p.gate('g', p.gate('g', a))", "'g' is used twice"),
        ("b = p.linear(x, h)", "Expected a name"),
        ("b = p.linear('b')", "needs values"),
        ("b = p.linear('b', a, size=0)", "size must be"),
        ("b = p.linear('b', 1.0)", "size by name"),
        ("b = p.linear('b', tanh(1.0))", "no width"),
        ("b = a * p.vector('v', init=(1, 0))", "init must be"),
        ("b = p.linear('b', a, size=2) + p.linear('c', a, size=3)", "size=2 and size=3"),
        ("b = a + x", "hidden_size=5 and input_size=3"),
        (
            "b = (a[:, None] * h[None, :] * a) @ h",
            r"\(5,\) with .* \(5, 5\).*\[:, None\].*\[None, :\]",
        ),
        ("b = (a[:, None] * x[None, :]) @ h", r"@ between the shapes \(5, 3\) and \(5,\).*a @ S"),
        ("b = a[:, None] @ h[None, :]", r"two matrices.*a\[:, None\] \* b\[None, :\]"),
        ("b = (a[:, None] + x[:, None]).sum()", r"shapes \(5, 1\) and \(3, 1\)"),
        ("b = a[3:9]", r"\[3:9\].* shape \(5,\)"),
        ("b = a[0]", r"a\[i:i \+ 1\]"),
        ("b = a[::2]", r"a\[start:stop\]"),
        ("b = p.linear('b', a[:, None] * h[None, :])", r"matrix of the shape \(5, 5\).*S @ a"),
        ("b = p.conv('b', a, groups=2)", "groups=2, which must divide"),
        ("b = p.conv('b', a, stride=2)", "no stride"),
        ("b = a * p.vector('v', init=np.ones(4))", "hidden_size=5 and size=4"),
        ("b = a * p.vector('v', init=np.ones((5, 5)))", r"shape \(5, 5\), where"),
        ("b = undefined", "NameError"),
        ("b = = a", "SyntaxError"),
    ],
)
def test_a_mistake_is_reported_at_its_line(tmp_path, line, message):
    with pytest.raises(InputError, match=message) as caught:
        Recurrent(cell_file(tmp_path, TEMPLATE.format(line)), 3, 5, precision="float64")
    assert "mine.py, line 7:" in str(caught.value)
    assert str(caught.value).endswith(line)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda p, x, h, c: h, r"takes 2 state\(s\) \(h, c\) but returns 1"),
        (lambda p, x, h: None, "returns 0"),
        (lambda p, x: x, "one plain argument for each state"),
        (lambda p, x, h=np.inf: h, "finite"),
    ],
)
def test_wrong_states_are_reported_at_the_function(step, message):
    with pytest.raises(InputError, match=f"line {step.__code__.co_firstlineno}: .*{message}"):
        cell(step)


def test_only_a_function_makes_a_cell():
    with pytest.raises(InputError, match="function"):
        cell("lstm")


def test_numpy_scalars_are_numbers():
    layer = Recurrent(lambda p, x, h=1: np.float32(2) * h + x / np.int64(4), 1, 1)
    assert layer([[[4], [8]]])[0].ravel().tolist() == [3, 8]


def test_gates_take_the_names_of_their_linears():
    @cell
    def step(p, x, h):
        return sigmoid(p.linear("keep", x, h) + 1) * tanh(p.linear("new", x))

    assert [name for name, _ in step.gates] == ["keep", "new"]


def test_a_cell_from_a_file_outlives_the_file(tmp_path):
    layer = Recurrent(cell_file(tmp_path, TEMPLATE.format("b = a")), 3, 5, seed=0)
    layer.save(tmp_path / "model")
    (tmp_path / "mine.py").unlink()
    x = np.ones((1, 4, 3))
    loaded = Recurrent.from_file(open_model(tmp_path / "model"))
    np.testing.assert_array_equal(loaded(x)[0], Recurrent("rnn", 3, 5, seed=0)(x)[0])


def test_a_cell_that_cannot_be_found(tmp_path):
    wanted = cell_file(tmp_path, TEMPLATE.format("b = a"))
    for name, message in [(wanted + "s", "cells: mine"), ("no.py:f", "no file"), ("lsmt", "lstm")]:
        with pytest.raises(InputError, match=message):
            find_cell(name)
