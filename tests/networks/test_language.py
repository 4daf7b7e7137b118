"""What a network's function can say: its layers against PyTorch's, and its mistakes."""

import inspect
import pickle
import re

import numpy as np
import pytest
import torch
from torch.nn import functional

from greycells import (
    InputError,
    Network,
    Recurrent,
    cell,
    concat,
    dropout,
    layer_norm,
    load,
    network,
    pool,
    relu,
    rms_norm,
    sigmoid,
    softmax,
    tanh,
)

X = np.random.default_rng(0).standard_normal((3, 11, 6), np.float32)


@network
def body(p, x):
    x = relu(p.conv("front", x, size=8, kernel=5))
    return x + p.recurrent("block", layer_norm(x), cell="gru", size=8)


@network
def spotter(p, x):
    return p.linear("classes", pool(body(p, x), "mean"), size=10)


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize(
    ("size", "kernel", "stride", "dilation", "groups"),
    [(4, 3, 1, 1, 1), (4, 4, 3, 2, 2), (6, 4, 1, 3, 6), (12, 2, 2, 1, 6), (1, 1, 1, 1, 1)],
)
def test_a_convolution_is_pytorchs(size, kernel, stride, dilation, groups, causal):
    net = Network(
        lambda p, x: p.conv("c", x, size, kernel, stride, dilation, groups, causal, 0.3), 6
    )
    weight, bias, x = (torch.tensor(a, requires_grad=True) for a in (*net.state_dict().values(), X))
    reach = (kernel - 1) * dilation
    padded = functional.pad(x.mT, (reach, 0) if causal else (reach // 2, reach - reach // 2))
    wanted = functional.conv1d(padded, weight, bias, stride, 0, dilation, groups).mT
    wanted.backward(wanted.detach())

    outputs, _, backward = net.vjp(X)
    d_x, _, gradients = backward(outputs)
    np.testing.assert_allclose(outputs, wanted.detach(), atol=1e-5)
    for found, tensor in zip((*gradients.values(), d_x), (weight, bias, x), strict=True):
        np.testing.assert_allclose(found, tensor.grad, atol=1e-4)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (layer_norm, lambda x: functional.layer_norm(x, [6])),
        (rms_norm, lambda x: functional.rms_norm(x, [6], eps=1e-5)),
        (softmax, lambda x: x.softmax(-1)),
        (
            lambda x: concat(x[-2:], x[:1] * x) ** 3,
            lambda x: torch.cat([x[..., -2:], x[..., :1] * x], -1) ** 3,
        ),
        (lambda x: pool(x, "last"), lambda x: x[:, -1]),
        (lambda x: pool(x, "mean"), lambda x: x.mean(1)),
        (lambda x: pool(x, "max"), lambda x: x.amax(1)),
        (lambda x: pool(x, "mean", window=4), lambda x: x[:, -4:].mean(1)),
        (lambda x: pool(x, "max", window=40), lambda x: x.amax(1)),
    ],
)
def test_an_operation_is_pytorchs_and_reads_no_padding(ours, theirs):
    outputs, _ = Network(lambda p, x: ours(x), 6)(X, lengths=[11, 7, 0])
    wanted = theirs(torch.tensor(X[1:2, :7]))
    np.testing.assert_allclose(outputs[1:2, : wanted.shape[1]], wanted, rtol=1e-4, atol=1e-5)
    assert not outputs[2].any()


def test_the_keys_and_the_state():
    net = Network(spotter, input_size=6, seed=0)
    weights, (outputs, state, traces) = net.state_dict(), net.trace(X)
    assert weights["front.weight"].shape == (8, 6, 5)
    assert {"front.bias", "block.l0.reset.weight", "classes.weight"} < weights.keys()
    assert outputs.shape == (3, 10)
    assert [part.shape for part in state[:2]] == [(5, 3, 6), (1, 3, 8)]
    np.testing.assert_array_equal(state[0], X[:, -5:].swapaxes(0, 1))
    assert traces["block.l0.reset"].shape == (3, 11, 8)


def test_a_recurrent_layer_is_a_recurrent_with_its_options():
    options = {"layers": 2, "bidirectional": True, "projection_size": 3, "zoneout": 0.3}
    layer = Recurrent("lstm", 6, 5, seed=0, **options)
    net = Network(lambda p, x: p.recurrent("a", x, "lstm", **options), 6, hidden_size=5, seed=0)
    np.testing.assert_equal(net(X, training=True), layer(X, training=True))
    assert not np.allclose(net(X, training=True)[0], net(X)[0])


