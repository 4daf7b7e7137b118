"""Files that Keras 3 wrote, against Keras itself."""

import io
import json
import struct
import subprocess
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
import torch
from keras import layers

from greycells import InputError, import_model, load
from greycells.graph.evaluation import evaluate
from greycells.graph.node import Node, ordered

pytestmark = pytest.mark.filterwarnings("ignore")

ALL = {"return_sequences": True}
MODELS = {
    "lstm": lambda: [layers.LSTM(4, **ALL), layers.LSTM(4, **ALL), layers.LSTM(2), layers.Dense(2)],
    "gru": lambda: [layers.GRU(4, **ALL), layers.GRU(3, reset_after=False, use_bias=False, **ALL)],
    "rnn": lambda: [layers.Dense(5), layers.SimpleRNN(4, "relu", **ALL), layers.SimpleRNN(2)],
    "cell": lambda: [layers.RNN(layers.GRUCell(4, dropout=0.5)), layers.Dense(3, "softmax")],
    "stateful": lambda: [layers.GRU(4, stateful=True, **ALL)],
    "backwards": lambda: [layers.GRU(4, go_backwards=True, **ALL), layers.LSTM(2, **ALL)],
    "backwards once": lambda: [layers.LSTM(4, go_backwards=True)],
    "activations": lambda: [
        layers.LSTM(4, "softsign", "hard_sigmoid", **ALL),
        layers.GRU(4, "elu", "hard_sigmoid", **ALL),
    ],
    "both ways": lambda: [
        layers.Bidirectional(layers.LSTM(4, **ALL), merge_mode="ave"),
        layers.BatchNormalization(),
        layers.Bidirectional(layers.GRU(2)),
        layers.BatchNormalization(center=False),
    ],
    "tagger": lambda: [
        layers.Embedding(9, 3),
        layers.SpatialDropout1D(0.5),
        layers.Bidirectional(layers.GRU(4, **ALL), merge_mode="sum"),
        layers.TimeDistributed(layers.Dense(3, layers.LeakyReLU(0.1))),
        layers.ReLU(0.5),
        layers.Activation("log_softmax"),
    ],
    "nested": lambda: [
        layers.GRU(4, **ALL),
        keras.Sequential([layers.BatchNormalization(axis=2), layers.GRU(3), layers.Dense(4)]),
        keras.Sequential([layers.BatchNormalization(axis=1), layers.Dense(2)]),
    ],
    "masked": lambda: [
        layers.Embedding(9, 3, mask_zero=True),
        layers.Bidirectional(layers.LSTM(2)),
    ],
    "masked backwards": lambda: masked(layers.Dropout(0.5), layers.GRU(2, go_backwards=True)),
    "nothing to mask": lambda: [layers.GRU(2, zero_output_for_mask=True)],
    "unlike directions": lambda: [
        layers.Bidirectional(layers.GRU(2, **ALL), "mul"),
        layers.Bidirectional(layers.GRU(2), backward_layer=layers.LSTM(3, go_backwards=True)),
    ],
    "flattened": lambda: [
        layers.Conv1D(4, 2, padding="same", dilation_rate=3, activation="gelu"),
        layers.Conv1D(4, 2, groups=2),
        layers.MaxPooling1D(2),
        layers.Flatten(),
        layers.PReLU(),
        layers.Reshape((4, -1)),
        layers.GlobalMaxPooling1D(),
    ],
    "autoencoder": lambda: [
        layers.Normalization(mean=[1, 2, 3], variance=[4, 5, 0.1]),
        layers.GRU(2),
        layers.RepeatVector(4),
        layers.GRU(4, **ALL),
        layers.LayerNormalization(),
    ],
}
TOKENS = [[2, 8, 1, 0, 0, 0], [0, 3, 0, 0, 5, 4], [0, 0, 0, 0, 0, 0]]
ACTIVATIONS = (
    "sigmoid relu softplus gelu silu mish hard_silu exponential hard_tanh relu6 selu leaky_relu"
)


def built(stack, functional=False):
    """With random weights, and an input for it."""
    rng, is_text = np.random.default_rng(0), isinstance(stack[0], layers.Embedding)
    x = np.array(TOKENS) if is_text else rng.standard_normal((3, 6, 3), np.float32)
    model = keras.Sequential([keras.Input(batch_shape=x.shape, dtype=x.dtype), *stack])
    if functional:
        model = keras.Model(model.inputs[0], model.outputs[0])
    for weight in model.weights:
        weight.assign(rng.uniform(0.1 if "variance" in weight.name else -0.7, 0.7, weight.shape))
    return model, x


