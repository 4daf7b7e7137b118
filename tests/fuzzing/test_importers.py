"""A changed PyTorch, Keras or ONNX file is refused, or gives a chain that runs."""

import copy
import io
import json
import os
import zipfile

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from torch import nn

from greycells import InputError, Network, Recurrent, import_model, load, onnx_nodes
from greycells.exports.onnx.description import digest
from greycells.interop.from_onnx.interpreter import EVERY_OPERATOR
from greycells.interop.hdf5 import read_hdf5
from greycells.migration import open_model
from greycells.storage.model_file import write_model

pytestmark = pytest.mark.filterwarnings("ignore")

ODD_INTEGERS = [0, 1, -1, 2, 3, -2, 7, 100, 5_000, 2**20, 2**31 - 1, 2**40, 2**63 - 1, -(2**63)]


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lin = nn.Embedding(5, 2), nn.Linear(6, 2)
        self.rec = nn.LSTM(2, 3, 2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.lin(self.rec(self.embedding(x))[0][:, -1].relu()).softmax(1)


class Frame(nn.Module):
    """One frame, with a state, a branch and a loop."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(2, 4, 3, 2, 1, groups=2), nn.LayerNorm(4)
        self.rec, self.back = nn.GRU(4, 2, batch_first=True), nn.ConvTranspose1d(2, 2, 2, 2)

    def forward(self, x, h):
        y = self.conv(nn.functional.pad(x, (1, 1), "reflect")).transpose(1, 2)
        y, h = self.rec(self.norm(y), h)
        for step in range(y.shape[1]):
            h = h + y[:, step] if x.shape[0] == 1 else h
        y = nn.functional.max_pool1d(self.back(y.transpose(1, 2)), 2)
        return y.softmax(1).mean(2), h


class Convolved(Frame):
    """The same layers over time."""

    def forward(self, x):
        return self.rec(self.norm(self.conv(x).transpose(1, 2)))[0].mean(1)


def changed_bytes(rng, original):
    data = bytearray(original)
    for _ in range(rng.choice([1, 1, 2, 4, 16])):
        place, kind = rng.randrange(len(data) or 1), rng.random()
        if kind < 0.7:
            data[place : place + 1] = [rng.choice([0, 1, 127, 128, 255, rng.randrange(256)])]
        elif kind < 0.9:
            data[place : place + 8] = rng.choice(ODD_INTEGERS).to_bytes(8, "little", signed=True)
        else:
            data[place : place + rng.choice([0, 5, 10**6])] = data[rng.randrange(place + 1) :][:20]
    return bytes(data)


def with_member(archive, ending, change):
    """Packed again, so that the archive's own checksum does not stop the change."""
    with (
        zipfile.ZipFile(io.BytesIO(archive)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(ending) else old.read(name))
    return out.getvalue()


def check_runs(network):
    types = [network.graph.types[value] for value in network.graph.inputs]
    shapes = [(2, 8) if found.axis.is_time else (2,) for found in types]
    x = tuple(
        np.zeros(shape, int) if found.kind == "tokens" else np.ones((*shape, found.width))
        for shape, found in zip(shapes, types, strict=True)
    )
    lengths = [8, 0] if len(x) == 1 and types[0].axis.is_time else None
    with np.errstate(all="ignore"):
        outputs, _ = network.with_precision("float64")(x if x[1:] else x[0], lengths=lengths)
    widths = (
        tuple(y.shape[-1] for y in outputs) if isinstance(outputs, tuple) else outputs.shape[-1]
    )
    assert widths == network.output_size


@pytest.fixture
def attempt(tmp_path):
    def imported(suffix, data, **options):
        (path := tmp_path / f"model{suffix}").write_bytes(data)
        try:
            if options.get("node"):
                options["node"] = next((node["name"] for node in onnx_nodes(path)), "none")
            chain = import_model(path, precision="float64", **options)
        except InputError as error:
            if isinstance(error.__cause__, MemoryError):  # a limit should have come first
                raise error.__cause__ from None
            raise
        check_runs(chain)

    return imported


def test_state_dicts(fuzz, attempt, changed_json):
    torch.manual_seed(0)
    state = Net().state_dict()
    torch.save(state, zipped := io.BytesIO())
    torch.save(state, legacy := io.BytesIO(), _use_new_zipfile_serialization=False)
    files = [(".pt", zipped.getvalue()), (".pt", legacy.getvalue())]
    files += [(".safetensors", safetensors.torch.save(state))]
    pedal = nn.ModuleDict({"rec": nn.GRU(1, 2), "lin": nn.Linear(2, 1)}).state_dict()
    document = {
        "model_data": {"unit_type": "GRU", "hidden_size": 2, "skip": 1},
        "state_dict": {key: tensor.tolist() for key, tensor in pedal.items()},
    }

    def one(rng):
        if (kind := rng.random()) < 0.3:
            attempt(".json", json.dumps(changed_json(rng, document)).encode())
        elif kind < 0.5:
            attempt(".pt", with_member(files[0][1], ".pkl", lambda data: changed_bytes(rng, data)))
        else:
            suffix, data = rng.choice(files)
            attempt(suffix, changed_bytes(rng, data))

    fuzz(one, 150)


def test_keras_files(fuzz, attempt, changed_json, monkeypatch, tmp_path):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    x = keras.Input((None,), dtype="int32")
    y = layers.Bidirectional(layers.GRU(2, return_sequences=True))(layers.Embedding(5, 2)(x))
    y = layers.Dense(2, "softmax")(layers.LSTM(2)(layers.BatchNormalization()(y)))
    signal = keras.Input((8, 2))
    z = layers.MaxPooling1D(2, padding="same")(layers.Conv1D(2, 3, 2, "same")(signal))
    z = keras.Sequential([layers.Flatten(), layers.Dense(2), layers.RepeatVector(2)])(z)
    _, state = layers.GRU(2, return_state=True)(layers.Masking()(signal))
    z = layers.Add()([layers.GRU(2)(layers.LayerNormalization()(z), initial_state=state), y])
    for name in ("seed.keras", "seed.h5"):
        keras.Model([x, signal], [y, z]).save(tmp_path / name)
    archive = (tmp_path / "seed.keras").read_bytes()
    import_model(tmp_path / "seed.h5").save(path := tmp_path / "saved")
    file = open_model(path)
    with zipfile.ZipFile(tmp_path / "seed.keras") as members:
        weights = read_hdf5(members.read("model.weights.h5"), len(archive))

    def changed_config(rng, data):
        return json.dumps(changed_json(rng, json.loads(data)))

    def one(rng):
        ending, change = rng.choice([("config.json", changed_config), (".h5", changed_bytes)])
        data = with_member(archive, ending, lambda member: change(rng, member))
        attempt(".keras", changed_bytes(rng, data) if rng.random() < 0.1 else data)

    def one_legacy(rng):
        attempt(".h5", changed_bytes(rng, (tmp_path / "seed.h5").read_bytes()))

    def one_config(rng):
        attempt(".keras", with_member(archive, "config.json", lambda d: changed_config(rng, d)))

    def one_saved(rng):
        write_model(path, file.kind, changed_json(rng, file.description), file.tensors)
        check_runs(load(path))

    fuzz(lambda rng: rng.choice([one, one_legacy])(rng), 10)
    # Reading HDF5 takes a process each time, so its result is used again.
    monkeypatch.setattr("greycells.interop.from_keras.file.read_hdf5", lambda *_: weights)
    fuzz(lambda rng: rng.choice([one_config, one_saved])(rng), 100)


def test_plug_in_files(fuzz, attempt, changed_json, tmp_path):
    def effect(p, x):
        y = p.recurrent("rec", p.conv("front", x, size=2, dilation=2), "lstm", size=2)
        return p.linear("out", y, size=1) + x

    Network(effect, input_size=1, seed=0).export(tmp_path / "seed.json")
    array = {"input_size": 1, "condition_size": 1, "channels": 1, "kernel_size": 2, "head_size": 1}
    array |= {"dilations": [1, 2], "activation": "Tanh", "gated": True, "head_bias": True}
    configs = [
        ("LSTM", {"input_size": 1, "hidden_size": 1, "num_layers": 1}, 16),
        ("WaveNet", {"layers": [array], "head": None, "head_scale": 0.5}, 24),
    ]
    files = [(".json", json.loads((tmp_path / "seed.json").read_text()))] + [
        (".nam", {"version": "0.5.4", "architecture": kind, "config": c, "weights": [0.5] * count})
        for kind, c, count in configs
    ]

    def one(rng):
        suffix, document = rng.choice(files)
        attempt(suffix, json.dumps(changed_json(rng, document)).encode())

    for suffix, document in files:
        attempt(suffix, json.dumps(document).encode())
    fuzz(one, 150)


def rewired(rng, original):
    """Changes that leave a well-formed file, and so reach what lies behind the parser."""
    graph = (model := onnx.load_model_from_string(original)).graph
    names = ["", "x", *(tensor.name for tensor in graph.initializer)]
    names += [name for node in graph.node for name in node.output]
    for _ in range(rng.choice([1, 1, 2, 3])):
        inner = [n for outer in graph.node for a in outer.attribute for n in a.g.node]
        node, kind = rng.choice([*graph.node, *inner]), rng.random()
        tensors = [
            *graph.initializer,
            *(a.t for n in graph.node for a in n.attribute if a.t.raw_data),
        ]
        if kind < 0.3:
            wires = rng.choice([node.input, node.input, node.output])
            place = rng.randint(0, len(wires))
            wires[place : place + 1] = rng.choices(names, k=rng.choice([0, 1, 1, 1, 2]))
        elif kind < 0.45:
            node.op_type = rng.choice(EVERY_OPERATOR)
        elif kind < 0.55 and node.attribute:
            attribute = rng.choice(node.attribute)
            attribute.i = rng.choice(ODD_INTEGERS)
            among = list(attribute.ints) if rng.random() < 0.5 else ODD_INTEGERS * 2
            attribute.ints[:] = rng.sample(among, len(attribute.ints))
        elif kind < 0.75:
            tensor = rng.choice([t for t in tensors if t.data_type == t.INT64] or tensors)
            values = rng.choices(ODD_INTEGERS, k=len(tensor.raw_data) // 8)
            tensor.raw_data = np.array(values, np.int64).tobytes()
        elif kind < 0.85:
            tensor = rng.choice(tensors)
            tensor.dims[:] = rng.choice(
                [tensor.dims[::-1], [1, *tensor.dims], rng.choices(ODD_INTEGERS)]
            )
            tensor.data_type = rng.choice([tensor.data_type, rng.randrange(25)])
        elif kind < 0.95:
            rng.choice(graph.input[0].type.tensor_type.shape.dim).dim_value = rng.choice(
                ODD_INTEGERS
            )
        else:
            graph.output[0].name = rng.choice(names)
    return model.SerializeToString()


def test_onnx_files(fuzz, attempt, changed_json, tmp_path):
    torch.manual_seed(0)
    files, path = [], tmp_path / "seed.onnx"
    for folding in False, True:
        axes = {"input_names": ["x"], "dynamic_axes": {"x": [0, 1]}}
        x = torch.zeros(1, 4).long()
        torch.onnx.export(Net(), x, path, dynamo=False, do_constant_folding=folding, **axes)
        files.append(path.read_bytes())
    for own in import_model(path), Recurrent("lstm_norm", 2, 2, seed=0):
        own.export(path)
        files.append(path.read_bytes())

    def redescribed(rng, _):
        model = onnx.load_model_from_string(rng.choice(files[2:]))
        entry = model.metadata_props[-1]
        graph = changed_json(rng, json.loads(entry.value)["graph"])
        entry.value = json.dumps({"graph": graph, "digest": digest(graph, model.graph)})
        return model.SerializeToString()

    def one(rng):
        change = rng.choices([rewired, changed_bytes, redescribed], [6, 3, 1])[0]
        attempt(".onnx", change(rng, rng.choice(files)), node=rng.choice([None, None, "first"]))

    fuzz(one, 200)


def frame_file(path):
    example = torch.zeros(1, 2, 6), torch.zeros(1, 1, 2)
    torch.onnx.export(torch.jit.script(Frame().eval()), example, path, dynamo=False)
    return path


def test_onnx_frames_and_windows(fuzz, attempt, tmp_path):
    torch.manual_seed(0)
    files = [frame_file(path := tmp_path / "seed.onnx").read_bytes()]
    axes = {"input_names": ["x"], "dynamic_axes": {"x": [0, 2]}}
    torch.onnx.export(Convolved(), torch.zeros(1, 2, 6), path, dynamo=False, **axes)
    files.append(path.read_bytes())

    def one(rng):
        change = rng.choices([rewired, changed_bytes], [3, 1])[0]
        attempt(".onnx", change(rng, rng.choice(files)))

    fuzz(one, 150)


def test_saved_frames(fuzz, changed_json, tmp_path):
    """Compiled code checks no bounds, so whatever opens must also stream."""
    import_model(frame_file(tmp_path / "seed.onnx")).save(path := tmp_path / "frame")
    file = open_model(path)

    def one(rng):
        description = copy.deepcopy(file.description)
        frame = description["graph"]["vertices"][1]["operation"]
        if rng.random() < 0.5:
            instruction = rng.choice(frame["instructions"])
            instruction["operands"].flat[rng.randrange(instruction["operands"].size)] = rng.choice(
                [*ODD_INTEGERS[:11], *range(0, 300, 20)]
            )
        else:
            place = rng.choice(["vectors", "carried", "input_size", "name"])
            frame[place] = changed_json(rng, {place: frame[place]}).get(place)
        write_model(path, file.kind, description, file.tensors)
        check_runs(network := load(path))
        network.stream().process(np.ones((3, network.input_size), np.float32))

    fuzz(one, 24)


def test_saved_chains(fuzz, changed_json, tmp_path):
    torch.onnx.export(Net(), torch.zeros(1, 4).long(), tmp_path / "seed.onnx", dynamo=False)
    import_model(tmp_path / "seed.onnx").save(path := tmp_path / "chain")
    file = open_model(path)

    def one(rng):
        write_model(path, file.kind, changed_json(rng, file.description), file.tensors)
        check_runs(load(path))

    fuzz(one, 150)
