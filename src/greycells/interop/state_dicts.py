"""From a state dict to a chain. It holds no forward pass, so what it cannot say is asked for."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from greycells.cells import CELLS
from greycells.checks import one_of
from greycells.errors import InputError, spelled
from greycells.interop.draft import Draft
from greycells.interop.module_order import in_order
from greycells.interop.pytorch import direction_weights
from greycells.interop.tensor_files import StateDict
from greycells.interop.torch_modules import Module, modules_of
from greycells.networks.activations import Activation
from greycells.networks.sequential import AddInput, FinalOutput, LastStep, Link, Softmax

ACTIVATIONS: dict[str, Link] = {
    **{name: Activation(name) for name in ("linear", "relu", "tanh", "sigmoid")},
    **{name: Activation(name) for name in ("silu", "softplus", "mish")},
    "leaky_relu": Activation("leaky_relu", (0.01,)),  # PyTorch's defaults
    "elu": Activation("elu", (1,)),
    "softmax": Softmax(),
    "log_softmax": Softmax(log=True),
}
READOUTS: dict[str, Link] = {"last_output": LastStep(), "final_state": FinalOutput()}

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Answers:
    """What only the user knows; `import_model` describes each."""

    cell: str | None = None
    skip: bool = False
    activation: str | Sequence[str] | None = None
    order: Sequence[str] | None = None
    last_step: bool = False
    readout: str | None = None


def draft_of(state: StateDict, answers: Answers) -> Draft:
    modules = in_order(modules_of(state.tensors), answers.order)
    logger.info("Modules, in order: %s.", ", ".join(repr(module.name) for module in modules))
    draft, last = Draft(), [module for module in modules if module.levels][-1]
    activations = _activations(modules, answers.activation)
    for module in modules:
        if module.kind == "embedding":
            draft.embedding(module.tensors["weight"])
        elif module.kind == "recurrent":
            _add_recurrent(draft, module, _cell(module, answers.cell, modules))
        else:
            draft.dense(module.tensors["weight"], module.tensors.get("bias"))
            draft.add(ACTIVATIONS[activations.get(module.name, "linear")])
        if module is last and (answers.last_step or answers.readout):
            draft.add(_readout(module, answers.readout))
    if _skips(state.model_data, modules, answers.skip):
        draft.add(AddInput())
    return draft


def _add_recurrent(draft: Draft, module: Module, name: str) -> None:
    for level in module.levels:
        sides = [direction_weights(name, module.tensors, at) for at in level]
        projection = len(sides[0].get("projection.weight", ()))
        cell = CELLS[name].projected(projection) if projection else CELLS[name]
        draft.recurrent(cell, sides, module.tensors[f"weight_ih{level[0]}"].shape[1])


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


def _readout(module: Module, asked: str | None) -> Link:
    """What is kept of the last recurrent module. In one direction, the two readouts are equal."""
    if asked is None and len(module.levels[-1]) > 1:
        raise InputError(
            "A state dict does not say what the last step of a bidirectional layer is. "
            f"Pass {spelled('readout', 'last_output')} for out[:, -1], or "
            f"{spelled('readout', 'final_state')} for both directions' h_n."
        )
    return READOUTS[one_of("readout", asked or "final_state", tuple(READOUTS))]


def _activations(modules: Sequence[Module], asked: str | Sequence[str] | None) -> dict[str, str]:
    """What follows a dense layer, by its name.

    One name serves for all that feed another layer, if those layers are of one kind.
    """
    names = [asked] if isinstance(asked, str) else list(asked or ())
    names = [one_of("activation", name, tuple(ACTIVATIONS)) for name in names]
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


def _skips(model_data: dict[str, Any] | None, modules: Sequence[Module], asked: bool) -> bool:
    """Whether the input is added to the output. GuitarML says, and must agree with its weights."""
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
            reason = f"should be {allowed[key][-1]!r}" if key in allowed else "cannot be honoured"
            raise InputError(f"In model_data, {key!r} is {value!r:.40}, which {reason}.")
    return bool(model_data.get("skip", asked))