def masked(*stack):
    return [layers.Embedding(9, 3, mask_zero=True), *stack]


def saved(model, folder):
    model.save(path := folder / "model.keras")
    return path


@pytest.mark.parametrize(
    ("name", "functional"),
    [*((name, False) for name in MODELS), ("tagger", True), ("masked", True)],
)
def test_agrees_with_keras(name, functional, agree, runtime, tmp_path):
    model, x = built(MODELS[name](), functional)
    chain = import_model(saved(model, tmp_path), precision="float64" if functional else "float32")
    expected = model(x).detach()
    agree(chain(x)[0], expected)
    chain.export(path := tmp_path / "model.onnx")
    agree(runtime(path)(x=x)["outputs"], expected)


def branches(x):
    short, long = layers.Conv1D(2, 3, 2)(x), layers.AveragePooling1D(3, 2)(x)
    y = layers.GRU(4, **ALL)(layers.Concatenate()([short, long]))
    twice = layers.GRU(4, **ALL)
    z = layers.Maximum()([y, 2 * twice(twice(y)) - y])
    z = layers.Conv1D(2, 2, 2, "causal")(layers.Average()([y, z]))
    return layers.Dense(1)(z[:, -1]), layers.GlobalAveragePooling1D()(y)


def same_padding(x):
    y = layers.MaxPooling1D(3, 2, "same")(layers.Conv1D(2, 5, 3, "same")(x))
    return y, layers.AveragePooling1D(4, 1, "same")(x)


def nested(x):
    inner = keras.Input((None, 3))
    y = layers.Add()([inner, layers.Dense(3, trainable=False)(inner)])
    block = keras.Model(inner, layers.Dense(3)(layers.BatchNormalization()(y)))
    (normalised := layers.Normalization()).build((None, None, 3))
    return block(block(normalised(x)))


def masks(x):
    x = layers.Dense(2)(layers.Masking(0.5)(x))
    stack = layers.GRU(2)(layers.GRU(2, **ALL)(x))
    return layers.LSTM(2, **ALL)(x), stack, layers.GlobalAveragePooling1D()(x)


def masks_backwards(x):
    x = layers.Masking(0.5)(x)
    both = layers.Bidirectional(layers.GRU(2, **ALL))(x)
    zeroed = layers.GRU(2, zero_output_for_mask=True)(x)
    return both, layers.GRU(2, go_backwards=True, **ALL)(x), zeroed


def encoder_decoder(source, target):
    _, *states = layers.Bidirectional(layers.LSTM(2, return_state=True))(source)
    initial = [layers.Concatenate()(states[part::2]) for part in (0, 1)]
    return layers.LSTM(4, return_state=True, **ALL)(target, initial_state=initial)


def merged_inputs(x, more, static):
    y = layers.GRU(2, **ALL)(layers.Concatenate()([x, more]))
    return layers.Multiply()([y, layers.Dense(2)(static)])


GRAPHS = {
    branches: [(13, 3)],
    same_padding: [(13, 3)],
    nested: [(5, 3)],
    masks: [(6, 3)],
    masks_backwards: [(6, 3)],
    encoder_decoder: [(5, 3), (4, 2)],
    merged_inputs: [(5, 3), (5, 1), (2,)],
}


def functional(forward):
    """With random weights, and inputs of which some steps are 0.5 throughout."""
    rng = np.random.default_rng(0)
    inputs = [keras.Input((None, *shape[1:]) if shape[1:] else shape) for shape in GRAPHS[forward]]
    model = keras.Model(inputs, forward(*inputs))
    for weight in model.weights:
        weight.assign(rng.uniform(0.1 if "variance" in weight.name else -0.7, 0.7, weight.shape))
    for layer in model.layers:
        layer.finalize_state() if isinstance(layer, layers.Normalization) else None
    x = [rng.standard_normal((3, *shape), np.float32) for shape in GRAPHS[forward]]
    x[0][0, [0, 2]] = x[0][1, -2:] = 0.5
    return model, x


def several(outputs):
    return outputs if isinstance(outputs, tuple | list) else [outputs]


