"""Neural Amp Modeler's and RTNeural's files, in and out, against plain NumPy players of them."""

import json

import numpy as np
import pytest

from greycells import InputError, Network, Regressor, import_model, load, relu, sigmoid, softmax
from greycells.networks.activations import Activation

SOUND = np.random.default_rng(0).uniform(-1, 1, (300, 1)).astype(np.float32)
FUNCTIONS = {
    "": lambda x: x,
    "tanh": np.tanh,
    "relu": lambda x: np.maximum(x, 0),
    "leakyrelu": lambda x: np.maximum(x, 0.01 * x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True),
}
logistic = FUNCTIONS["sigmoid"]


def lstm(x, weight, bias, h, c):
    for row in x:
        i, f, g, o = np.split(weight @ np.append(row, h) + bias, 4)
        c = logistic(f) * c + logistic(i) * np.tanh(g)
        yield (h := logistic(o) * np.tanh(c))


def gru(x, kernel, recurrent, bias):
    h = np.zeros(len(recurrent))
    for row in x:
        a, b = np.split(row @ kernel + bias[0], 3), np.split(h @ recurrent + bias[1], 3)
        z, r = logistic(a[0] + b[0]), logistic(a[1] + b[1])
        yield (h := z * h + (1 - z) * np.tanh(a[2] + r * b[2]))


def convolved(x, weight, dilation=1):
    """`weight` is (outputs, inputs, kernel), and its last tap reads the present."""
    padded = np.pad(x, [((weight.shape[2] - 1) * dilation, 0), (0, 0)])
    return sum(padded[k * dilation :][: len(x)] @ weight[..., k].T for k in range(weight.shape[2]))


def play_nam(document, x, weights=None):
    weights, config = weights or iter(document["weights"]), document["config"]

    def take(*shape):
        return np.array([next(weights) for _ in range(int(np.prod(shape)))]).reshape(shape)

    if document["architecture"] == "LSTM":
        size = config["hidden_size"]
        for _ in range(config["num_layers"]):
            own = take(4 * size, x.shape[1] + size), take(4 * size), take(size), take(size)
            x = np.array(list(lstm(x, *own)))
        return x @ take(size, 1) + take(1)
    residual = x = np.pad(x, [(100, 0), (0, 0)])  # the plug-in plays silence first
    total = 0
    for array in config["layers"]:
        channels, count = array["channels"], len(array["dilations"])
        size, rows = array.get("bottleneck", channels), 1 + array.get("gated", False)
        residual = residual @ take(channels, array["input_size"]).T
        kernels = array.get("kernel_sizes") or [array["kernel_size"]] * count
        name = array["activation"][0] if "kernel_sizes" in array else array["activation"]
        function = FUNCTIONS[(name["type"] if isinstance(name, dict) else name).lower()]
        for kernel, dilation in zip(kernels, array["dilations"], strict=True):
            z = convolved(residual, take(rows * size, channels, kernel), dilation)
            z = z + take(rows * size) + x * take(rows * size)
            z = function(z[:, :size]) * (logistic(z[:, size:]) if rows == 2 else 1)
            total, residual = total + z, residual + z @ take(channels, size).T + take(channels)
        head = array.get("head") or {"out_channels": array["head_size"], "bias": array["head_bias"]}
        total = convolved(total, take(head["out_channels"], size, head.get("kernel_size", 1)))
        total += take(head["out_channels"]) if head["bias"] else 0
    return total[100:] * take(1)


def play_rtneural(document, x):
    y = x = x * 10 ** (document.get("in_gain", 0) / 20)
    for layer in document["layers"]:
        weights, zeros = list(map(np.array, layer["weights"])), np.zeros(layer["shape"][-1])
        if layer["type"] == "gru":
            y = np.array(list(gru(y, *weights)))
        elif layer["type"] == "lstm":
            y = np.array(list(lstm(y, np.vstack(weights[:2]).T, weights[2], zeros, zeros)))
        else:
            is_dense = layer["type"] == "dense"
            y = y @ weights[0] if is_dense else convolved(y, weights[0].T, *layer["dilation"])
            y = FUNCTIONS[layer.get("activation", "")](y + weights[1])
        assert y.shape[1] == layer["shape"][-1]
    return (y + x[:, :1] * document.get("in_skip", 0)) * 10 ** (document.get("out_gain", 0) / 20)


PLAYERS = {".nam": play_nam, ".json": play_rtneural}


