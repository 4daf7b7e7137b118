"""Networks' exports in ONNX Runtime against their own calls, and imported again."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from greycells import InputError, Network, Recurrent, cell, concat, import_model, pool
from greycells.cells import CELLS
from greycells.exports.onnx.rules import RULES
from greycells.graph.operations import (
    exp,
    layer_norm,
    log,
    minimum,
    rms_norm,
    softplus,
    sqrt,
    stop_gradient,
    tanh,
)
from greycells.networks import operations as ops
from greycells.networks.builder import applied
from greycells.networks.tracing import trace

VERSION_1 = Path(__file__).with_name("version_1")
LENGTHS = np.array([9, 4, 0, 7])
NATIVE = {"rnn": "RNN", "rnn_relu": "RNN", "gru": "GRU", "gru_classic": "GRU"}
NATIVE |= {"lstm": "LSTM", "lstm_peephole": "LSTM"}


@cell
def odd(p, x, h, narrow=0.5, fixed=0.0):
    """Every operation, two widths, a state that is a constant, and a linear of a vector."""
    a, b = layer_norm(p.linear("a", x, h), p.linear("b", narrow, size=3, bias=None))
    c = p.linear("c", p.vector("v", init=(0.0, 1.0)), b, fixed)
    h = tanh(minimum(a, c) / sqrt(1 + abs(h)) - log(1 + softplus(c)))
    return h, exp(-abs(rms_norm(b))) * stop_gradient(tanh(narrow)), 2.0


@cell
def sliced(p, x, h, c):
    """Slices, joins and convolutions, of values that have heads and of values that have none."""
    u = p.conv("own", p.linear("u", rms_norm(x), h, size=4), kernel=3, groups="depthwise")
    z = p.conv("all", x, size=4, kernel=2, dilation=2) * p.linear("s", x[1:], size=1, shared=True)
    h = tanh(u + z * x[:1] + concat(p.vector("v", size=3), x[2:]))
    return h * x, h, tanh(concat(h[1:], (h + c).sum()))


def random_layer(*arguments, **options):
    layer, rng = Recurrent(*arguments, **options), np.random.default_rng(0)
    layer.load_state_dict(
        {k: rng.uniform(-0.6, 0.6, a.shape) for k, a in layer.state_dict().items()}
    )
    return layer


@pytest.mark.parametrize("both", [False, True])
@pytest.mark.parametrize("name", [*CELLS, "projected", "odd", "two heads", "sliced"])
def test_a_layer(name, both, exported, agree):
    chosen = {"projected": "lstm", "odd": odd, "two heads": "gru", "sliced": sliced}.get(name, name)
    options = {"projection_size": 2} if name == "projected" else {}
    sizes = 3, 5, 2
    if name in ("mamba", "mamba2", "rwkv7", "sliced"):  # which a second layer would not suit
        sizes, options = (3, 3, 1), {"heads": 1 if name == "rwkv7" else 3}
    elif name in ("two heads", "mlstm"):
        sizes, options = (3, 4, 2), {"heads": 2}
    layer = random_layer(chosen, *sizes, both, **options, precision="float64")
    run, _, path = exported(layer)
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert operators & {"RNN", "GRU", "LSTM", "Scan"} == {NATIVE.get(name, "Scan")}

    rng, names = np.random.default_rng(1), [state.name for state in layer.cell.states]
    for shape in (1, 1, 3), (4, 9, 3):
        x = rng.standard_normal(shape, np.float32)
        outputs, final = layer(x)
        for ours, theirs in zip([outputs, *final], run(x=x).values(), strict=True):
            agree(ours, theirs)
    lengths, state = np.array([9, 0, 4, 1]), [part.astype(np.float32) for part in final]
    x[2, 4:] = np.nan
    outputs, final = layer(x, state, lengths)
    results = run(
        x=x, lengths=lengths, **{f"initial_{n}": s for n, s in zip(names, state, strict=True)}
    )
    for key, ours in zip(
        ["outputs", *(f"final_{n}" for n in names)], [outputs, *final], strict=True
    ):
        agree(ours, results[key])
    agree(import_model(path, precision="float64")(x, state, lengths)[0], outputs)


def test_an_edited_export_is_not_taken_at_its_word(exported):
    path = exported(random_layer("mingru", 3, 5))[2]
    model = onnx.load(path)
    (scan,) = [node for node in model.graph.node if node.op_type == "Scan"]
    body = onnx.helper.get_node_attr_value(scan, "body")
    next(node for node in body.node if node.op_type == "Sigmoid").op_type = "Tanh"
    onnx.save(model, path)
    with pytest.raises(InputError, match="give one frame's with shape="):
        import_model(path)


def as_tuple(outputs):
    return outputs if isinstance(outputs, tuple) else (outputs,)


def as_feed(names, state):
    return {name: part.astype(np.float32) for name, part in zip(names, state, strict=True)}


def compare(results, call):
    """An export's outputs come in the order of a call's results."""
    for found, wanted in zip(results.values(), [*as_tuple(call[0]), *call[1]], strict=True):
        assert found.shape == wanted.shape
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=2e-4)


@settings(max_examples=60, phases=[Phase.generate])
@given(data=st.data())
def test_a_random_network_agrees_with_its_call(random_networks, exported, data):
    case = data.draw(random_networks())
    net, x = case.network(precision="float64"), case.inputs(len(LENGTHS), max(LENGTHS))
    run, facts, path = exported(net)
    compare(run(x=x), net(x))

    state = net(case.inputs(len(LENGTHS), 5), lengths=[5, 2, 1, 0])[1]
    feed = as_feed([own["input"] for own in facts.get("states", [])], state)
    x[1, 4:] = np.nan if case.input_size else 10**6
    compare(results := run(x=x, lengths=LENGTHS, **feed), net(x, state, LENGTHS))
    compare(results, import_model(path, precision="float64")(x, state, LENGTHS))


@settings(max_examples=30, phases=[Phase.generate])
@given(data=st.data())
def test_a_stateful_export_in_pieces_equals_the_whole(random_networks, exported, data):
    case = data.draw(random_networks(causal=True))
    case.blocks.append(("conv", 3, 2))  # so that there is a state
    net, x = case.network(precision="float64"), case.inputs(1, 12)
    run, facts, path = exported(net, stateful=True)
    graph, states = onnx.load(path).graph, facts["states"]
    assert not {port.name for port in graph.input} & {tensor.name for tensor in graph.initializer}

    feed = {own["input"]: np.full(own["shape"], own["start"], np.float32) for own in states}
    pieces = []
    for piece in np.split(x, [1, 2, 3, 8, 11], axis=1):
        results = run(x=piece, **feed)
        feed = {own["input"]: results[own["output"]] for own in states}
        pieces.append(results["outputs"])
    results["outputs"] = np.hstack(pieces) if pieces[0].ndim == 3 else pieces[-1]
    compare(results, net(x))


def test_several_inputs_on_several_axes(exported):
    def function(p, ids, query, level):
        source = applied(ops.Flip(), p.embedding("words", applied(ops.SkipZeros(), ids), 5, 3))
        seen = applied(ops.Attention(), query + p.vector("query", (0.0, 1.0)), source, tanh(source))
        ends = applied(ops.Flatten(), applied(ops.Tail(3), seen))
        fixed = applied(ops.Constant(np.float32([1, 2])))
        return seen * level, concat(ends, fixed, applied(ops.Last(reversed=1), source))

    inputs = {
        "ids": ops.Input(5, "tokens"),
        "query": ops.Input(3, axis="asked"),
        "level": ops.Input(1, axis="sequence"),
    }
    net, rng = Network(trace(function, inputs), precision="float64"), np.random.default_rng(0)
    x = rng.integers(5, size=(4, 9)), *(rng.random(s, np.float32) for s in [(4, 5, 3), (4, 1)])
    (run, _, path), asked = exported(net), np.array([2, 5, 1, 0])
    results = run(**dict(zip(inputs, x, strict=True)), lengths=LENGTHS, asked_lengths=asked)
    assert list(results) == ["outputs", "outputs_1"]
    for each in net, import_model(path, precision="float64"):
        compare(results, each(x, lengths=(LENGTHS, asked)))


def test_scaling_is_inside_the_graph_where_float32_can_hold_the_feature(exported):
    centre, spread = np.array([300.0, 1e9, 0.0]), np.array([20.0, 2.0, 1e-60])
    graph = trace(
        lambda p, x: applied(ops.Standardize(centre, spread), x), {"x": ops.Input(3, "raw")}
    )
    run, facts, _ = exported(Network(graph, precision="float64"))
    assert facts["scaling"] == {"centre": [0, 1e9, 0], "spread": [1, 2, 1e-60]}
    x = np.float32([[[340, 0.5, -1], [np.nan] * 3, [np.inf, -1e9, 0]]])
    assert run(x=x)["outputs"].tolist() == [[[2, 0.5, -1], [0, 0, 0], [1e4, -1e4, 0]]]


def test_a_layer_that_only_a_trace_shows_does_not_hinder_an_import(exported, agree):
    def function(p, x):
        p.gate("probe", p.linear("unused", x, size=2))
        return pool(p.gate("shown", p.linear("used", x, size=2)), "mean")

    net, x = Network(function, 3, precision="float64"), np.ones((1, 2, 3))
    outputs, _, traces = import_model(exported(net)[2], precision="float64").trace(x)
    agree(outputs, net(x)[0])
    assert list(traces) == ["shown"]


def test_every_operation_has_a_rule():
    assert set(RULES) == set(ops.Stored.__args__) - {ops.Input}


def test_a_missing_rule_is_named(tmp_path, monkeypatch):
    monkeypatch.delitem(RULES, ops.Recurrence)
    with pytest.raises(InputError, match="no ONNX rule for its Recurrence"):
        Recurrent("gru", 1, 2).export(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("make", "name", "message"),
    [
        (lambda: Recurrent("gru", 1, 2), "model.pt", "End its name with .onnx"),
        (lambda: Recurrent("gru", 1, 2, 1, True), "a.onnx", "no state to carry.*bidirectional"),
        (lambda: Network(lambda p, x: tanh(x), 1), "a.onnx", "no state to carry.*stateful=True"),
    ],
)
def test_what_cannot_be_written_is_refused(make, name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        make().export(tmp_path / name, stateful=True)
    assert not list(tmp_path.iterdir())


def test_an_input_cannot_take_a_name_that_the_export_needs(tmp_path):
    with pytest.raises(InputError, match="name 'lengths'"):
        Network(lambda p, x, lengths: x * lengths, 1).export(tmp_path / "model.onnx")


@pytest.mark.parametrize("path", sorted(VERSION_1.glob("*.onnx")), ids=lambda path: path.stem)
def test_an_export_of_version_1_imports(path, runtime):
    net, rng = import_model(path, precision="float64"), np.random.default_rng(0)
    x = (
        rng.integers(net.tokens, size=(4, 9))
        if net.tokens
        else rng.random((4, 9, net.input_size), np.float32)
    )
    compare(runtime(path)(x=x, lengths=LENGTHS), net(x, lengths=LENGTHS))


def test_an_edited_export_of_version_1_is_not_taken_at_its_word(tmp_path):
    model = onnx.load(VERSION_1 / "scanned.onnx")
    (last,) = [node for node in model.graph.node if node.output == ["outputs"]]
    last.op_type = "Relu"
    onnx.save(model, path := tmp_path / "edited.onnx")
    with pytest.raises(InputError, match="give one frame's with shape="):
        import_model(path)


def test_the_front_end_for_sound(listener, exported):
    x, lengths = np.random.default_rng(0).random((3, 60, 1), np.float32), np.array([60, 1, 33])
    run, facts, _ = exported(listener)
    state = listener(x, lengths=[7, 2, 0])[1]
    feed = as_feed([own["input"] for own in facts["states"]], state)
    compare(run(x=x, lengths=lengths, **feed), listener(x, state, lengths))
