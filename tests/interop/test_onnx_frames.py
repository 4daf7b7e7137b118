"""Graphs for one frame: real models, and others of their families, against ONNX Runtime."""

import copy
import ctypes
import shutil
import subprocess

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn
from torch.nn import functional

from greycells import InputError, import_model, load
from greycells.migration import open_model
from greycells.storage.model_file import write_model

pytestmark = pytest.mark.filterwarnings("ignore")

SILERO = "silero/silero_vad.onnx"
REAL = {
    "silero": (SILERO, {"fix": {"sr": 16000}, "shape": {"input": (1, 576)}}),
    "silero at 8 kHz": (SILERO, {"fix": {"sr": 8000}, "shape": {"input": (1, 288)}}),
    "dtln": ("dtln/model_2.onnx", {}),
    "gtcrn": ("gtcrn/gtcrn.onnx", {}),
    "precise": ("precise/jarvis.onnx", {}),
}


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def frame_by_frame(runtime, path, frames, fix=None, shape=None, state=None):
    """The first input is the sample, and the last outputs are the other inputs' next values."""
    shapes = {
        given.name: [d.dim_value or 1 for d in given.type.tensor_type.shape.dim]
        for given in onnx.load(path).graph.input
        if given.name not in (fix or {})
    } | (shape or {})
    (first, *names), run, outputs = shapes, runtime(path), []
    feed = {name: np.zeros(shapes[name], np.float32) for name in names}
    feed |= {name: np.array(value) for name, value in (fix or {}).items()}
    for frame in frames:
        found = list(run(**feed, **{first: frame.reshape(shapes[first])}).values())
        feed |= zip(names[::-1], found[::-1], strict=False)
        outputs.append(np.concatenate(found[: len(found) - len(names)], axis=None))
    return np.array(outputs)


def joined(outputs):
    return np.concatenate(outputs, -1) if isinstance(outputs, tuple) else outputs


@pytest.mark.parametrize("name", REAL)
def test_a_real_model_over_a_long_stream(name, shared_data, runtime, tmp_path):
    path, options = shared_data / "models" / REAL[name][0], REAL[name][1]
    import_model(path, **options).save(tmp_path / "model")
    network = load(tmp_path / "model")
    loudness = np.sin(np.arange(400, dtype=np.float32) / 20)[:, None] ** 2
    x = noise(400, network.input_size) * loudness * (1 if name == "precise" else 0.3)
    expected = frame_by_frame(runtime, path, x, **options)
    np.testing.assert_allclose(network.stream().process(x), expected, atol=1e-4)
    np.testing.assert_allclose(network(x[None])[0][0], expected, atol=1e-4)


def test_all_that_is_missing_is_listed_at_once(shared_data):
    with pytest.raises(InputError, match=r"'input' is \(\?, \?\).*shape=.*'sr' with fix="):
        import_model(shared_data / "models" / SILERO)


class Enhancer(nn.Module):
    """As GTCRN: cached convolutions, scans over frequency, and a step of time for each band."""

    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(
            nn.Conv2d(2, 6, (2, 3), (1, 2), (0, 1), groups=2), nn.BatchNorm2d(6), nn.PReLU(6)
        )
        self.front[1].running_mean.normal_()
        self.depthwise = nn.Conv2d(6, 6, (1, 3), padding=(0, 2), dilation=(1, 2), groups=6)
        self.across = nn.LSTM(6, 3, bidirectional=True, batch_first=True)
        self.along, self.norm = nn.GRU(6, 6, batch_first=True), nn.LayerNorm([5, 6])
        self.back = nn.ConvTranspose2d(6, 2, (1, 3), (1, 2), (0, 1), groups=2)

    def forward(self, x, cache, h):
        y = self.depthwise(self.front(torch.cat([cache, x], 2)))[:, :, 0].transpose(1, 2)
        y = y + self.norm(self.across(y)[0])
        y, h = self.along(y.reshape(5, 1, 6), h)
        mask = self.back(y.reshape(1, 5, 6).transpose(1, 2)[:, :, None]).tanh()
        return x * mask, functional.max_pool1d(y.reshape(1, 5, 6), 3, 2, 1).softmax(1), x * 1, h


