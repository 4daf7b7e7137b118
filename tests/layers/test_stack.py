"""A stack fed tokens and a table gives what it gives for the table's rows themselves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from greycells import cell, sigmoid, tanh
from greycells.backends import make_backend
from greycells.backends.sequences import Sequences
from greycells.cells import CELLS
from greycells.layers.direction import Input
from greycells.layers.parameters import Parameters
from greycells.layers.stack import Stack


@cell
def input_everywhere(p, x, h):
    return tanh(p.linear("twice", h, x, x)) * sigmoid(x) + p.linear("alone", x, bias=None)


@pytest.mark.parametrize("cell", [CELLS["gru"], CELLS["lstm_norm"], input_everywhere], ids=repr)
@pytest.mark.parametrize(("width", "segment"), [(21, None), (139, None), (70, 2)])
@pytest.mark.parametrize(
    "sequences",
    [Sequences.equal(9, 5, time_first=True), Sequences.end_to_end([3, 0, 5])],
    ids=["time first", "uneven"],
)
def test_tokens(cell, width, segment, sequences):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((11, width), np.float32)
    tokens = rng.integers(0, 11, sequences.positions, np.int32)
    d_outputs = rng.standard_normal((sequences.positions, 2 * width), np.float32)

    def run(precision, x, segment):
        parameters = Parameters(make_backend(precision))
        stack = Stack(parameters, cell, width, width, bidirectional=True)
        parameters.initialise(np.random.default_rng(1))
        result, gradients = stack(x, sequences, saving=True, segment=segment), parameters.zeros()
        return result.outputs, gradients, result.backward(d_outputs, None, gradients)[0]

    found = run("float32", Input(table, tokens), segment)
    *expected, d_rows = run("float64", Input(table[tokens].astype(float)), None)
    d_table = np.eye(11)[tokens].T @ d_rows
    for ours, theirs in zip(found, [*expected, d_table], strict=True):
        assert_allclose(ours, theirs, 0, 1e-5 * abs(theirs).max())