def test_several_inputs_and_outputs():
    @network
    def both(p, words, signal):
        h = p.recurrent(
            "mix", concat(p.embedding("table", words, tokens=9, size=2), signal), size=4
        )
        return p.linear("each", h, size=1), pool(p.gate("mix", sigmoid(h)), "last")

    net, ids = Network(both, input_size=(None, 6), seed=0), np.arange(33).reshape(3, 11) % 9
    (each, last), _, backward = net.vjp((ids, X))
    assert (each.shape, last.shape) == ((3, 11, 1), (3, 4))
    assert [d.shape for d in backward((each, last))[0]] == [(3, 11, 2), (3, 11, 6)]
    np.testing.assert_allclose(net.trace((ids, X))[2]["mix"][:, -1], last)

    stream = net.stream()
    np.testing.assert_allclose(stream.process((ids[0, :-1], X[0, :-1]))[0], each[0, :-1], atol=1e-5)
    np.testing.assert_allclose(stream.step((ids[0, -1], X[0, -1]))[1], last[0], atol=1e-5)
    with pytest.raises(InputError, match="tuple of 2"):
        net(X)
    with pytest.raises(InputError, match=r"x\[1\] has 3 sequences of 5 steps"):
        net((ids, X[:, :5]))


def test_a_reset_starts_every_layer_afresh():
    net, resets = Network(spotter, 6, seed=0), np.zeros((3, 11), bool)
    resets[:, 8] = True
    (outputs, state), (wanted, wanted_state) = net(X, resets=resets), net(X[:, 8:])
    for found, expected in zip((outputs, *state), (wanted, *wanted_state), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_dropout_acts_in_training_and_its_gradient_follows():
    net = Network(lambda p, x: dropout(x, 0.25), 6, seed=0)
    outputs, _, backward = net.vjp(X, training=True)
    assert 0.1 < np.mean(outputs == 0) < 0.4
    np.testing.assert_allclose(backward(X)[0], outputs)
    np.testing.assert_array_equal(net(X)[0], X)
    assert not np.shares_memory(net(X)[0], X)


def test_rms_norm_in_a_cell():
    layer = Recurrent(cell(lambda p, x, h: rms_norm(x + h)), 6, 6)
    wanted = functional.rms_norm(torch.tensor(X[:, 0]), [6], eps=1e-5)
    np.testing.assert_allclose(layer(X)[0][:, 0], wanted, atol=1e-5)


def test_a_file_needs_no_function(tmp_path):
    source = tmp_path / "mine.py"
    source.write_text(
        "from greycells import layer_norm, network, relu\n" + inspect.getsource(body.function)
    )
    net = Network(f"{source}:body", 6)
    net.save(tmp_path / "saved")
    source.unlink()
    for twin in load(tmp_path / "saved"), pickle.loads(pickle.dumps(net)):
        np.testing.assert_equal(twin(X), net(X))
    assert pickle.loads(pickle.dumps(body)) is body


MISTAKES = [
    (lambda p, x: x + p.linear("a", x, size=4), "different widths: 4 and 6"),
    (lambda p, x: p.linear("a", x), "no size"),
    (lambda p, x: p.linear("a", p.linear("a", x, size=2), size=2), "used twice"),
    (lambda p, x: p.recurrent("a", pool(x, "mean"), size=2), "before pool"),
    (lambda p, x: p.recurrent("a", x, "grue", size=2), "no cell 'grue'"),
    (lambda p, x: p.conv("a", x, 4, 3, groups=4), "groups=4 must divide"),
    (lambda p, x: p.conv("a", x, 4, kernel=0), "kernel must be"),
    (lambda p, x: p.conv("a", x, 4, 60_000, dilation=9), "Look less far back"),
    (lambda p, x: x + p.conv("a", x, 6, 3, stride=2), "same stride"),
    (lambda p, x: p.embedding("a", tanh(x), 5, 2), "reads token ids"),
    (lambda p, x: p.embedding("a", x, 5, 2) + x, "p.embedding first"),
    (lambda p, x: pool(x, "median"), "last, mean, max"),
    (lambda p, x: x[2:9], "not a part of this value's 6"),
    (lambda p, x: x[0], r"a\[i:i \+ 1\]"),
    (lambda p, x: x[:, -1], r"pool\(a, 'last'\)"),
    (lambda p, x: np.tanh(x), "NumPy"),
    (lambda p, x: x if x > 0 else -x, "branch"),
    (lambda p, x: None, "returns nothing"),
    (lambda p, x: p.vector("a") * 2 + x.shape, "AttributeError"),
    (lambda p, x: 3.0, "constant|no size"),
]


@pytest.mark.parametrize(("function", "message"), MISTAKES)
def test_a_mistake_points_at_its_line(function, message):
    with pytest.raises(InputError, match=message) as caught:
        Network(function, 6)
    lines = re.findall(r"test_language\.py, line (\d+)", str(caught.value))
    assert lines == [str(function.__code__.co_firstlineno)]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda p, x: p.matrix("m") @ x, "no p.matrix here.*belongs in a cell"),
        (lambda p, x: p.linear("a", x, 4), "takes its size by name"),
        (lambda p, x: p.linear(x, 4), "The name comes first"),
        (lambda p, x: p.linear("a", x, size=2, bias=False), "bias=None"),
        (lambda p, x: p.conv("a", x, kernel_size=3), r"'kernel_size'.*p.conv\(name, x, size=None"),
        (lambda p, x: p.recurrent("a", x, num_layers=2), "option of p.recurrent.*'num_layers'"),
        (lambda p, x: (*p.recurrent("a", x, size=2),), "returns only its outputs"),
        (lambda p, x: x.shape, r"no \.shape.*p.width"),
        (lambda p, x: x % 2, "cannot be used in this way"),
        (lambda p, x: concat([x, x]), "one by one"),
        (lambda p, x: Recurrent("gru", 6, 2)(x), "Write p.recurrent"),
        (lambda p, x: cell(lambda p, x, h: h)(p, x, x), "cannot be called"),
        (lambda p, x: p.recurrent("a", x, lambda p, x, h: p.scope("b"), 2), "A cell has p.linear"),
    ],
)
def test_a_habit_from_another_library_is_told_the_spelling_here(function, message):
    with pytest.raises(InputError, match=f"line {function.__code__.co_firstlineno}: .*{message}"):
        Network(function, 6)


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_a_long_convolution_in_blocks_is_pytorchs(groups):
    net = Network(lambda p, x: p.conv("a", x, 6, kernel=90, dilation=2, groups=groups), 6, seed=0)
    x = np.random.default_rng(0).standard_normal((2, 5000, 6), np.float32)
    weight = torch.tensor(net.state_dict()["a.weight"])
    padded = functional.pad(torch.tensor(x).mT, (178, 0))
    wanted = functional.conv1d(padded, weight, dilation=2, groups=groups).mT
    np.testing.assert_allclose(net(x)[0], wanted, atol=1e-4)


