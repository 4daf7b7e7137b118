"""A whole ONNX file: its graph, and metadata that says what the inputs and outputs mean."""

import json

import numpy as np
from onnx import checker, helper

from greycells.errors import InputError
from greycells.exports.exportable import Exportable
from greycells.exports.onnx.description import KEY, description
from greycells.exports.onnx.writer import Writer

OPSET, IR_VERSION = 17, 8  # of 2022, so that older runtimes open the file too


def onnx_file(model: Exportable, stateful: bool) -> bytes:
    if 4 * model.executor.parameters.count > checker.MAXIMUM_PROTOBUF - 2**26:
        raise InputError("An ONNX file holds at most 2 GB, which this model's weights exceed.")
    writer = Writer(model, stateful)
    (model.onnx_outputs or Writer.network_outputs)(writer)
    writer.final_states()
    file = helper.make_model(
        writer.onnx.finished(),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="greycells",
    )
    metadata = {"kind": model.kind, **writer.metadata, **model.metadata}
    if model.importable:
        metadata[KEY] = description(writer.graph, file.graph)
    helper.set_model_props(
        file, {key: json.dumps(value, default=np.ndarray.tolist) for key, value in metadata.items()}
    )
    content: bytes = file.SerializeToString()
    return content
