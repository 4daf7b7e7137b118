"""ONNX's own node tests, for every operator that is claimed."""

import os
import re
from importlib import import_module
from pkgutil import iter_modules

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

from greycells import InputError, import_model
from greycells.interop.from_onnx.arithmetic import ON_CONSTANTS
from greycells.interop.from_onnx.interpreter import EVERY_OPERATOR

pytestmark = pytest.mark.filterwarnings("ignore")

MODULES = {
    module.name.replace("_", ""): module.name for module in iter_modules(node_cases.__path__)
}
MODULES["range"] = "rangeop"
# Making the cases of pooling takes many seconds; the recurrent ones have a file of their own.
SLOW = set() if os.environ.get("GREYCELLS_ALL_CASES") else {"AveragePool", "MaxPool"}
LISTS = {name for name in EVERY_OPERATOR if "Sequence" in name}  # which no network takes or gives
OPERATORS = sorted({*EVERY_OPERATOR} - {"RNN", "GRU", "LSTM"} - SLOW - LISTS)

# What the manual says is refused, and the words that refuse it.
REFUSED = {
    "training": "training_mode",
    "to_FLOAT16": "float16",
    "argmax": "output 'z'",
    "scan_sum$": "opset 9",
    "scatter.*_mean": "reduction='mean'",
    "resize.*(cubic|antialias|not_|crop|symmetric)": "is not supported",
}
# ONNX Runtime does not give this case's result either, so it is the oracle there.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def cases_of(operator):
    """With the arrays, where all are of NumPy's own types and none is empty."""
    import_module(f"{node_cases.__name__}.{MODULES[operator.lower()]}")
    for case in node_cases._NodeTestCases:
        if [node.op_type for node in case.model.graph.node] == [operator]:
            inputs, outputs = (
                [numpy_helper.to_array(a) if isinstance(a, onnx.TensorProto) else a for a in side]
                for side in case.data_sets[0]
            )
            dtypes = [getattr(a, "dtype", np.dtype(object)) for a in inputs + outputs]
            if all(d.kind in "biuf" and d.isbuiltin == 1 for d in dtypes) and all(
                map(np.size, outputs)
            ):
                yield case, inputs, outputs


def results(model, path, inputs, live):
    """Of a frame whose `live` inputs are its sample, and whose others are fixed."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.opset_import[0].version = max(model.opset_import[0].version, 7)
    model.graph.input.append(onnx.helper.make_tensor_value_info("spare", 1, [1]))
    onnx.save(model, path)
    fix = {name: array for name, array in inputs.items() if name not in live}
    network = import_model(path, state={}, fix=fix, precision="float64")
    x = [np.reshape(array, (1, 1, -1)).astype(float) for array in (*map(inputs.get, live), 0)]
    outputs = network(tuple(x) if live else x[0])[0]
    return outputs if isinstance(outputs, tuple) else [outputs]


@pytest.mark.parametrize("operator", OPERATORS)
def test_onnxs_own_cases(operator, runtime, tmp_path):
    """Each with all its numbers as the sample, with only the first, and with all folded."""
    passed = 0
    for case, arrays, expected in cases_of(operator):
        inputs = dict(zip((given.name for given in case.model.graph.input), arrays, strict=True))
        if case.name == DISPUTED:
            expected = runtime(case.model)(**inputs).values()
        kinds = "" if operator in ON_CONSTANTS else "f" if operator in ("Loop", "Dropout") else "fb"
        numbers = tuple(name for name, a in inputs.items() if a.dtype.kind in kinds and a.size)
        numbers = numbers[:1] if operator == "Resize" else numbers
        refusal = next((words for name, words in REFUSED.items() if re.search(name, case.name)), "")
        for live in {numbers, numbers[:1], ()}:
            if not live and any(np.isnan(array).any() for array in expected):
                continue  # a network holds no constant that is not a number
            try:
                found = results(case.model, tmp_path / "case.onnx", inputs, live)
            except InputError as error:
                assert refusal, f"{case.name} {live}: {error}"
                assert re.search(f"{refusal}|ratio", str(error))
                continue
            for ours, theirs in zip(found, expected, strict=True):
                theirs = np.ravel(theirs).astype(float).clip(-3.4028235e38, 3.4028235e38)
                ours = ours.ravel().clip(-3.4028235e38, 3.4028235e38)
                atol = 1e-6 * abs(theirs).max() if operator in ("DFT", "STFT") else 1e-5
                rtol = 2e-3 if "float16" in case.name.lower() else case.rtol
                np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=f"{case.name} {live}")
            passed += 1
    assert passed
