"""Fast recurrent networks from cells written as equations."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from greycells.errors import InputError, TrainingError
from greycells.tasks.registry import TASKS

if TYPE_CHECKING:
    from greycells.graph.operations import (
        concat,
        cos,
        exp,
        gelu,
        layer_norm,
        log,
        maximum,
        minimum,
        relu,
        rms_norm,
        sigmoid,
        silu,
        sin,
        softplus,
        sqrt,
        stop_gradient,
        tanh,
        where,
    )
    from greycells.graph.tracing import cell
    from greycells.interop.importing import import_model, onnx_nodes
    from greycells.interop.pytorch import from_torch, to_torch
    from greycells.models.network import Network
    from greycells.models.recurrent import Recurrent
    from greycells.networks.language import dropout, pool, softmax
    from greycells.networks.streaming.stream import Stream
    from greycells.networks.tracing import network
    from greycells.tasks.classify.model import Classifier
    from greycells.tasks.exporting import onnx_inputs
    from greycells.tasks.forecast.model import Forecaster
    from greycells.tasks.language.model import LanguageModel
    from greycells.tasks.loading import load
    from greycells.tasks.regress.model import Regressor
    from greycells.tasks.tag.model import Tagger
    from greycells.tasks.transcribe.model import Transcriber
    from greycells.tasks.translate.model import Translator

__all__ = [
    "Classifier",
    "Forecaster",
    "InputError",
    "LanguageModel",
    "Network",
    "Recurrent",
    "Regressor",
    "Stream",
    "Tagger",
    "TrainingError",
    "Transcriber",
    "Translator",
    "cell",
    "concat",
    "cos",
    "dropout",
    "exp",
    "from_torch",
    "gelu",
    "import_model",
    "layer_norm",
    "load",
    "log",
    "maximum",
    "minimum",
    "network",
    "onnx_inputs",
    "onnx_nodes",
    "pool",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stop_gradient",
    "tanh",
    "to_torch",
    "where",
]

# Names are imported at first use, so that the command line starts without NumPy or LLVM.
_HOMES = {
    **{task.class_name: f"tasks.{task.kind}.model" for task in TASKS.values()},
    "Recurrent": "models.recurrent",
    "Stream": "networks.streaming.stream",
    "Network": "models.network",
    "network": "networks.tracing",
    **dict.fromkeys(("dropout", "pool", "softmax"), "networks.language"),
    "cell": "graph.tracing",
    "from_torch": "interop.pytorch",
    "import_model": "interop.importing",
    "load": "tasks.loading",
    "onnx_inputs": "tasks.exporting",
    "onnx_nodes": "interop.importing",
    "to_torch": "interop.pytorch",
}


def __getattr__(name: str) -> Any:
    if name == "nn":  # not in __all__, so that a star import needs no PyTorch
        return import_module("greycells.nn")
    if name not in __dir__():
        raise AttributeError(f"module 'greycells' has no attribute {name!r}")
    return getattr(import_module(f"greycells.{_HOMES.get(name, 'graph.operations')}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})
