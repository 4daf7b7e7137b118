"""Matrix states, heads and the rest of the cell language, against the same equations in NumPy."""

import copy
import pickle

import numpy as np
import pytest

import greycells as gc
from greycells import InputError, Network, Recurrent, cell, concat, exp, sigmoid, sqrt, tanh
from greycells.training.optimiser import Soap

X = np.random.default_rng(0).standard_normal((3, 7, 6), np.float32)


def close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-5, 1e-5)


def logistic(a):
    return 1 / (1 + np.exp(-a))


def randomised(model):
    rng = np.random.default_rng(1)
    model.load_state_dict({k: rng.normal(0, 0.4, w.shape) for k, w in model.state_dict().items()})
    return {key.removeprefix("l0."): w for key, w in model.state_dict().items()}


def shapes(step, input_size=6, hidden_size=8, heads=2):
    layer = Recurrent(step, input_size, hidden_size, heads=heads, precision="float64")
    weights = {key[3:]: w.shape for key, w in layer.state_dict().items()}
    return weights, [part.shape[2:] for part in layer(np.ones((1, 1, input_size)))[1]]


@cell
def delta_rule(p, x, S):
    q, k, v = (p.linear(name, x) for name in ("query", "key", "value"))
    k = k / sqrt(k @ k + 1e-6)
    S = sigmoid(p.linear("decay", x, size=1, bias=3.0)) * S
    S = S + (sigmoid(p.linear("write", x, size=1)) * (v - S @ k))[:, None] * k[None, :]
    return S @ q, S


def test_the_delta_rule():
    layer = Recurrent(delta_rule, 6, 8, heads=2)
    w, S, expected = randomised(layer), np.zeros((3, 2, 4, 4)), []
    for x in X.swapaxes(0, 1):
        q, k, v, decay, write = (
            (x @ w[f"{name}.weight"].T + w[f"{name}.bias"]).reshape(3, 2, -1, 1)
            for name in ("query", "key", "value", "decay", "write")
        )
        k = k / np.sqrt((k * k).sum(axis=2, keepdims=True) + 1e-6)
        S = logistic(decay) * S
        S = S + logistic(write) * (v - S @ k) * k.swapaxes(2, 3)
        expected.append((S @ q).reshape(3, 8))
    outputs, (final,), traces = layer.trace(X)
    close(outputs, np.stack(expected, axis=1))
    close(final, S[None])
    close(traces["l0.S"][:, -1], S)
    assert traces["l0.write"].shape == (3, 7, 2)


def test_heads_of_an_lstm_are_small_lstms_side_by_side():
    layer = Recurrent("lstm", 6, 9, heads=3, projection_size=6)
    weights, (outputs, (_, c)) = randomised(layer), layer(X)
    for head in range(3):
        own = {f"l0.{key}": np.split(w, 3)[head] for key, w in weights.items()}
        small = Recurrent("lstm", 6, 3, projection_size=2, weights=own, precision="float64")
        expected, (_, expected_c) = small(X)
        close(np.split(outputs, 3, axis=2)[head], expected)
        close(np.split(c, 3, axis=2)[head], expected_c)


def test_a_head_gets_its_slice_of_x_but_a_linear_reads_all():
    def step(p, x, h):
        x = gc.rms_norm(x)
        return p.linear("all", x, bias=None, shared=True) * x + x[5:]

    layer = Recurrent(step, 6, 6, heads=3)
    weight, x = randomised(layer)["all.weight"], X / np.sqrt((X * X).mean(2, keepdims=True) + 1e-5)
    close(layer(X)[0], np.tile(x @ weight.T, 3) * x + x[..., 5:])


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_a_convolution_in_a_cell_is_a_networks(groups):
    def convolve(p, x):
        return p.conv("c", x, size=6, kernel=3, dilation=2, groups=groups)

    layer = Recurrent(lambda p, x, h: convolve(p, x), 6, 6, precision="float64")
    network = Network(convolve, input_size=6, weights=randomised(layer), precision="float64")
    resets = X[..., 0] > 1
    close(layer(X, resets=resets)[0], network(X, resets=resets)[0])


