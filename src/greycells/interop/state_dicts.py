"""From a state dict to a chain. It holds no forward pass, so what it cannot say is asked for."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, permutations
from typing import Any

from greycells.cells import CELLS
from greycells.checks import one_of
from greycells.errors import InputError
from greycells.interop.draft import Draft
from greycells.interop.pytorch import direction_weights
from greycells.interop.tensor_files import StateDict
from greycells.interop.torch_modules import Module, modules_of
from greycells.layers.activations import Activation
from greycells.layers.links import AddInput, FinalOutput, Link, Softmax

ACTIVATIONS: dict[str, Link] = {
    **{name: Activation(name) for name in ("linear", "relu", "tanh", "sigmoid")},
    **{name: Activation(name) for name in ("silu", "softplus", "mish")},
    "leaky_relu": Activation("leaky_relu", (0.01,)),  # PyTorch's defaults
    "elu": Activation("elu", (1,)),
    "softmax": Softmax(),
    "log_softmax": Softmax(log=True),
}
MOST_REORDERED = 7  # modules, whose every order is tried
_EMBEDDING_NAMES = re.compile(r"emb|encoder|lookup|wte", re.IGNORECASE)

logger = logging.getLogger("greycells")


@dataclass(frozen=True)
class Answers:
    """What only the user knows; `import_model` describes each."""

    cell: str | None = None
    skip: bool = False
    activation: str | Sequence[str] | None = None
    order: Sequence[str] | None = None
    last_step: bool = False


def draft_of(state: StateDict, answers: Answers) -> Draft:
    modules = _arranged(modules_of(state.tensors), state.is_ordered, answers.order)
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
        if module is last and answers.last_step:
            draft.add(FinalOutput())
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
            f"Its weights are those of {' or '.join(module.cells)}, not of --cell {asked}. "
            "Name that cell."
        )
    if len(module.cells) > 1 and asked not in module.cells:
        raise InputError(
            "A state dict does not say whether an RNN uses tanh or ReLU. "
            "Pass --cell rnn for tanh, or --cell rnn_relu."
        )
    return str(asked) if asked in module.cells else module.cells[0]


def _activations(modules: Sequence[Module], asked: str | Sequence[str] | None) -> dict[str, str]:
    """What follows a dense layer, by its name: as asked for each, or the same within each pair."""
    names = [asked] if isinstance(asked, str) else list(asked or ())
    names = [one_of("activation", name, tuple(ACTIVATIONS)) for name in names]
    dense = [module.name for module in modules if module.kind == "dense"]
    pairs = [(a.name, b.name) for a, b in pairwise(modules) if a.kind == b.kind == "dense"]
    if pairs and not names:
        raise InputError(
            f"A state dict does not say what comes between the dense layers {pairs[0]}. "
            f"Pass --activation with one of {', '.join(ACTIVATIONS)}."
        )
    if pairs and len(names) == 1:
        return {first: names[0] for first, _ in pairs}
    if names and len(names) != len(dense):
        raise InputError(
            f"--activation has {len(names)} name(s), but the dense layers are {dense}. "
            "Name what follows each of them, with linear for nothing."
        )
    return dict(zip(dense, names, strict=False))


def _arranged(modules: list[Module], is_ordered: bool, asked: Sequence[str] | None) -> list[Module]:
    """As asked, as declared, or recurrent layers first; failing those, as the sizes allow."""
    by_name = {module.name: module for module in modules}
    if asked is not None:
        if sorted(asked) != sorted(by_name):
            raise InputError(f"--order must name each of {', '.join(map(repr, by_name))} once.")
        modules = [by_name[name] for name in asked]
        return _with_embedding(modules, True)[:1] + modules[1:]  # only the first can be one
    if not is_ordered:
        modules = sorted(modules, key=_natural_name)
        is_ordered = all(name.isdigit() for name in by_name)  # a Sequential's
    modules = _with_embedding(modules, is_ordered)
    usual = sorted(modules, key=lambda m: ("embedding", "recurrent", "dense").index(m.kind))
    if is_ordered and _fits(modules):
        return modules
    if _fits(usual):
        return usual
    orders = permutations(modules) if len(modules) <= MOST_REORDERED else ()
    if len(fitting := list(filter(_fits, orders))) == 1:
        return list(fitting[0])
    sizes = ", ".join(f"{m.name!r} ({m.inputs or 'tokens'} -> {m.outputs})" for m in modules)
    raise InputError(
        f"Its modules do not make one chain: {sizes}. "
        "Delete those that are not part of it, or give their order with --order."
    )


def _with_embedding(modules: list[Module], is_ordered: bool) -> list[Module]:
    """A (tokens, size) weight looks just like a dense layer without a bias, so weigh the signs."""

    def signs(module: Module) -> tuple[bool, ...]:
        others = [other for other in modules if other is not module]
        read, given = {other.inputs for other in others}, {other.outputs for other in others}
        if module.levels or "bias" in module.tensors or module.inputs not in read:
            return ()
        feeds_none = module.outputs not in read
        return (
            feeds_none and module.inputs not in given,  # as a dense layer, it would fit nowhere
            bool(_EMBEDDING_NAMES.search(module.name)),
            feeds_none and is_ordered and module is modules[0],
        )

    if not any(signs(table := max(modules, key=signs))):
        return modules
    embedding = replace(table, kind="embedding", inputs=0, outputs=table.inputs)
    return [embedding if module is table else module for module in modules]


def _natural_name(module: Module) -> str:
    """Sorts "fc2" before "fc10"."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), module.name)


def _fits(modules: Sequence[Module]) -> bool:
    return all(a.outputs == b.inputs for a, b in pairwise(modules))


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