class Denoiser(nn.Module):
    """As RNNoise: cells of several sizes that read each other, and two results."""

    def __init__(self):
        super().__init__()
        self.dense, self.gains, self.speech = nn.Linear(7, 4), nn.Linear(5, 3), nn.Linear(4, 1)
        self.first, self.second = nn.GRUCell(4, 4), nn.RNNCell(15, 5, nonlinearity="relu")

    def forward(self, x, first, second):
        first = self.first(y := self.dense(x).tanh(), first)
        second = self.second(torch.cat([y, first, x], 1), second)
        return self.gains(second).sigmoid(), self.speech(first).sigmoid(), first, second


class Detector(nn.Module):
    """As older Silero: a spectrum by convolution, several steps in a call, and h and c apart."""

    def __init__(self):
        super().__init__()
        self.basis, self.mix = nn.Conv1d(1, 10, 8, 4, bias=False), nn.Conv1d(5, 4, 3, 2, 1)
        self.rnn, self.query = nn.LSTM(4, 4, 2, batch_first=True), nn.Linear(4, 4)

    def forward(self, x, h, c):
        y = self.basis(functional.pad(x[:, None], (3, 3), "reflect"))
        y = (1 + 9 * (y[:, :5] ** 2 + y[:, 5:] ** 2).sqrt()).log()
        y = functional.avg_pool1d(y - y.mean((1, 2), keepdim=True), 3, 1, 1, True, False)
        y, (h, c) = self.rnn(functional.gelu(self.mix(y)).transpose(1, 2), (h, c))
        y = (self.query(y) @ y.transpose(1, 2)).softmax(-1) @ y
        return y.amax(2).sigmoid().mean(1, keepdim=True), h, c


FAMILIES = {
    "enhancer": (Enhancer, [(1, 2, 1, 9), (1, 2, 1, 9), (1, 5, 6)], {"a": "next_a", "b": "next_b"}),
    "denoiser": (Denoiser, [(1, 7), (1, 4), (1, 5)], None),
    "detector": (Detector, [(1, 26), (2, 1, 4), (2, 1, 4)], {"a": "next_a", "b": "next_b"}),
}


def exported(name, path, dynamo=False):
    torch.manual_seed(0)
    kind, shapes, state = FAMILIES[name]
    module, inputs = kind().eval(), tuple(map(torch.zeros, shapes))
    outputs = [*"yz"[: len(module(*inputs)) - 2], "next_a", "next_b"]
    names = {"input_names": ["x", "a", "b"], "output_names": outputs}
    torch.onnx.export(module, inputs, path, dynamo=dynamo, verbose=False, **names)
    return import_model(path, state=state)


@pytest.fixture(scope="module", params=FAMILIES)
def model(request, runtime, tmp_path_factory):
    """A network, a stream of frames, and what ONNX Runtime makes of it."""
    network = exported(request.param, path := tmp_path_factory.mktemp("frames") / "model.onnx")
    x = noise(60, network.input_size)
    return network, x, frame_by_frame(runtime, path, x)


def test_a_call_and_a_stream_agree_with_the_runtime(model, agree):
    network, x, expected = model
    both = np.stack([x, x[::-1]])
    for each in network, network.with_precision("float64"):
        first, state = each(both[:, :25], lengths=[25, 3])
        agree(joined(first)[0], expected[:25])
        agree(joined(each(both[:, 25:], state)[0])[0], expected[25:])
    stream = network.stream()
    agree([joined(stream.step(frame)) for frame in x[:25]], expected[:25])
    for ours, theirs in zip(stream.state, state, strict=True):
        agree(ours[:, 0], theirs[:, 0])
    agree(joined(network.stream(batch=2, threads=2).process(both))[0], expected)
    resets = np.arange(8)[None] == 4
    agree(joined(network(np.vstack([x[:4], x[:4]])[None], resets=resets)[0])[0, 4:], expected[:4])


@pytest.mark.parametrize("target", ["avx2", "sse2"])
def test_narrower_vectors_and_smaller_weights(target, model, monkeypatch):
    network, x, expected = model
    monkeypatch.setenv("GREYCELLS_TARGET", target)
    weights = {"avx2": "int8", "sse2": "bfloat16"}[target]
    try:
        stream = network.stream(weights=weights)
    except InputError:
        pytest.skip(f"needs a CPU with {target}")
    np.testing.assert_allclose(joined(stream.process(x)), expected, atol=0.05)