def test_sizes_follow_from_uses():
    def step(p, x, S, h, m):
        m = gc.maximum(m, p.linear("gate", x, size=1))
        decay = exp(-exp(p.vector("scalar")) * m) * exp(p.linear("dt", x)[:, None] * p.matrix("A"))
        S = decay * S + p.linear("B", x, size=5, shared=True)[None, :]
        h = exp(-x[:1] * p.vector("wide")) * h + m * (S @ p.vector("read"))
        return h, S, h, m

    weights, states = shapes(step)
    assert states == [(2, 4, 5), (8,), (2,)]
    expected = {"scalar": (2,), "A": (8, 5), "wide": (8,), "read": (10,), "B.weight": (5, 6)}
    assert {name: weights[name] for name in expected} == expected
    assert shapes(lambda p, x, h: concat(x[:1], h[:-1]))[1] == [(8,)]


@pytest.mark.parametrize(
    ("step", "heads", "message"),
    [
        (lambda p, x, h: h * p.linear("a", x, size=2) + x, 1, "size=2 and input_size=6"),
        ("gru", 3, "hidden_size=8 must be a multiple of heads=3"),
        (lambda p, x, h: p.linear("a", h, shared=True), 2, "heads never meet"),
        (lambda p, x, S: S + x[:, None] * x[None, :], 1, "return S @ query, S"),
        (lambda p, x, h: concat(h, x), 1, "must keep its shape"),
        (lambda p, x, h: h + p.linear("a", x, init=np.ones((8, 2))), 1, r"l0.a.weight.*\(8, 6\)"),
        (lambda p, x, h: h + p.vector("a", init=lambda shape, rng: np.nan), 1, "finite"),
    ],
)
def test_mistakes(step, heads, message):
    with pytest.raises(InputError, match=message):
        Recurrent(step, 6, 8, heads=heads)


def test_a_gpu_refuses_by_name():
    from greycells.backends.cuda.backend import CudaBackend

    with pytest.raises(InputError, match=r"heads, matrices.*device='cpu'"):
        CudaBackend.scan_heads(None, None)


def orthogonal(shape, rng):
    return np.linalg.qr(rng.standard_normal(shape))[0]


@cell
def reservoir(p, x, h):
    echo = p.linear("echo", h, init=orthogonal, bias=np.arange(4) / 4, trainable=False)
    h = tanh(
        echo + p.linear("drive", x, init=(2, 3)) * p.vector("gain", np.ones(4), trainable=False)
    )
    return p.linear("read", h), h


@pytest.mark.parametrize("heads", [1, 2])
def test_first_values_and_frozen_weights(heads):
    def body(p, x):
        x = p.recurrent("r", x, reservoir, size=4 * heads, heads=heads)
        x = p.linear("fixed", x, init=np.ones((2, 4 * heads)), trainable=False)
        return p.linear(
            "out", x * p.vector("v", init=lambda shape, rng: 7, trainable=False), size=1
        )

    network = Network(body, input_size=6, seed=0)
    before = network.state_dict()
    for echo in np.split(before["r.l0.echo.weight"], heads):
        close(echo @ echo.T, np.eye(4))
    close(before["r.l0.echo.bias"], np.tile(np.arange(4) / 4, heads))
    assert before["r.l0.drive.weight"].min() >= 2 and before["v"].tolist() == [7, 7]
    network.fit(X, X[..., :1], loss="mse", steps=3)
    changed = {key for key, w in network.state_dict().items() if not np.array_equal(w, before[key])}
    learned = ("r.l0.drive", "r.l0.read", "out")
    assert changed == {f"{name}.{part}" for name in learned for part in ("weight", "bias")}


def test_weight_decay_spares_a_frozen_weight():
    layer = Recurrent(reservoir, 6, 4, seed=0)
    before = layer.state_dict()
    Soap(layer.executor.parameters, weight_decay=0.5, max_precondition_size=64).step(1.0)
    close(layer.state_dict()["l0.echo.weight"], before["l0.echo.weight"])
    close(layer.state_dict()["l0.read.weight"], before["l0.read.weight"] / 2)