def test_a_sum_is_not_rounded_in_bfloat16():
    x = np.random.default_rng(0).standard_normal((2, 3, 40), np.float32)
    sums, _ = Network(lambda p, x: x.sum(), 40, precision="bfloat16")(x)
    np.testing.assert_allclose(sums[..., 0], x.sum(axis=2), atol=1e-5)


def test_a_depthwise_convolution_is_asked_for_as_in_a_cell():
    net = Network(lambda p, x: p.conv("a", x, groups="depthwise"), 6)
    assert net.state_dict()["a.weight"].shape == (6, 1, 3)


def test_a_mistake_in_a_called_network_points_into_it():
    with pytest.raises(InputError, match=r"used twice(.|\n)*p\.conv\(\"front\""):
        Network(lambda p, x: body(p, body(p, x)), 6)
    twice = Network(lambda p, x: body(p.scope("second"), body(p, x)), 6)
    assert "second.front.weight" in twice.state_dict()


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda p, x: p.conv("wide", x, 2, 3, causal=False), "'wide' has causal=False"),
        (lambda p, x: p.recurrent("two", x, size=2, bidirectional=True), "'two' is bidirectional"),
        (lambda p, x: x - pool(x, "mean"), "pooled value"),
    ],
)
def test_a_network_that_looks_ahead_cannot_stream(function, reason):
    with pytest.raises(InputError, match=f"cannot stream: .*{reason}"):
        Network(function, 6).stream()