def test_gradients_match_finite_differences(model):
    network, rng = model[0].with_precision("float64"), np.random.default_rng(1)
    x, lengths = rng.standard_normal((2, 4, network.input_size)), [4, 2]
    state = [rng.standard_normal(part.shape) for part in network(x)[1]]
    outputs, final, backward = network.vjp(x, state, lengths)
    several = isinstance(outputs, tuple)
    results = [*(outputs if several else [outputs]), *final]
    seeds = [rng.standard_normal(array.shape) for array in results]
    d_x, d_state, gradients = backward(seeds[:-2] if several else seeds[0], seeds[-2:])
    values = {"x": x, **dict(enumerate(state)), **network.state_dict()}

    def loss(x, first, second, weights):
        network.load_state_dict(weights)
        outputs, final = network(x, [first, second], lengths)
        found = [*(outputs if several else [outputs]), *final]
        return sum(np.vdot(seed, array) for seed, array in zip(seeds, found, strict=True))

    for name, gradient in {"x": d_x, **dict(enumerate(d_state)), **gradients}.items():
        nudge, losses = 1e-6 * rng.standard_normal(gradient.shape), []
        for moved in (values | {name: values[name] + sign * nudge} for sign in (1, -1)):
            losses.append(loss(moved.pop("x"), moved.pop(0), moved.pop(1), moved))
        assert losses[0] - losses[1] == pytest.approx(2 * np.vdot(gradient, nudge), 1e-4, 1e-12)


def test_it_is_exported_to_onnx_and_read_back(model, runtime, agree, tmp_path):
    network, x, expected = model
    network.export(path := tmp_path / "again.onnx")
    onnx.checker.check_model(path, full_check=True)
    found = runtime(path)(x=np.stack([x, x]), lengths=np.array([60, 5]))
    outputs = tuple(array for name, array in found.items() if name.startswith("outputs"))
    agree(joined(outputs)[0], expected)
    finals = [array for name, array in found.items() if "final" in name]
    agree(joined(tuple(finals)), joined(network(np.stack([x, x]), lengths=[60, 5])[1]))
    agree(joined(import_model(path)(x[None])[0])[0], expected)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("weights", "flag"), [("float32", "-march=native"), ("int8", "-DNET_PLAIN")]
)
def test_it_is_exported_to_c(weights, flag, model, tmp_path):
    network, x, _ = model
    network.export(tmp_path / "net.h", weights=weights)
    (tmp_path / "run.c").write_text(
        '#include "net.h"\nvoid run(const float *x, float *y) { net_state s; net_reset(&s);\n'
        "net_step(&s, x, y); net_process(&s, x + NET_INPUTS, y + NET_OUTPUTS, 59); }\n"
    )
    flags = "-std=c99", "-Wall", "-Wextra", "-Werror", "-O1", "-shared", "-fPIC", flag
    subprocess.run(["cc", *flags, "run.c", "-o", "run.so"], cwd=tmp_path, check=True)
    expected = joined(network.stream(weights=weights).process(x))
    found = np.zeros(expected.shape, np.float32)
    ctypes.CDLL(tmp_path / "run.so").run(x.ctypes, found.ctypes)
    np.testing.assert_allclose(found, expected, atol=2e-5)


class Unrolled(nn.Module):
    """A scripted loop that gathers its results in a list, after a token's embedding."""

    def __init__(self):
        super().__init__()
        self.embedding, self.linear = nn.Embedding(5, 6), nn.Linear(2, 2)

    def forward(self, token, h):
        results = []
        for x in self.embedding(token).view(3, 2).unbind(0):
            h = torch.tanh(self.linear(h) + x)
            results.append(h)
        return torch.stack(results), h


def test_a_token_and_lists_of_tensors(agree, tmp_path):
    net, h, path = Unrolled(), torch.zeros(1, 2), tmp_path / "model.onnx"
    torch.onnx.export(torch.jit.script(net), (torch.tensor([0]), h), path, dynamo=False)
    stream = import_model(path).stream()
    for token in 3, 0, 4, 3:
        y, h = net(torch.tensor([token]), h)
        agree(stream.step(token), y.detach().ravel())


def test_the_newer_exporter(runtime, agree, tmp_path):
    network = exported("enhancer", path := tmp_path / "model.onnx", dynamo=True)
    x = noise(20, network.input_size)
    agree(joined(network(x[None])[0])[0], frame_by_frame(runtime, path, x))


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    return exported("detector", path := tmp_path_factory.mktemp("frames") / "model.onnx"), path