def test_inits_survive_copies_but_not_files(tmp_path):
    layer = Recurrent(reservoir, 6, 8, heads=2, seed=0)
    for twin in (copy.deepcopy(reservoir), pickle.loads(pickle.dumps(reservoir))):
        close(Recurrent(twin, 6, 8, heads=2, seed=0)(X)[0], layer(X)[0])
    layer.save(tmp_path / "model")
    loaded = gc.load(tmp_path / "model")
    close(loaded(X)[0], layer(X)[0])
    with pytest.raises(InputError, match="a model file does not hold it"):
        Recurrent(loaded.cell, 6, 8, heads=2)


@pytest.mark.parametrize("step", [delta_rule, reservoir])
def test_stacked_behind_an_embedding_and_a_stride(step):
    def body(p, ids):
        heads = 2 if step is delta_rule else 1
        x = p.recurrent("first", p.embedding("table", ids, 5, 6), step, 4, heads=heads)
        return p.recurrent("second", p.conv("c", x, 4, stride=2), step, 4, layers=2, heads=heads)

    network, ids = Network(body, seed=0), np.array([[4, 0, 2, 2, 1, 3, 0]])
    outputs, state = network(ids)
    close(outputs, network.with_precision("float64")(ids)[0])
    stream = network.stream()
    streamed = [stream.process(ids[0, :3]), stream.fork().process(ids[0, 3:])]
    close(np.vstack(streamed), outputs[0].repeat(2, axis=0)[:7])
    stream.state = network(ids[:, :4])[1]
    close(stream.process(ids[0, 4:])[-1], outputs[0, -1])
    for found, expected in zip(stream.state, state, strict=True):
        close(found, expected)


def test_a_few_sequences_at_a_time_behind_an_embedding(monkeypatch):
    def body(p, ids):
        return p.recurrent("r", p.embedding("table", ids, 5, 6), "mamba", 6, 1, True, heads=2)

    network, ids = Network(body, seed=0, threads=1), np.arange(35).reshape(7, 5) % 5
    results = []
    for precision in ("float64", "float32"):
        outputs, _, backward = network.with_precision(precision).vjp(
            ids, lengths=ids[0, [*range(5), 4, 2]]
        )
        results.append([outputs, *backward(outputs)[2].values()])
        monkeypatch.setattr("greycells.layers.heads.GROUP", 1)
    for expected, found in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, 1e-4, 1e-4)


def test_steps_one_call_at_a_time():
    layer, state = Recurrent(delta_rule, 6, 8, 2, heads=2, seed=0), None
    for x in X.swapaxes(0, 1):
        last, state = layer(x[:, None], state)
    close(last, layer(X)[0][:, -1:])
    assert state[0].shape == (2, 3, 2, 4, 4)


def test_a_surrogate_gradient():
    def spike(p, x, h):
        soft = sigmoid(x)
        return soft + gc.stop_gradient(gc.where(x >= 0, 1.0, 0.0) - soft)

    outputs, _, backward = Recurrent(spike, 6, 6).vjp(X)
    close(outputs, X >= 0)
    close(backward(np.ones_like(X))[0], logistic(X) * logistic(-X))


def test_sums_and_the_new_functions_in_a_network():
    def body(p, x):
        return gc.where(x > 0, gc.sin(x), gc.silu(x)) * (x @ p.vector("v", 2.0)) + gc.cos(x).sum()

    network = Network(body, input_size=6)
    total, chosen = 2 * X.sum(2, keepdims=True), np.where(X > 0, np.sin(X), X * logistic(X))
    outputs, _, backward = network.vjp(X)
    close(outputs, chosen * total + np.cos(X).sum(2, keepdims=True))
    close(network.stream().process(X[0]), outputs[0])
    close(backward(np.ones_like(X))[2]["v"], (chosen.sum(2, keepdims=True) * X).sum((0, 1)))