@pytest.mark.parametrize("forward", GRAPHS)
def test_a_functional_model_agrees_with_keras(forward, agree, runtime, tmp_path):
    model, x = functional(forward)
    model.save(path := tmp_path / ("model.h5" if forward in (nested, branches) else "model.keras"))
    import_model(path).save(tmp_path / "model.safetensors")
    network, given = load(tmp_path / "model.safetensors"), tuple(x) if x[1:] else x[0]
    network.export(tmp_path / "model.onnx")
    names = list(map(network.graph.name_of, network.graph.inputs))
    exported = runtime(tmp_path / "model.onnx")(**dict(zip(names, x, strict=True))).values()
    results = several(model(x)), several(network(given)[0])
    for (expected, ours), theirs in zip(zip(*results, strict=True), exported, strict=False):
        agree(ours, expected.detach())
        agree(theirs, expected.detach())

    # The gradient of the first input, from every output.
    tensors = [torch.tensor(array, requires_grad=True) for array in x]
    sum(y.sum() for y in several(model(tensors))).backward()
    outputs, _, backward = network.vjp(given)
    ones = (
        tuple(map(np.ones_like, outputs)) if isinstance(outputs, tuple) else np.ones_like(outputs)
    )
    if forward not in (branches, same_padding):  # whose maxima have ties
        agree(several(backward(ones)[0])[0], tensors[0].grad)


@pytest.mark.parametrize("forward", [branches, masks])
def test_a_causal_model_streams_and_goes_on(forward, agree, runtime, tmp_path):
    model, (x,) = functional(forward)
    network = import_model(saved(model, tmp_path))
    stream, whole = network.stream(batch=3), network(x)
    first, state = network(x[:, :4])
    stream.process(x[:, :4])
    for ours, theirs in zip(stream.state, state, strict=True):
        agree(ours, theirs)
    for latest, expected in zip(stream.process(x[:, 4:]), whole[0], strict=True):
        agree(latest[:, -1], expected[:, -1] if expected.ndim == 3 else expected)
    agree(network(x[:, 4:], state)[0][-1], whole[0][-1])
    network.export(tmp_path / "model.onnx")
    run = runtime(tmp_path / "model.onnx")
    finals = {
        k.replace("final_", "initial_"): a for k, a in run(x=x[:, :4]).items() if "final_" in k
    }
    agree(run(x=x[:, 4:], **finals)[f"outputs_{len(first) - 1}"], whole[0][-1])


def test_a_stream_gives_zeros_before_the_first_whole_window(agree, runtime, tmp_path):
    stack = [layers.Conv1D(2, 3, 2), layers.Conv1D(2, 2, 2, "causal"), layers.Dense(2, "softmax")]
    model, x = built(stack, False)
    network = import_model(saved(model, tmp_path))
    whole, stream = network(x)[0], network.stream(batch=3)
    expected = np.hstack([np.zeros((3, 2, 2)), whole.repeat(4, axis=1)])[:, : x.shape[1]]
    agree(stream.process(x), expected)
    network.export(tmp_path / "model.onnx")
    for cut in (1, 2, 3):
        first, state = network(x[:, :cut])
        stream.state = state
        agree(stream.process(x[:, cut:]), expected[:, cut:])
        agree(np.hstack([first, network(x[:, cut:], state)[0]]), whole)
        finals = runtime(tmp_path / "model.onnx")(x=x[:, :cut])
        agree(next(a for key, a in finals.items() if key.endswith("wait")), state[1])


@pytest.mark.parametrize("forward", [branches, masks])
def test_an_import_can_be_trained_and_inspected(forward, tmp_path):
    model, (x,) = functional(forward)
    network = import_model(saved(model, tmp_path), threads=1)
    before = network(x)[0]
    data = x, tuple(y + 1 for y in before)
    network.fit(*data, valid=data, steps=10, seed=0)
    assert all(a.mean() > b.mean() for a, b in zip(network(x)[0], before, strict=True))
    network.inspect(x[0]).save(path := tmp_path / "report.html")
    assert "gru" in path.read_text()


def test_a_decoder_that_starts_from_its_encoder_s_state_can_be_inspected(tmp_path):
    model, x = functional(encoder_decoder)
    report = import_model(saved(model, tmp_path)).inspect(tuple(each[0] for each in x))
    assert len(report.data["strands"]) == 3


