"""Read a PyTorch state dict. It holds no forward pass, so options supply what it leaves open."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from greycells.cells import CELLS
from greycells.checks import one_of
from greycells.errors import InputError, spelled
from greycells.graph.node import Node
from greycells.interop.from_state_dict.files import StateDict
from greycells.interop.from_state_dict.keys import plain_weights
from greycells.interop.from_state_dict.modules import Module, modules_of
from greycells.interop.from_state_dict.order import in_order
from greycells.interop.gates import torch_weights
from greycells.interop.layers import Imported, Layers, build, with_input
from greycells.networks import operations as ops
from greycells.networks.activations import Activation, Softmax
from greycells.networks.builder import applied

ACTIVATIONS: dict[str, Activation | Softmax] = {
    **{name: Activation(name) for name in ("linear", "relu", "tanh", "sigmoid")},
    **{name: Activation(name) for name in ("gelu", "silu", "softplus", "mish")},
    "leaky_relu": Activation("leaky_relu", (0.01,)),  # PyTorch's defaults
    "elu": Activation("elu", (1,)),
    "softmax": Softmax(),
    "log_softmax": Softmax(log=True),
}
NORM_EPSILON = 1e-5  # PyTorch's default, which a state dict does not hold
_READOUTS = "last_output", "final_state"

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class StateDictOptions:
    """`import_model` describes each."""

    cell: str | None = None
    skip: bool = False
    activation: str | Sequence[str] | None = None
    order: Sequence[str] | None = None
    last_step: bool = False
    readout: str | None = None
    ignore: str | Sequence[str] | None = None


def read_state_dict(state: StateDict, options: StateDictOptions) -> Imported:
    ignore = [options.ignore] if isinstance(options.ignore, str) else options.ignore or ()
    modules = in_order(modules_of(plain_weights(state.tensors, ignore)), options.order)
    logger.info("Modules, in order: %s.", ", ".join(repr(module.name) for module in modules))
    last = [module for module in modules if module.levels][-1]
    activations = _activations(modules, options.activation)
    is_pooled, first = bool(options.last_step or options.readout), modules[0]
    skips = _skips(state.model_data, modules, options.skip)
    if skips and (is_pooled or first.kind == "embedding"):
        raise InputError(
            "The input cannot be added to the output, unless both are numbers for each step. "
            "Leave the skip connection out."
        )

    def network(layers: Layers, x: Node) -> Node:
        y = x
        for module in modules:
            if module.levels:
                y = _recurrent(layers, y, module, _cell(module, options.cell, modules))
            else:
                y = _other(layers, y, module)
            y = ACTIVATIONS[activations.get(module.name, "linear")].as_layer(y)
            if module is last and is_pooled:
                y = applied(_readout(module, options.readout), y)
        return with_input(layers, y, x) if skips else y

    if first.kind == "embedding":
        return build(network, {"x": ops.Input(len(first.tensors["weight"]), "tokens")})
    return build(network, {"x": ops.Input(first.inputs)})


def _recurrent(layers: Layers, x: Node, module: Module, name: str) -> Node:
    layers.require_width(x, module.inputs)
    for level in module.levels:
        sides = [torch_weights(name, module.tensors, at) for at in level]
        projection = len(sides[0].get("projection.weight", ()))
        cell = CELLS[name].projected(projection) if projection else CELLS[name]
        x = layers.recurrent(x, cell, sides)
    return x


def _other(layers: Layers, x: Node, module: Module) -> Node:
    own = module.tensors
    if module.kind == "embedding":
        return layers.embedding(x, own["weight"])
    if module.kind == "dense":
        return layers.dense(x, own["weight"], own.get("bias"))
    learned = own.get("weight", 1.0), own.get("bias", 0.0)
    return layers.batch_norm(x, own["running_mean"], own["running_var"], NORM_EPSILON, *learned)


def _cell(module: Module, asked: str | None, modules: Sequence[Module]) -> str:
    asked = asked and asked.lower()
    if asked and not any(asked in other.cells for other in modules):
        raise InputError(
            f"Its weights are those of {' or '.join(module.cells)}, "
            f"not of {spelled('cell', asked)}. Name that cell."
        )
    if len(module.cells) > 1 and asked not in module.cells:
        raise InputError(
            "A state dict does not say whether an RNN uses tanh or ReLU. "
            f"Pass {spelled('cell', 'rnn')} for tanh, or {spelled('cell', 'rnn_relu')}."
        )
    return str(asked) if asked in module.cells else module.cells[0]


def _readout(module: Module, asked: str | None) -> ops.Last:
    """What is kept of the last recurrent module. In one direction, the two readouts are equal."""
    if asked is None and len(module.levels[-1]) > 1:
        raise InputError(
            "A state dict does not say what the last step of a bidirectional layer is. "
            f"Pass {spelled('readout', 'last_output')} for out[:, -1], or "
            f"{spelled('readout', 'final_state')} for both directions' h_n."
        )
    is_final = one_of("readout", asked or "final_state", _READOUTS) == "final_state"
    return ops.Last(reversed=module.outputs // 2 if is_final and len(module.levels[-1]) > 1 else 0)


def _activations(modules: Sequence[Module], asked: str | Sequence[str] | None) -> dict[str, str]:
    """The activation that follows each dense layer, by the layer's name.

    One activation serves every dense layer that feeds another layer, if those are of one kind. A
    batch norm counts as part of the dense layer before it, unless each has its own activation.
    """
    names = [asked] if isinstance(asked, str) else list(asked or ())
    names = [one_of("activation", name, tuple(ACTIVATIONS)) for name in names]
    with_norms = [module.name for module in modules if module.kind in ("dense", "norm")]
    if len(names) == len(with_norms) > 1:
        return dict(zip(with_norms, names, strict=True))
    modules = _with_norms_joined(modules)
    dense = [module.name for module in modules if module.kind == "dense"]
    pairs = [(a, b) for a, b in pairwise(modules) if a.kind == "dense"]
    if pairs and not names:
        raise InputError(
            f"A state dict does not say what comes between the layers "
            f"{tuple(module.name for module in pairs[0])}. Pass {spelled('activation')} with one "
            f"of {', '.join(ACTIVATIONS)}; linear is none."
        )
    if len(names) == 1 and len({second.kind for _, second in pairs}) == 1:
        return {first.name: names[0] for first, _ in pairs}
    if names and len(names) != len(dense):
        raise InputError(
            f"{spelled('activation')} has {len(names)} name(s), but the dense layers are {dense}. "
            "Name what follows each of them, with linear for nothing."
        )
    return dict(zip(dense, names, strict=False))


def _with_norms_joined(modules: Sequence[Module]) -> list[Module]:
    """A dense layer takes the name of the norm after it. Other norms are left out."""
    joined: list[Module] = []
    for module in modules:
        if module.kind != "norm":
            joined.append(module)
        elif joined and joined[-1].kind == "dense":
            joined[-1] = replace(joined[-1], name=module.name)
    return joined


def _skips(model_data: dict[str, Any] | None, modules: Sequence[Module], asked: bool) -> bool:
    """Whether the input is added to the output. GuitarML's `model_data` must fit its weights."""
    if model_data is None:
        return asked
    recurrent = next(module for module in modules if module.levels)
    allowed: dict[str, tuple[Any, ...]] = {
        "model": ("SimpleRNN",),
        "unit_type": (recurrent.cells[0].upper(),),
        "input_size": (modules[0].inputs,),
        "hidden_size": (recurrent.outputs,),
        "num_layers": (len(recurrent.levels),),
        "output_size": (modules[-1].outputs,),
        "bias_fl": ("bias" in modules[-1].tensors,),
        "skip": (modules[-1].outputs,) if asked else (0, modules[-1].outputs),
    }
    for key, value in model_data.items():
        if value not in allowed.get(key, ()):
            reason = f"should be {allowed[key][-1]!r}" if key in allowed else "is not supported"
            raise InputError(f"In model_data, {key!r} is {value!r:.40}, which {reason}.")
    return bool(model_data.get("skip", asked))
