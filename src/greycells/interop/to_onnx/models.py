"""A whole ONNX model for each kind of ours: its graph, and what its inputs and outputs mean."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from greycells.errors import InputError
from greycells.exports.limits import MAX_BYTES
from greycells.interop.draft import links_of
from greycells.interop.to_onnx import supervised, translating
from greycells.interop.to_onnx.chains import chain_graph
from greycells.interop.to_onnx.graph import Export
from greycells.layers.chain import Chain
from greycells.models.recurrent import Recurrent
from greycells.networks.sequential import Affine, Lookup, Recurrence, link_to_json

OPSET, IR_VERSION = 17, 8  # of 2022, so that older runtimes open the file too


def onnx_model(model: Any) -> onnx.ModelProto:
    if 4 * model.info()["parameters"] > MAX_BYTES - 2**26:
        raise InputError("An ONNX file holds at most 2 GB, which this model's weights exceed.")
    graph, facts = _EXPORTS[model.kind](model)
    result = helper.make_model(
        graph.finished(),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="greycells",
    )
    facts = {"kind": model.kind, **facts}
    helper.set_model_props(
        result, {key: json.dumps(value, default=np.ndarray.tolist) for key, value in facts.items()}
    )
    return result


def _chain(chain: Chain) -> Export:
    described = {"input_size": chain.input_size, "links": list(map(link_to_json, chain.links))}
    return chain_graph(chain), {"chain": described}


def _layer(layer: Recurrent) -> Export:
    return _chain(Chain(layer.input_size, links_of(layer), layer.state_dict()))


def _language(model: Any) -> Export:
    file, network, shape = model.to_file(), model.network_, model.network_.shape
    weights = {name.replace("softmax.", "dense."): array for name, array in file.tensors.items()}
    weights.setdefault("dense.weight", weights["embedding.weight"])
    links = (
        Lookup(shape.vocabulary_size, shape.embedding_size),
        Recurrence(network.cell, shape.hidden_size, shape.layers),
        Affine(shape.vocabulary_size),
    )
    graph, facts = _chain(Chain(shape.embedding_size, links, weights))
    facts |= translating.tokenizer_facts(model.tokenizer_)
    return graph, facts | {"opening": model.schema_.opening, "lines": model.schema_.lines}


def _forecaster(model: Any) -> Export:
    from greycells.interop.to_onnx.forecasting import forecaster  # slow to import, for pandas

    return forecaster(model)


_EXPORTS: dict[str, Callable[[Any], Export]] = {
    "recurrent": _layer,
    "chain": _chain,
    "language": _language,
    "classify": supervised.classifier,
    "regress": supervised.regressor,
    "tag": supervised.tagger,
    "forecast": _forecaster,
    "translate": translating.translator,
}
