"""A whole graph as a chain. It does not say which axis is time, so each reading is tried."""

import numpy as np
import onnx

from greycells.errors import InputError
from greycells.exports.blocks import Weights
from greycells.interop.draft import Draft
from greycells.interop.from_onnx.file import OnnxFile, declared_shape
from greycells.interop.from_onnx.recurrent import OPERATORS
from greycells.interop.from_onnx.walking import Walk

# What an input's axes may be, by their number: batch, time and features.
_LAYOUTS = {1: ["t"], 2: ["bt", "tb", "tf", "bf"], 3: ["btf", "tbf", "bft"]}
# Free axes are tried at two sizes, so that the fifth step is not taken for the last.
_TRIALS = {"b": 2, "t": 5}, {"b": 3, "t": 7}


def whole_chain(file: OnnxFile) -> Draft:
    failures: list[tuple[int, Exception]] = []
    x = _main_input(file)
    for layout in _LAYOUTS.get(len(declared_shape(x)), ()):
        walks = [Walk(file, x, layout, sizes) for sizes in _TRIALS]
        try:
            first, second = (walk.finish() for walk in walks)
        except InputError as error:
            failures.append((walks[0].progress, error))
            continue
        if first.links == second.links and all(map(_same, first.weights, second.weights)):
            return first
        raise InputError("What it computes depends on the batch's size or length.")
    if not failures:
        raise InputError(f"Its input {x.name!r} is not (batch, time, features), nor token ids.")
    raise max(failures, key=lambda failure: failure[0])[1]


def _same(first: Weights, second: Weights) -> bool:
    return all(np.array_equal(first[name], second[name], equal_nan=True) for name in first)


def _main_input(file: OnnxFile) -> onnx.ValueInfoProto:
    """The input that the first recurrent node reads, as opposed to states and lengths."""
    wanted = set(next((node.input[:1] for node in file.nodes if node.op_type in OPERATORS), ()))
    for node in reversed(file.nodes):
        if node.op_type != "Shape" and wanted.intersection(node.output):
            wanted.update(node.input)
    if not (found := [given for given in file.inputs if given.name in wanted]):
        raise InputError("No chain leads from its inputs to a recurrent node.")
    return found[0]