def test_padding_same_lies_by_each_length(agree, runtime, tmp_path):
    model, (x,) = functional(same_padding)
    network, lengths = import_model(saved(model, tmp_path)), np.array([12, 2, 8])
    network.export(tmp_path / "model.onnx")
    ours = network(x, lengths=lengths)[0][0]
    agree(runtime(tmp_path / "model.onnx")(x=x, lengths=lengths)["outputs"], ours)
    for row, length in enumerate(lengths):
        (expected,) = model([x[row : row + 1, :length]])[0].detach()
        agree(ours[row, : len(expected)], expected)


def test_a_published_model_of_keras_2(shared_data, agree):
    """Keras 3 cannot open the file, so it is given the same layers and weights by hand."""
    path = shared_data / "models/guitarlstm/ts9_model.h5"
    stack = [layers.Conv1D(16, 12, 12, "same") for _ in range(2)]
    model = keras.Sequential([keras.Input((180, 1)), *stack, layers.LSTM(36), layers.Dense(1)])
    model.load_weights(path)
    x = np.random.default_rng(0).uniform(-1, 1, (8, 180, 1)).astype(np.float32)
    agree(import_model(path)(x)[0], model(x).detach())


def test_a_functional_model_as_keras_2_saved_it(agree, tmp_path):
    """Its calls are lists, a model's first is its construction, and hard_sigmoid is steeper."""

    def layer(kind, name, *sources, **config):
        calls = [[[*source, 0, {}] for source in sources]] * bool(sources)
        return {"class_name": kind, "name": name, "config": config, "inbound_nodes": calls}

    def model(*stack):
        ends = {"input_layers": [["x", 0, 0]], "output_layers": [[stack[-1]["name"], 0, 0]]}
        return {
            "layers": [layer("InputLayer", "x", batch_input_shape=[None, None, 1]), *stack]
        } | ends

    inner = model(layer("Activation", "gate", ("x", 0), activation="hard_sigmoid"))
    outer = model(
        layer("Model", "inner", ("x", 0), **inner),
        layer("LeakyReLU", "leaky", ("x", 0), alpha=0.25),
        layer("Subtract", "difference", ("inner", 1), ("leaky", 0)),
    )
    with h5py.File(path := tmp_path / "model.h5", "w") as file:
        file.attrs["keras_version"] = np.bytes_(b"2.2.4")
        file.attrs["model_config"] = json.dumps({"class_name": "Model", "config": outer})
    x = np.linspace(-4, 4, 9).reshape(1, 9, 1)
    agree(import_model(path)(x)[0], (0.2 * x + 0.5).clip(0, 1) - np.maximum(x, x / 4))


def test_activations(agree, tmp_path):
    stack = [layers.SimpleRNN(2, **ALL), *map(layers.Activation, ACTIVATIONS.split())]
    graph = import_model(saved(built(stack)[0], tmp_path)).graph
    x = np.linspace(-8, 8, 33, dtype=np.float32)
    for vertex, layer in zip(graph.vertices[2:], stack[1:], strict=True):
        result = vertex.operation.expression([Node("load")])
        agree(evaluate(ordered([result]), lambda _: x)[result], layer(x))


def test_a_trained_model_opens_without_keras(tmp_path):
    model, x = built([layers.GRU(2)])
    model.compile("adam", "mse", metrics=["mae"])
    model.fit(x, x[:, 0, :2], verbose=0)
    script = "import sys, greycells; greycells.import_model(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, saved(model, tmp_path)])
    assert not {b"keras", b"torch", b"onnx"} & set(modules.split())


@pytest.mark.parametrize(
    ("stack", "named"),
    [
        (lambda: [layers.GRU(2, "softmax")], "softmax"),
        (lambda: [layers.GRU(2, dtype="mixed_float16")], "mixed_float16"),
        (lambda: [layers.GRU(2, **ALL), layers.Softmax(1)], "axis"),
        (lambda: [layers.GRU(2, **ALL), layers.BatchNormalization(axis=1)], "axis"),
        (lambda: [layers.GRU(2), layers.ReLU(1, 0.5)], "max_value"),
        (lambda: [type("Dropout", (layers.Dropout,), {})(0.5), layers.GRU(2)], "custom"),
        (lambda: [type("Dense", (layers.Dense,), {})(2), layers.GRU(2)], "custom"),
        (
            lambda: [layers.UpSampling1D(), layers.ReLU(threshold=1), layers.Permute((2, 1))],
            "UpSampling1D layers; threshold=1.* in the ReLU layer.*; Permute layers",
        ),
    ],
)
def test_what_is_not_supported_is_refused_by_name(stack, named, tmp_path):
    with pytest.raises(InputError, match=named):
        import_model(saved(built(stack())[0], tmp_path))