@pytest.fixture
def imported(tmp_path):
    def of(document, suffix):
        (path := tmp_path / f"given{suffix}").write_text(json.dumps(document))
        return import_model(path)

    return of


@pytest.fixture
def exported(tmp_path, agree):
    """The file, which plays as the model does, and so does what is imported from it."""

    def of(model, suffix, x=SOUND):
        model.export(path := tmp_path / f"amp{suffix}")
        document, expected = json.loads(path.read_text()), model.stream().process(x)
        agree(PLAYERS[suffix](document, x), expected)
        agree(import_model(path)(x[None])[0][0], expected)
        return document

    return of


def wavenet(*arrays):
    """With as many random weights as a player takes."""
    document = {"version": "0.5.4", "architecture": "WaveNet", "sample_rate": 48000.0}
    document["config"] = {"layers": list(arrays), "head": None, "head_scale": 0.02}
    numbers = np.random.default_rng(1).uniform(-0.6, 0.6, 2_000).tolist()
    play_nam(document, SOUND, left := iter(numbers))
    return document | {"weights": numbers[: -len(list(left))]}


FIRST = {"input_size": 1, "condition_size": 1, "channels": 3, "kernel_size": 3, "head_size": 2}
FIRST |= {"dilations": [1, 2, 4], "activation": "Tanh", "gated": False, "head_bias": False}
SECOND = FIRST | {"input_size": 3, "channels": 2, "head_size": 1, "gated": True, "head_bias": True}
LATER = {"input_size": 1, "condition_size": 1, "channels": 3, "bottleneck": 2, "dilations": [1, 7]}
LATER |= {"kernel_sizes": [6, 2], "head": {"out_channels": 1, "kernel_size": 4, "bias": True}}
LATER |= {"activation": [{"type": "LeakyReLU", "negative_slope": 0.01}] * 2}
LATER |= {"gating_mode": ["none"] * 2, "secondary_activation": [None] * 2}
LATER |= {"conv_pre_film": {"active": False, "shift": True, "groups": 1}}


@pytest.mark.parametrize("name", ["nam/lstm.nam", "rtneural/centaur_50.json"])
def test_published_models(name, shared_data, exported, agree):
    path = shared_data / "models" / name
    document, network = json.loads(path.read_text()), import_model(path)
    agree(network.stream().process(SOUND), PLAYERS[path.suffix](document, SOUND))
    again = exported(network, path.suffix)
    assert again.get("sample_rate") == document.get("sample_rate")
    assert again.get("weights") == document.get("weights")


def test_a_skip_connection_that_the_format_has_is_used(shared_data, exported):
    pedal = import_model(shared_data / "models/guitarml/TS9_HighDrive.json")
    document = exported(pedal, ".json")
    assert (document["in_skip"], document["layers"][0]["shape"][-1]) == (1, 40)
    assert exported(pedal, ".nam")["config"]["hidden_size"] == 41


def test_an_array_may_have_62_layers_and_no_more(imported):
    first = FIRST | {"channels": 1, "dilations": [1], "head_size": 1}
    deep = LATER | {"channels": 1, "bottleneck": 1, "dilations": [1] * 62, "kernel_sizes": [1] * 62}
    deep |= {"activation": ["Tanh"] * 62, "gating_mode": "none", "secondary_activation": None}
    document = wavenet(first, deep)
    assert imported(document, ".nam").output_size == 1
    deep["dilations"] = [1] * 63
    with pytest.raises(InputError, match="layers in an array must be a whole number from 1 to 62"):
        imported(document, ".nam")


@pytest.mark.parametrize("given, rate", [(44100.0, 44100), ("48000", 48000), (-1, None)])
def test_the_sample_rate_may_be_text_or_unknown(given, rate, imported):
    layer = {"type": "dense", "shape": [None, None, 1], "weights": [[[0.5]], [0.0]]}
    document = {"in_shape": [None, None, 1], "layers": [layer], "metadata": {"samplerate": given}}
    assert imported(document, ".json").sample_rate == rate


def test_an_lstm_starts_from_its_learned_state(imported, exported, runtime, agree, tmp_path):
    document = {"version": "0.5.2", "architecture": "LSTM", "sample_rate": 44100}
    document["config"] = {"input_size": 1, "hidden_size": 2, "num_layers": 2}
    document["weights"] = np.random.default_rng(0).uniform(-1, 1, 83).tolist()
    imported(document, ".nam").save(tmp_path / "amp.safetensors")
    network, expected = load(tmp_path / "amp.safetensors"), play_nam(document, SOUND)
    agree(network(SOUND[None])[0][0], expected)
    network.export(tmp_path / "amp.onnx")
    agree(runtime(tmp_path / "amp.onnx")(x=SOUND[None])["outputs"][0], expected)
    assert exported(network, ".nam")["sample_rate"] == 44100
    with pytest.raises(InputError, match=r"no learned initial state.*\.nam"):
        network.export(tmp_path / "amp.json")


