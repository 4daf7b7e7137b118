"""Streams against the float64 layer and against PyTorch."""

import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import torch

from greycells import InputError, Network, Recurrent, from_torch, relu, tanh
from greycells.backends.stages import Rounded
from greycells.cells import CELLS
from greycells.networks.builder import applied
from greycells.networks.operations import Softmax


def samples(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def prefixed(layer):
    return {f"r.{name}": array for name, array in layer.state_dict().items()}


def exact_layer(cell, *sizes, **options):
    """In float64, with no bias left at zero."""
    layer = Recurrent(cell, *sizes, **options, precision="float64", seed=0)
    weights = layer.state_dict()
    layer.load_state_dict(
        {
            key: w + (w.ndim == 1) * 0.1 * samples(*w.shape) * ("recurrence" not in key)
            for key, w in weights.items()
        }
    )
    return layer


def in_pieces(stream, x, axis=0):
    first, second, third = np.split(x, [1, 8], axis)
    step = np.expand_dims(stream.step(first.squeeze(axis)), axis)
    return np.concatenate([step, stream.process(second), stream.process(third)], axis)


@pytest.fixture(scope="module")
def layer():
    return exact_layer("lstm", 3, 10, 2)


@pytest.mark.parametrize("cell", CELLS)
def test_pieces_of_1_7_and_92_give_the_whole_sequence(cell):
    width = 10 if cell == "mamba" else 3
    layer, x = exact_layer(cell, width, 10, 2), samples(100, width)
    outputs, state = layer(x[None])
    stream = layer.stream()
    tolerance = 1e-4 if "norm" in cell else 1e-5  # normalising ten units magnifies rounding
    close(in_pieces(stream, x), outputs[0], tolerance)
    for found, expected in zip(stream.state, state, strict=True):
        close(found, expected, 10 * tolerance)


@pytest.mark.parametrize("target", ["host", "avx2", "sse2"])
@pytest.mark.parametrize(
    ("kind", "sizes"),
    [(torch.nn.GRU, (70, 139)), (torch.nn.LSTM, (1, 40)), (torch.nn.RNN, (33, 300))],
)
def test_agrees_with_pytorch_on_each_instruction_set(kind, sizes, target, monkeypatch):
    monkeypatch.setenv("GREYCELLS_TARGET", target)
    torch.manual_seed(0)
    module, x = kind(*sizes), samples(500, sizes[0])  # longer than a chunk
    try:
        stream = from_torch(module).stream()
    except InputError as error:
        pytest.skip(str(error))
    close(in_pieces(stream, x), module(torch.from_numpy(x))[0].detach())


def test_projection_and_two_threads():
    layer, x = exact_layer("lstm", 5, 600, projection_size=200), samples(20, 5)
    for threads in (1, 2):
        close(in_pieces(layer.stream(threads=threads), x), layer(x[None])[0][0])


@pytest.mark.parametrize("batch", [1, 5, 600])
def test_streams_in_a_batch_are_independent(layer, batch):
    x, stream = samples(batch, 30, 3), layer.stream(batch=batch)
    outputs, state = layer(x)
    close(in_pieces(stream, x, axis=1), outputs)
    stream.reset([0])
    fresh = [part.copy() for part in state]
    for part in fresh:
        part[:, 0] = 0
    close(stream.step(x[:, 0]), layer(x[:, :1], fresh)[0][:, 0])


def test_state_is_read_set_forked_and_reset(layer):
    x, stream = samples(20, 3), layer.stream()
    first = stream.process(x)
    state, twins = stream.state, [stream.fork(), copy.deepcopy(stream)]
    second = stream.process(x)
    close(second, layer(x[None], state)[0][0])
    for twin in twins:
        assert np.array_equal(twin.process(x), second)
    stream.state = state
    assert np.array_equal(stream.process(x), second)
    stream.reset()
    assert np.array_equal(stream.process(x), first)
    assert np.array_equal(layer.stream(start=state).process(x), second)


@pytest.mark.parametrize("batch", [None, 2])
def test_a_stream_keeps_the_weights_it_began_with(batch):
    layer, x = Recurrent("gru", 3, 10, seed=0), samples(2, 3)
    stream, expected = layer.stream(batch=batch), layer(x[:, None])[0][:, 0]
    layer.executor.parameters.values[...] = 0
    close(stream.fork().step(x if batch else x[0]), expected if batch else expected[0])


@pytest.mark.parametrize("batch", [None, 3])
@pytest.mark.parametrize("weights", ["bfloat16", "int8"])
def test_smaller_weights_are_the_rounded_ones(weights, batch):
    layer, x = exact_layer("gru", 40, 130), samples(3, 30, 40)
    stream, exact = layer.stream(batch=batch, weights=weights), layer(x)[0]

    def rounded(weight):
        if weights == "bfloat16":
            return torch.tensor(weight).bfloat16().double().numpy()
        parts = np.hsplit(weight.astype(np.float32), [40]) if weight.shape[1] == 170 else [weight]
        steps = [np.abs(part).max(axis=1, keepdims=True) / 127 for part in parts]
        return np.hstack([np.rint(p / step) * step for p, step in zip(parts, steps, strict=True)])

    layer.load_state_dict(
        {k: rounded(w) if w.ndim == 2 else w for k, w in layer.state_dict().items()}
    )
    found = in_pieces(stream, x, axis=1) if batch else in_pieces(stream, x[0])[None]
    close(found, layer(x)[0][: len(found)])
    assert 1e-4 < np.abs(found - exact[: len(found)]).max() < 0.02


def test_a_column_of_zeros_survives_int8():
    assert not Rounded.of(np.zeros((3, 2)), "int8").restored().any()


@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize("log", [False, True])
def test_dense_layers_a_skip_and_a_softmax(layer, batch, log):
    first, second, bias = samples(20, 10), samples(2, 20), samples(20)

    def function(p, x):
        h = tanh(p.recurrent("r", x, layer.cell, layer.hidden_size, layer.layers))
        h = p.linear("second", relu(p.linear("first", h, size=20)), size=2, bias=None)
        return applied(Softmax(log), h + x[:2])

    weights = {"first.weight": first, "first.bias": bias, "second.weight": second}
    net = Network(function, 3, weights=weights | prefixed(layer))
    x = samples(2, 20, 3)
    logits = np.maximum(np.tanh(layer(x)[0]) @ first.T + bias, 0) @ second.T + x[..., :2]
    expected = torch.tensor(logits).log_softmax(-1).numpy()
    expected = expected if log else np.exp(expected)
    stream = net.stream(batch=batch)
    close(
        in_pieces(stream, x, 1) if batch else in_pieces(stream, x[0]),
        expected[: batch or 1].squeeze(),
    )


@pytest.mark.parametrize("tokens", [7, 2000])  # with a table of the input's products, and without
@pytest.mark.parametrize("cell", ["gru", "gru_classic", "gru_norm"])
def test_tokens(cell, tokens):
    layer, table = exact_layer(cell, 3, 10, 2), samples(tokens, 3)
    ids = np.arange(40).reshape(2, 20) ** 2 % tokens
    net = Network(
        lambda p, ids: p.recurrent("r", p.embedding("e", ids, tokens, 3), cell, 10, 2),
        weights={"e.weight": table} | prefixed(layer),
    )
    expected, stream = layer(table[ids])[0], net.stream()
    for wrong in (tokens, -1, 2**32, 1.0):
        with pytest.raises(InputError, match="ids"):
            stream.step(wrong)
    close(in_pieces(stream, ids[0]), expected[0], 1e-4)
    close(in_pieces(net.stream(batch=2), ids, 1), expected, 1e-4)


def test_with_out_nothing_is_allocated(layer):
    stream, x, out = layer.stream(), samples(5000, 3), np.empty((5000, 10), np.float32)
    sample, result = x[0], out[0]
    tracemalloc.start()
    assert stream.step(sample, result) is result
    assert stream.process(x, out) is out
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1000  # Python's own frames and arguments


def test_what_can_be_converted_is(layer):
    x = samples(6, 3)
    expected = layer.stream().process(x)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(6, 3)
    for given in (
        x.tolist(),
        np.asfortranarray(x),
        x.repeat(2, 0)[::2],
        unaligned,
        torch.tensor(x),
    ):
        assert np.array_equal(layer.stream().process(given), expected)
    assert layer.stream().process(x[:0]).shape == (0, 10)


def test_one_feature_needs_no_axis_and_may_be_processed_in_place():
    layer, x = Recurrent("gru", 1, 1, seed=0), samples(500)
    expected, stream = layer(x[None, :, None])[0].ravel(), layer.stream()
    close(stream.step(float(x[0])), expected[0])
    close(stream.process(x[1:], out=x[1:]), expected[1:])


READ_ONLY = np.broadcast_to(np.float32(0), 10)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.step(samples(4)), r"features=3\), but got \(4,\)"),
        (lambda s: s.step(samples(1, 3)), "step expects"),
        (lambda s: s.process(samples(3)), "process expects"),
        (lambda s: s.process(samples(9, 2)), "process expects"),
        (lambda s: s.step(np.zeros(3)), "takes float32, but got float64"),
        (lambda s: s.process(np.zeros((4, 3), np.int16)), "int16.*Scale"),
        (lambda s: s.step(samples(3).astype(">f4")), "takes float32"),
        (lambda s: s.step("abc"), "real numbers"),
        (lambda s: s.step(None), "real numbers"),
        (lambda s: s.step(np.float32([0, np.nan, 0])), r"at \[1\] is nan"),
        (lambda s: s.process(np.float32([[0] * 3] * 999 + [[0, 0, np.inf]])), r"\[999, 2\] is inf"),
        (lambda s: s.step(samples(3), out=np.empty(10)), "out must be"),
        (lambda s: s.step(samples(3), out=samples(9)), "out must be"),
        (lambda s: s.step(samples(3), out=READ_ONLY), "out must be"),
        (lambda s: s.step(samples(3), out=[0] * 10), "out must be"),
        (lambda s: s.process(samples(5, 3), out=samples(4, 10)), "out must be"),
        (lambda s: setattr(s, "state", (samples(2, 1, 10), samples(2, 1, 9))), "state must be"),
        (lambda s: s.reset([1]), "rows must be"),
        (pickle.dumps, "cannot be pickled"),
    ],
)
def test_a_refusal_leaves_the_state_as_it_was(layer, call, message):
    stream = layer.stream()
    stream.process(samples(5, 3))
    before = stream.state
    with pytest.raises(InputError, match=message):
        call(stream)
    assert np.array_equal(stream.state, before)


def test_two_directions_cannot_stream():
    with pytest.raises(InputError, match="bidirectional"):
        Recurrent("gru", 3, 4, bidirectional=True).stream()
