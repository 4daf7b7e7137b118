"""The areas of layers and networks: running, exporting, importing and inspecting them."""

import os
from functools import partial
from itertools import islice

import numpy as np
import peers
import torch
from cases import command, measure
from tasks import MODEL, any_model

import greycells as gc

MODERN_CELLS = ("mamba", "mamba2", "gated_deltanet", "mlstm", "rwkv7", "lru", "lmu")


@gc.network
def spotter(p, x):
    x = gc.relu(p.conv("front", x, size=64, kernel=5, stride=2))
    x = x + p.recurrent("block", gc.layer_norm(x), cell="gru", size=64)
    return p.linear("classes", gc.pool(x, "mean"), size=10)


class Spotter(torch.nn.Module):
    def __init__(self, size=64):
        super().__init__()
        self.front = torch.nn.Conv1d(13, size, 5, stride=2)
        self.block = torch.nn.GRU(size, size, batch_first=True)
        self.classes = torch.nn.Linear(size, 10)

    def forward(self, x):
        x = self.front(x.transpose(1, 2)).relu().transpose(1, 2)
        x = x + self.block(torch.nn.functional.layer_norm(x, [self.block.hidden_size]))[0]
        return self.classes(x.mean(1))


class Frame(torch.nn.Module):
    """One step, with its state passed in and out."""

    def __init__(self, size):
        super().__init__()
        self.cell, self.output = torch.nn.GRUCell(64, size), torch.nn.Linear(size, 1)

    def forward(self, x, state):
        state = self.cell(x, state)
        return self.output(state).sigmoid(), state


def noise(batch, *shape):
    return np.random.default_rng(0).standard_normal((max(1, int(batch)), *shape), np.float32)


def units_for(scale):
    """A hidden size at which the weights grow with the scale."""
    return round(128 * scale**0.5)


def both_ways(model, x):
    outputs, _, backward = model.vjp(x)
    backward(outputs)


def learn(module, x):
    module(x)[0].sum().backward()


