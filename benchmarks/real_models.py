"""Published models a frame at a time on one thread, beside ONNX Runtime and OpenVINO.

    python benchmarks/real_models.py FOLDER     # with silero/, dtln/, gtcrn/ and precise/ in it

Each runtime is called from Python with its state fed back, at the quickest of the settings tried.
Times are of the CPU, and the least of many rounds in which all take turns.
"""

import os
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from measuring import keep_to_threads
from onnxscript.optimizer import optimize

from greycells import import_model

FRAMES, ROUNDS = 50, 20
MODELS = {
    "Silero VAD": ("silero/silero_vad.onnx", {"sr": 16000}, {"input": (1, 576)}),
    "DTLN": ("dtln/model_2.onnx", {}, {}),
    "GTCRN": ("gtcrn/gtcrn.onnx", {}, {}),
    "Precise": ("precise/jarvis.onnx", {}, {}),
}
IN_THE_MEAN = "Silero VAD", "DTLN", "GTCRN"


def specialised(path, fix, shape):
    """The graph with all that greycells is told, folded by ONNX Script; and its inputs' shapes."""
    model, shapes = onnx.load(path), {}
    for given in list(model.graph.input):
        dims = given.type.tensor_type.shape.dim
        if given.name in fix:
            model.graph.input.remove(given)
            constant = onnx.numpy_helper.from_array(np.array(fix[given.name]), given.name)
            model.graph.initializer.append(constant)
            continue
        shapes[given.name] = shape.get(given.name) or [dim.dim_value or 1 for dim in dims]
        for dim, size in zip(dims, shapes[given.name], strict=True):
            dim.dim_value = size
    return optimize(model, num_iterations=10), shapes


def session(model, level):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level, options.log_severity_level = level, 3
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def onnx_runtime(opened, shapes, frames, outputs, bound):
    """With `bound` arrays, two bindings take turns, so that no state is copied."""
    sample, *states = shapes
    names = [output.name for output in opened.get_outputs()]
    sides = [{name: np.zeros(shape, np.float32) for name, shape in shapes.items()} for _ in "ab"]
    result, bindings = opened.run(None, sides[0])[0], []
    for old, new in sides, sides[::-1]:
        bindings.append(binding := opened.io_binding())
        for name, array in old.items():
            binding.bind_cpu_input(name, array)
        for name, array in zip(names, [result, *map(new.get, states)], strict=True):
            binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    samples, flat = [side[sample].reshape(-1) for side in sides], result.reshape(-1)

    def with_bindings():
        for i, frame in enumerate(frames):
            samples[i % 2][:] = frame
            opened.run_with_iobinding(bindings[i % 2])
            outputs[i] = flat

    def plainly(feed=sides[0]):
        for i, frame in enumerate(frames):
            samples[0][:] = frame
            y, *new = opened.run(names, feed)
            feed.update(zip(states, new, strict=True))
            outputs[i] = y.reshape(-1)

    return with_bindings if bound else plainly


def open_vino(path, shapes, frames, outputs):
    import openvino

    settings = {
        "INFERENCE_NUM_THREADS": 1,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    sample, *old = (request.get_tensor(name).data for name in shapes)
    for array in sample, *old:
        array[...] = 0
    request.infer()
    result, *new = (tensor.data for tensor in request.output_tensors)
    for array in old:
        array[...] = 0

    def run():
        for i, frame in enumerate(frames):
            sample.reshape(-1)[:] = frame
            request.infer(share_outputs=True)
            for before, after in zip(old, new, strict=True):
                before[...] = after
            outputs[i] = result.reshape(-1)

    return run


def measured(path, fix, shape, folder):
    """The seconds to import and compile, the largest difference, and the times for a frame."""
    start = time.process_time()
    stream = import_model(path, fix=fix, shape=shape).stream()
    ready = time.process_time() - start
    frames = np.random.default_rng(0).normal(0, 0.2, (FRAMES, stream.input_size)).astype("f")
    ours, theirs = np.empty((2, FRAMES, stream.output_size), np.float32)

    def run():
        for frame, out in zip(frames, ours, strict=True):
            stream.step(frame, out)

    model, shapes = specialised(path, fix, shape)
    levels, contestants = onnxruntime.GraphOptimizationLevel, {("greycells",): run}
    for level, bound in product((levels.ORT_ENABLE_EXTENDED, levels.ORT_ENABLE_ALL), (0, 1)):
        opened = session(model, level)
        contestants["ONNX Runtime", level, bound] = onnx_runtime(
            opened, shapes, frames, theirs, bound
        )
    onnx.save(model, folder / "folded.onnx")
    with suppress(ImportError):
        contestants["OpenVINO",] = open_vino(folder / "folded.onnx", shapes, frames, theirs)

    run()
    difference, times = 0.0, {}
    for function in list(contestants.values())[1:]:
        function()
        difference = max(difference, np.abs(ours - theirs).max())
    for _, ((name, *_), function) in product(range(ROUNDS), contestants.items()):
        start = time.process_time()
        function()
        times[name] = min(times.get(name, np.inf), (time.process_time() - start) / FRAMES)
    return ready, difference, times


def main(models):
    keep_to_threads(1)
    print("| Model | greycells | ONNX Runtime | OpenVINO | Speed-up | To start | Difference |")
    print("|---|---|---|---|---|---|---|")
    speed_ups = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GREYCELLS_CACHE"] = folder  # so that compiling is counted
        for name, (file, fix, shape) in MODELS.items():
            ready, difference, times = measured(models / file, fix, shape, Path(folder))
            runtimes = "greycells", "ONNX Runtime", "OpenVINO"
            cells = [
                f"{times[each] * 1e6:.1f} µs" if each in times else "not run" for each in runtimes
            ]
            ours = times.pop("greycells")
            speed_ups[name] = min(times.values()) / ours
            cells += [f"{speed_ups[name]:.1f}x", f"{ready:.1f} s", f"{difference:.0e}"]
            print(f"| {name} | {' | '.join(cells)} |")
    mean = statistics.geometric_mean(map(speed_ups.get, IN_THE_MEAN))
    print(f"\nGeometric mean of {', '.join(IN_THE_MEAN)}, over the quicker rival: {mean:.1f}x")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[2] / "shared/data/models")
