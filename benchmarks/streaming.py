"""One stream on one thread, a sample a call and in blocks, beside ONNX Runtime, OpenVINO, PyTorch.

    python benchmarks/streaming.py [DATA]      with the data folder, the guitar pedal too

The peers get a graph of fixed shape that is one bare node, with buffers bound once and the state
passed back without a copy where they allow that. PyTorch gets the faster of its cell and its layer.
"""

import argparse
import itertools
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from measuring import bandwidth, hardware, keep_to_threads, seconds, table
from onnx import TensorProto, helper, numpy_helper

import greycells

UNITS = (8, 16, 32, 64, 128, 256, 512)
BLOCK, CALLS, RATE = 256, 10_000, 48_000
ORDER = {"GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}  # of PyTorch's gates in ONNX


def onnx_model(module, steps):
    def stacked(name):
        blocks = np.split(getattr(module, name).detach().numpy(), len(ORDER[module.mode]))
        return np.concatenate([blocks[i] for i in ORDER[module.mode]])[None]

    def port(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    units, states = module.hidden_size, "hc" if module.mode == "LSTM" else "h"
    bias = np.hstack([stacked("bias_ih_l0"), stacked("bias_hh_l0")])
    weights = {"W": stacked("weight_ih_l0"), "R": stacked("weight_hh_l0"), "B": bias}
    outputs = [port("y", steps, 1, 1, units)] * (steps > 1)  # of one step, the state is the output
    node = helper.make_node(
        module.mode,
        ["x", *weights, "", *states],
        ["y" * (steps > 1), *(f"new_{s}" for s in states)],
        hidden_size=units,
        **({"linear_before_reset": 1} if module.mode == "GRU" else {}),
    )
    graph = helper.make_graph(
        [node],
        "stream",
        [port("x", steps, 1, module.input_size), *(port(s, 1, 1, units) for s in states)],
        [*outputs, *(port(f"new_{s}", 1, 1, units) for s in states)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return model.SerializeToString(), states


def turns(module, x, states):
    """Two sets of (inputs, outputs) by name, in which each one's new state is the other's old."""
    units = module.hidden_size
    even, odd = ({s: np.zeros((1, 1, units), np.float32) for s in states} for _ in range(2))
    y = {"y": np.empty((len(x), 1, 1, units), np.float32)} if len(x) > 1 else {}
    return [
        ({"x": x[:, None], **old}, y | {f"new_{s}": new[s] for s in states})
        for old, new in ((even, odd), (odd, even))
    ]


def in_onnx_runtime(module, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    model, states = onnx_model(module, len(x))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    bound = []
    for inputs, outputs in turns(module, x, states):
        binding = session.io_binding()
        for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, a in arrays.items():
                bind(name, "cpu", 0, np.float32, a.shape, a.ctypes.data)
        bound.append((binding, outputs["new_h"], inputs, outputs))
    turn = itertools.cycle(bound)

    def call():
        binding, h, _, _ = next(turn)
        session.run_with_iobinding(binding)
        return h

    return call


def in_openvino(module, x):
    sys.modules["openvino.tools.ovc"] = None  # its converter, which sends telemetry on import
    import openvino

    core, (model, states) = openvino.Core(), onnx_model(module, len(x))
    settings = {"INFERENCE_NUM_THREADS": 1, "NUM_STREAMS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(core.read_model(model), "CPU", settings)
    bound = []
    for inputs, outputs in turns(module, x, states):
        request = compiled.create_infer_request()
        for name, array in (inputs | outputs).items():
            request.set_tensor(name, openvino.Tensor(array, shared_memory=True))
        bound.append((request, outputs["new_h"], inputs, outputs))
    turn = itertools.cycle(bound)

    def call():
        request, h, _, _ = next(turn)
        request.infer(share_outputs=True)
        return h

    return call


def in_pytorch(module, x):
    x, state = torch.from_numpy(x)[:, None], None

    def call():
        nonlocal state
        outputs, state = module(x, state)
        return outputs

    return call


def in_pytorch_cell(module, x):
    cell = getattr(torch.nn, f"{module.mode}Cell")(module.input_size, module.hidden_size)
    cell.load_state_dict({key[:-3]: value for key, value in module.state_dict().items()})
    x, state, is_pair = torch.from_numpy(x), None, module.mode == "LSTM"

    def call():
        nonlocal state
        state = cell(x, state)
        return state[0] if is_pair else state

    return call


def in_greycells(module, x, weights):
    stream = greycells.from_torch(module).stream(weights=weights)
    out = np.empty((len(x), module.hidden_size), np.float32)
    run, x, out = (stream.process, x, out) if len(x) > 1 else (stream.step, x[0], out[0])
    return lambda: run(x, out)


def contestants(module, x):
    """They are checked against each other first, so that all are known to do the same work."""
    peers = {"ORT": in_onnx_runtime, "OpenVINO": in_openvino, "PyTorch": in_pytorch}
    peers |= {"cell": in_pytorch_cell} if len(x) == 1 else {}
    calls = {name: make(module, x) for name, make in peers.items()}
    formats = ["float32", "bfloat16", "int8"][: 3 if module.hidden_size >= 256 else 1]
    calls |= {weights: in_greycells(module, x, weights) for weights in formats}
    last = {
        name: np.array([call() for _ in range(3)][-1].reshape(-1)[-module.hidden_size :].tolist())
        for name, call in calls.items()
    }
    for name in (*peers, "float32"):
        np.testing.assert_allclose(last[name], last["PyTorch"], atol=1e-4, err_msg=name)
    return calls


def tail(call):
    """The 99.9th percentile, in seconds."""
    clock, times = time.perf_counter, []
    for _ in range(CALLS):
        start = clock()
        call()
        times.append(clock() - start)
    return np.quantile(times, 0.999)


def compare(steps, features, sizes):
    print(f"\n{'a call for each sample' if steps == 1 else f'blocks of {steps}'}, in us a sample")
    names = ["float32", "ORT", "OpenVINO", "PyTorch"]
    last = ["99.9%"] * 2 if steps == 1 else ["of the cache's bandwidth"]
    row = table("cell", "units", *names, "ratio", "bfloat16", "int8", *last)
    ratios, rng = [], np.random.default_rng(0)
    for cell, units in itertools.product(ORDER, sizes):
        module = getattr(torch.nn, cell)(features or units, units)
        calls = contestants(module, rng.standard_normal((steps, module.input_size), np.float32))
        times = seconds(calls, budget=0.2, rounds=5)
        best = min(times.keys() - {"float32", "bfloat16", "int8"}, key=times.get)
        times["PyTorch"] = min(times["PyTorch"], times.get("cell", np.inf))
        ratios += [times[best] / times["float32"]] * (units <= 256)
        if steps == 1:
            last = [f"{1e6 * tail(calls[name]):.1f}" for name in ("float32", best)]
        else:  # every step must read all of the recurrent weights
            size = module.weight_hh_l0.nbytes
            last = [f"{size * steps / times['float32'] / bandwidth(size):.0%}"]
        row(
            *(cell, units, *(f"{1e6 * times[name] / steps:.3g}" for name in names)),
            *(
                f"{times[best] / times[w]:.1f}x" if w in times else ""
                for w in ("float32", "bfloat16", "int8")
            ),
            *last,
        )
    if ratios:
        print(f"geometric mean up to 256 units: {statistics.geometric_mean(ratios):.2f}x")


def pedal(folder):
    model = greycells.import_model(folder / "models/guitarml/TS9_HighDrive.json")
    t = np.arange(RATE) / RATE
    x = (0.5 * np.exp(-3 * t) * np.sin(2 * np.pi * 110 * t)).astype(np.float32)[:, None]
    exact = model.stream().process(x)
    row = table("the pedal", "x real time", "in blocks of 64", "error, dB")
    for weights in ("float32", "bfloat16", "int8"):
        stream, out = model.stream(weights=weights), np.empty_like(x)
        noise = np.mean((stream.process(x) - exact) ** 2) / np.mean(exact**2)
        calls = {n: lambda s=stream, a=x[:n], b=out[:n]: s.process(a, b) for n in (RATE, 64)}
        speeds = (f"{n / RATE / took:.0f}" for n, took in seconds(calls).items())
        row(weights, *speeds, f"{10 * np.log10(noise):.0f}" if noise else "")


def errors():
    row = table("largest error", "bfloat16", "int8")
    x = np.random.default_rng(0).standard_normal((2000, 32), np.float32)
    for cell in ORDER:
        layer = greycells.from_torch(getattr(torch.nn, cell)(32, 512))
        exact, *others = (
            layer.stream(weights=w).process(x) for w in ("float32", "bfloat16", "int8")
        )
        row(f"{cell} 512", *(f"{np.abs(other - exact).max():.1e}" for other in others))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--features", type=int, default=16, help="0 for as many as the units")
    parser.add_argument("--units", type=int, nargs="+", default=UNITS)
    parser.add_argument("--steps", type=int, nargs="+", default=(1, BLOCK))
    given = parser.parse_args()
    keep_to_threads(1)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(hardware())
    with torch.inference_mode():
        for steps in given.steps:
            compare(steps, given.features, given.units)
    if given.data:
        errors()
        pedal(given.data)