def layer(scale):
    module, twin = (kind.GRU(48, 160, 2, batch_first=True) for kind in (torch.nn, gc.nn))
    x = noise(12 * scale, 90, 48)
    ours, tensor = gc.from_torch(module), torch.from_numpy(x)
    stream, flat = ours.stream(), x.reshape(-1, 48)

    def steps(step, samples):
        return lambda: [step(sample) for sample in islice(samples, len(flat) // 10)]

    infer = torch.inference_mode()(module)
    measure("a call", lambda: ours(x), lambda: infer(tensor))
    measure("trace", lambda: ours.trace(x))
    measure("vjp", lambda: both_ways(ours, x), lambda: learn(module, tensor))
    measure("nn.GRU", lambda: learn(twin, tensor), lambda: learn(module, tensor))
    measure("step", steps(stream.step, flat), steps(infer, tensor.reshape(-1, 1, 48)))
    measure("process", lambda: stream.process(flat), lambda: infer(tensor.reshape(-1, 48)))
    cells = [kind.GRUCell(48, 160) for kind in (gc.nn, torch.nn)]
    measure("nn.GRUCell", *(steps(cell, tensor.reshape(-1, 1, 48)) for cell in cells))
    if scale == 1:
        measure("stream", ours.stream)
        measure("fork", stream.fork)
        measure("to_torch", lambda: gc.to_torch(ours))
        measure("nn.stock_copy", lambda: gc.nn.stock_copy(twin))


def network(scale):
    x = noise(max(10, 60 * scale), 100, 13)
    ours, module, tensor = gc.Network(spotter, 13, seed=0), Spotter(), torch.from_numpy(x)
    measure("a call", lambda: ours(x), lambda: torch.inference_mode()(module)(tensor))
    measure("trace", lambda: ours.trace(x))
    measure("vjp", lambda: both_ways(ours, x), lambda: module(tensor).sum().backward())
    measure("fit", lambda: ours.fit(x, np.arange(len(x)) % 10, "cross_entropy", steps=10))
    measure("stream", lambda: ours.stream().process(x.reshape(-1, 13)))
    any_model(scale, ours, x[0], ("onnx", "h", "mjs"))
    if scale == 1:
        measure("Network", lambda: gc.Network(spotter, 13))
        measure("load_state_dict", lambda: ours.load_state_dict(ours.state_dict()))


def cells(scale):
    """The scale is that of the sequences' length."""
    x = noise(4, int(200 * scale), 64)
    for name in MODERN_CELLS:
        ours = gc.Recurrent(name, 64, 64, heads=2, seed=0)
        measure(f"{name}, vjp", partial(both_ways, ours, x))
        measure(f"{name}, process", partial(ours.stream().process, x[0]))


def exports(scale):
    model = gc.Network(_effect, 1, units_for(scale), seed=0)
    state = {name: torch.tensor(array) for name, array in model.state_dict().items()}
    measure("save", lambda: model.save(MODEL), lambda: peers.save(state, "model.pt"))
    measure("load", lambda: gc.load(MODEL))
    for suffix in ("onnx", "h", "mjs", "html", "nam", "json"):
        measure(f"export .{suffix}", partial(model.export, f"model.{suffix}"))
        if scale == 1:
            command(f"export .{suffix}", f"export {MODEL} -o new.{suffix}")
    measure("export .onnx, stateful", lambda: model.export("stateful.onnx", stateful=True))
    measure("export .h, int8", lambda: model.export("small.h", weights="int8"))
    for suffix in ("onnx", "nam", "json"):
        measure(f"import_model .{suffix}", partial(gc.import_model, f"model.{suffix}"))


@gc.network
def _effect(p, x):
    return p.linear("output", p.recurrent("recurrent", x, cell="lstm"), size=1)


def imports(scale):
    os.environ["KERAS_BACKEND"] = "torch"
    import keras

    size, example = units_for(scale), torch.from_numpy(noise(2, 40, 13))
    module, layers = Spotter(size), keras.layers
    torch.save(module.block.state_dict(), "weights.pt")
    free = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch", 1: "time"}}}
    torch.onnx.export(module, (example,), "graph.onnx", dynamo=False, **free)
    frame_inputs = torch.zeros(1, 64), torch.zeros(1, size)
    torch.onnx.export(Frame(size), frame_inputs, "frame.onnx", dynamo=False)
    stack = [layers.Conv1D(size, 3), layers.Bidirectional(layers.LSTM(size)), layers.Dense(4)]
    keras.Sequential([keras.Input((None, 13)), *stack]).save("model.keras")
    measure("from_torch, a layer", lambda: gc.from_torch(module.block))
    measure("from_torch, a module", lambda: gc.from_torch(module, example=example))
    measure("onnx_nodes", lambda: gc.onnx_nodes("graph.onnx"))
    for file in ("weights.pt", "graph.onnx", "frame.onnx", "model.keras"):
        measure(f"import_model {file}", partial(gc.import_model, file))
        if scale == 1:
            command(f"import {file}", f"import {file} -o {file}.safetensors")
    frame, x = gc.import_model("frame.onnx"), noise(1, 100, 64)
    measure("a frame's stream", lambda: frame.stream().process(x[0]))
    measure("a frame's vjp", lambda: both_ways(frame, x))


def inspector(scale):
    """The scale is that of the input's length."""
    x = noise(20, int(200 * scale), 13)
    models = {
        "lstm": gc.Recurrent("lstm", 13, 128, 2, seed=0),
        "mamba2": gc.Recurrent("mamba2", 13, 64, heads=2, seed=0),
        "a network": gc.Network(spotter, 13, seed=0),
        "a reservoir": gc.Classifier(members=1, steps=1).fit(x, np.arange(len(x)) % 2),
    }
    for name, model in models.items():
        measure(f"inspect {name}", lambda model=model: model.inspect(x[0]).html)