@pytest.mark.parametrize("arrays", [(FIRST, SECOND), (LATER,)])
def test_wavenets(arrays, imported, exported, agree):
    document = wavenet(*arrays)
    sizes = [{"max_value": 1.0, "model": document}, {"max_value": 0.5, "model": {}}]
    container = {"architecture": "SlimmableContainer", "config": {"submodels": sizes}}
    network = imported(container if LATER in arrays else document, ".nam")
    agree(network(SOUND[None])[0][0], play_nam(document, SOUND))
    assert exported(network, ".nam")["version"] == ("0.7.0" if LATER in arrays else "0.5.4")


@pytest.mark.parametrize(
    ("cell", "layers", "suffix"), [("lstm", 1, ".json"), ("lstm", 2, ".nam"), ("gru", 2, ".json")]
)
def test_an_effect_with_its_scaling_and_skip_layer(cell, layers, suffix, exported):
    x = 0.3 * SOUND.reshape(6, 50, 1) + 0.1
    options = {"hidden_size": 5, "members": 1, "steps": 30, "learning_rate": 0.05, "threads": 1}
    model = Regressor(cell=cell, layers=layers, seed=0, **options).fit(x, 0.2 - np.tanh(3 * x))
    assert abs(model.network_.state_dict()["m0.skip.weight"]) > 0.1
    document = exported(model, suffix)
    if layers == 1:
        assert [layer["shape"][-1] for layer in document["layers"]] == [8, 1]  # as AIDA-X has it


def test_every_layer_of_rtneural(exported, imported, agree):
    def layers(p, x):
        x = relu(p.conv("front", 2 * x + 1, size=3, kernel=3, dilation=2))
        x = sigmoid(p.recurrent("gru", x, "gru", size=4))
        x = Activation("elu", (1,))(
            p.linear("inner", p.recurrent("lstm", x, "lstm", size=2), size=3)
        )
        return p.linear("output", softmax(x), size=1)

    x = SOUND.reshape(-1, 2)
    document = exported(Network(layers, input_size=2, seed=0), ".json", x)
    document |= {"in_skip": 1, "in_gain": -3.0, "out_gain": 4.5}
    agree(imported(document, ".aidax").stream().process(x), play_rtneural(document, x))


@pytest.mark.parametrize(
    ("options", "suffix", "advice"),
    [
        ({"cell": "gru"}, ".nam", "cell='lstm'"),
        ({"cell": "rnn"}, ".json", "cell='lstm'"),
        ({"members": 2}, ".json", "members=1"),
        ({"cell": "lstm", "projection_size": 2}, ".nam", "without projection_size="),
        ({"network": lambda p, x: x * p.recurrent("r", x)}, ".json", "without network="),
        ({"per_step": False}, ".json", "a value for each step"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(options, suffix, advice, tmp_path):
    x = SOUND.reshape(6, 50, 1)
    model = Regressor(**{"hidden_size": 5, "members": 1, "steps": 1, "threads": 1} | options)
    model.fit(x, x if options.get("per_step", True) else x[:, 0])
    with pytest.raises(InputError, match=advice):
        model.export(tmp_path / f"amp{suffix}")
    assert not list(tmp_path.iterdir())


def test_all_that_a_file_has_too_much_is_listed(imported):
    document = wavenet(FIRST, SECOND)
    document["config"]["layers"][0] = FIRST | {"activation": "Fasttanh", "groups_input": 3}
    document["config"]["head"] = {"channels": 2}
    with pytest.raises(InputError, match=r"Fasttanh.*groups_input=3.*head="):
        imported(document, ".nam")
    with pytest.raises(InputError, match="has 2 weights, but its config calls for"):
        imported(wavenet(FIRST, SECOND) | {"weights": [0, 0]}, ".nam")
    layers = [{"type": "prelu"}, {"type": "dense", "activation": "gelu"}]
    with pytest.raises(InputError, match=r"prelu.*gelu"):
        imported({"in_shape": [None, None, 1], "layers": layers}, ".json")
