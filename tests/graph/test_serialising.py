"""Cells as JSON, which anyone may have written."""

import contextlib
import json
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from greycells import InputError, Recurrent
from greycells.cells import CELLS
from greycells.graph.serialising import cell_from_json, cell_to_json


@pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)
def test_round_trip(cell):
    assert cell_from_json(json.loads(json.dumps(cell_to_json(cell)))) == cell
    assert pickle.loads(pickle.dumps(cell)) == cell


@pytest.mark.parametrize(
    "node",
    [
        {"op": "__import__", "args": []},
        {"op": "load", "args": []},
        {"op": "tanh", "args": [-1]},
        {"op": "tanh", "args": [3]},
        {"op": "tanh", "args": [0, 1]},
        {"op": "state", "args": [], "index": 1},
        {"op": "state", "args": [], "index": False},
        {"op": "constant", "args": [], "value": 1e300},
        {"op": "layer_norm", "args": [2], "index": 1},
        {"op": "linear", "args": [2], "name": "hidden", "size": None, "bias": 1.0},
        {"op": "linear", "args": [2], "name": "a.b", "size": None, "bias": None},
        {"op": "linear", "args": [2], "name": "a", "size": 10**12, "bias": None},
        {"op": "linear", "args": [2] * 10**5, "name": "a", "size": None, "bias": None},
    ],
    ids=lambda node: node["op"],
)
def test_a_bad_node_is_refused(node):
    data = cell_to_json(CELLS["rnn"])
    data["nodes"][-1] = node
    with pytest.raises(InputError, match="not valid"):
        cell_from_json(data)


def test_a_huge_graph_is_refused():
    data = cell_to_json(CELLS["rnn"])
    data["nodes"] += [{"op": "tanh", "args": [i]} for i in range(3, 5000)]
    with pytest.raises(InputError, match="more than 2,000"):
        cell_from_json(data)


@settings(max_examples=300)
@given(
    st.sampled_from(["rnn", "gru_norm", "slstm"]),
    st.lists(st.integers(0, 99), min_size=1, max_size=4),
    st.integers(-1, 9) | st.sampled_from([None, True, 0.5, np.nan, 10**400, "add", "", [], {}]),
)
def test_a_changed_graph_is_refused_or_runs(name, path, value):
    item = data = cell_to_json(CELLS[name])
    for choice in path:
        if isinstance(item, dict | list) and item:
            parent, keys = item, list(item) if isinstance(item, dict) else range(len(item))
            item = parent[key := keys[choice % len(keys)]]
    parent[key] = value
    with contextlib.suppress(InputError), np.errstate(all="ignore"):
        layer = Recurrent(cell_from_json(data), 3, 3, precision="float64")
        outputs, _, backward = layer.vjp(np.ones((1, 2, 3)))
        assert backward(outputs)[0].shape == (1, 2, 3)