def test_it_is_fine_tuned_and_inspected(detector, tmp_path):
    network, x = copy.deepcopy(detector[0]), noise(16, 3, 26)
    y, before = np.full((16, 3, 1), 0.9), network(x)[0]
    network.fit(x, y, loss="mse", steps=30, learning_rate=0.02)
    assert np.mean((network(x)[0] - y) ** 2) < 0.5 * np.mean((before - y) ** 2)
    np.testing.assert_array_equal(network.trace(x)[2]["a"][:, -1], network.trace(x)[1][0][0])
    network.inspect(x[0]).save(tmp_path / "report.html")
    assert "frame(" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"several ways: the inputs \['a', 'b'\] and the outputs \['next_a', 'next_b'\]"),
        ({"state": {"h": "next_a"}}, "no input 'h' for state=. Its inputs are 'x', 'a', 'b'"),
        ({"state": {"a": "next"}}, "no output 'next'"),
        ({"state": {"a": "y"}}, "'y', of the shape .* cannot be the next value"),
        ({"state": ["a"]}, "must be a dict"),
        ({"shape": {"x": (1, 30)}}, r"is \(1, 26\), which shape= cannot change"),
        ({"fix": {"a": [1, 2]}}, r"'a' is \(2, 1, 4\), but is fixed at \(2,\)"),
        ({"fix": {"a": "one"}}, "cannot be fixed at 'one'"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message, detector):
    with pytest.raises(InputError, match=message):
        import_model(detector[1], **options)


@pytest.mark.parametrize("address", [-1, 2**31 - 1, 5_000])
def test_a_saved_index_map_is_checked(address, detector, tmp_path):
    detector[0].save(path := tmp_path / "model")
    file = open_model(path)
    first = file.description["graph"]["vertices"][1]["operation"]["instructions"][0]
    first["operands"] = np.full_like(first["operands"], address)
    write_model(path, file.kind, file.description, file.tensors)
    with pytest.raises(InputError, match="reads what has not been computed"):
        load(path)


def graph_file(path, nodes, **constants):
    x, y = (helper.make_tensor_value_info(name, 1, [1, 2]) for name in "xy")
    tensors = [numpy_helper.from_array(np.array(a), name) for name, a in constants.items()]
    graph = helper.make_graph(nodes, "graph", [x], [y], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def test_unknown_operators_are_all_named(tmp_path):
    nodes = [helper.make_node("TopK", ["x"], ["a"]), helper.make_node("Det", ["a"], ["b"])]
    nodes += [helper.make_node("Relu", ["b"], ["y"], domain="com.example")]
    with pytest.raises(InputError, match=r"cannot be imported: Det, TopK, com\.example\.Relu"):
        import_model(graph_file(tmp_path / "model.onnx", nodes))


@pytest.mark.parametrize(
    ("operator", "shapes"),
    [
        ("PRelu", [(2**20, 1), (2**20,)]),
        ("Conv", [(1, 1, 2**20), (2**20, 1, 1)]),
        ("Gemm", [(2**20, 1), (1, 1), (2**20,)]),
        ("MatMul", [(2048, 2048), (2048, 2048)]),
        ("LayerNormalization", [(2**20, 1), (2**20,)]),
    ],
)
def test_folding_constants_is_bounded(operator, shapes, tmp_path):
    names = "abc"[: len(shapes)]
    nodes = [helper.make_node("ConstantOfShape", [f"{name}_shape"], [name]) for name in names]
    nodes.append(helper.make_node(operator, names, ["y"]))
    sizes = {f"{name}_shape": shape for name, shape in zip(names, shapes, strict=True)}
    with pytest.raises(InputError, match=r"past the limit|does not fit"):
        import_model(graph_file(tmp_path / "model.onnx", nodes, **sizes))


@pytest.mark.parametrize(
    ("step", "message"),
    [(("Identity", ["v"]), "more than 50,000 nodes"), (("Concat", ["v", "v"]), "past the limit")],
)
def test_an_endless_loop_is_refused(step, message, tmp_path):
    ports = [onnx.ValueInfoProto(name=name) for name in ("i", "on", "v", "w")]
    node = helper.make_node(*step, ["w"], **({"axis": 1} if step[0] == "Concat" else {}))
    body = helper.make_graph([node], "body", ports[:3], ports[1::2])
    loop = helper.make_node("Loop", ["", "always", "x"], ["y"], body=body)
    with pytest.raises(InputError, match=message):
        import_model(graph_file(tmp_path / "model.onnx", [loop], always=True))
