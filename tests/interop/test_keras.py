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
from keras import layers

from greycells import InputError, import_model
from greycells.graph.evaluation import evaluate
from greycells.graph.node import Node, ordered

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
}
TOKENS = [[2, 8, 1, 0, 0, 0], [0, 3, 0, 0, 5, 4], [0, 0, 0, 0, 0, 0]]
ACTIVATIONS = (
    "sigmoid relu softplus silu mish hard_silu exponential hard_tanh relu6 selu leaky_relu"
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
        (lambda: [layers.Masking(), layers.GRU(2)], "Masking"),
        (lambda: [layers.Conv1D(2, 2), layers.GRU(2)], "Conv1D"),
        (lambda: [layers.GRU(2, "gelu")], "gelu"),
        (lambda: [layers.GRU(2, "softmax")], "softmax"),
        (lambda: [layers.GRU(2, dtype="mixed_float16")], "mixed_float16"),
        (lambda: [layers.GRU(2, **ALL), layers.Softmax(1)], "axis"),
        (lambda: [layers.GRU(2, **ALL), layers.BatchNormalization(axis=1)], "axis"),
        (lambda: [layers.GRU(2), layers.ReLU(threshold=1)], "threshold"),
        (lambda: [layers.GRU(2), layers.ReLU(1, 0.5)], "max_value"),
        (lambda: [layers.Bidirectional(layers.GRU(2), "mul")], "merge_mode"),
        (lambda: [layers.Embedding(9, 3, mask_zero=True), layers.GRU(2, **ALL)], "mask_zero"),
        (
            lambda: [layers.Embedding(9, 3, mask_zero=True), layers.GRU(2, **ALL), layers.GRU(2)],
            "mask_zero",
        ),
        (lambda: masked(layers.GRU(2, zero_output_for_mask=True)), "zero_output_for_mask"),
        (lambda: masked(layers.TimeDistributed(layers.Dropout(0.1)), layers.GRU(2)), "drops the"),
        (lambda: [type("Dropout", (layers.Dropout,), {})(0.5), layers.GRU(2)], "custom"),
        (lambda: [layers.Dense(2)], "no recurrent layer"),
        (lambda: [type("Dense", (layers.Dense,), {})(2), layers.GRU(2)], "custom"),
        (
            lambda: [
                layers.Bidirectional(
                    layers.GRU(2), backward_layer=layers.LSTM(2, go_backwards=True)
                )
            ],
            "backward_layer",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(stack, named, tmp_path):
    with pytest.raises(InputError, match=named):
        import_model(saved(built(stack())[0], tmp_path))


@pytest.mark.parametrize(
    ("forward", "named"),
    [
        (lambda x: layers.GRU(3, **ALL)(x) + x, "branch"),
        (lambda x: (shared := layers.GRU(3, **ALL))(shared(x)), "branch"),
        (lambda x: layers.GRU(3, return_state=True)(x), "outputs"),
        (lambda x: layers.GRU(3, dropout=0.5)(x, training=True), "training"),
        (lambda x: layers.GRU(3)(x, mask=keras.ops.any(x, axis=-1)), "called with mask"),
    ],
)
def test_a_functional_model_that_is_no_chain_is_refused(forward, named, tmp_path):
    x = keras.Input((None, 3))
    with pytest.raises(InputError, match=named):
        import_model(saved(keras.Model(x, forward(x)), tmp_path))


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

    with pytest.raises(InputError, match=r"GRU layer.*peepholes=True"):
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