@pytest.mark.parametrize(
    ("forward", "named"),
    [
        (lambda x: layers.GRU(3, dropout=0.5)(x, training=True), "training"),
        (lambda x: layers.GRU(3)(x, mask=keras.ops.any(x, axis=-1)), "called with mask"),
        (lambda x: layers.Multiply()([layers.Masking()(x), x]), "merge masked values"),
        (lambda x: layers.Flatten()(x), "fixed number of steps"),
        (lambda x: layers.Lambda(lambda a: -a)(x), "Lambda layers"),
        (lambda x: x[:, 0], r"only x\[:, -1\]"),
    ],
)
def test_a_call_that_is_not_supported_is_refused(forward, named, tmp_path):
    x = keras.Input((None, 3))
    with pytest.raises(InputError, match=named):
        import_model(saved(keras.Model(x, forward(x)), tmp_path))


def test_a_model_that_flattens_refuses_another_length(tmp_path):
    x = keras.Input((5, 3))
    network = import_model(
        saved(keras.Model(x, layers.Flatten()(layers.GRU(2, return_sequences=True)(x))), tmp_path)
    )
    with pytest.raises(InputError, match="flattens 5 steps, but sequence 0 has 6"):
        network(np.ones((1, 6, 3)))


def test_a_mask_that_is_passed_by_hand_is_refused(tmp_path):
    x = keras.Input((None,), dtype="int32")
    model = keras.Model(x, layers.GRU(2)(layers.Embedding(9, 3)(x), mask=x))
    with pytest.raises(InputError, match="called with mask"):
        import_model(saved(model, tmp_path))


def rewritten(folder, member, change):
    with zipfile.ZipFile(path := saved(built([layers.GRU(2)])[0], folder)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, change(data) if name == member else data)
    return path


def test_a_setting_from_a_later_keras_is_refused(tmp_path):
    def change(data):
        model = json.loads(data)
        model["config"]["layers"][1]["config"]["peepholes"] = True
        return json.dumps(model)

    with pytest.raises(InputError, match=r"peepholes=True in the GRU layer"):
        import_model(rewritten(tmp_path, "config.json", change))


def test_a_file_that_hangs_hdf5_is_refused(monkeypatch, tmp_path):
    """The list of free blocks in a group's heap is made to point to itself."""

    def change(data):
        free, start = struct.unpack_from("<2Q", data, data.index(b"HEAP") + 16)
        struct.pack_into("<Q", changed := bytearray(data), start + free, free)
        return changed

    monkeypatch.setattr("greycells.interop.hdf5.SECONDS", 0.5)
    with pytest.raises(InputError, match="damaged"):
        import_model(rewritten(tmp_path, "model.weights.h5", change))


def test_an_archive_that_unpacks_too_far_is_refused(tmp_path):
    with pytest.raises(InputError, match="bytes when unpacked"):
        import_model(rewritten(tmp_path, "config.json", lambda data: data + b" " * 2**25))


@pytest.mark.parametrize(
    ("add", "message"),
    [
        (lambda f: f.create_dataset("layers/extra", data=[1.0]), "place for the tensor.*extra"),
        (lambda f: f.create_dataset("huge", (2**20, 2**20), "f4"), "past the limit"),
        (lambda f: f.create_dataset("far", (1,), "f4", external="other.bin"), "not stored plainly"),
        (lambda f: f.update(far=h5py.ExternalLink("other.h5", "/")), "never followed"),
        (lambda f: f.update(near=h5py.SoftLink("/layers")), "never followed"),
        (lambda f: f["layers"].update(loop=f["layers"]), "groups within groups"),
    ],
)
def test_odd_tensors_are_refused(add, message, tmp_path):
    def change(data):
        with h5py.File(buffer := io.BytesIO(data), "r+") as file:
            add(file)
        return buffer.getvalue()

    with pytest.raises(InputError, match=message):
        import_model(rewritten(tmp_path, "model.weights.h5", change))
