"""Sort a state dict's tensors into the modules that they came from."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from greycells.errors import InputError, spelled
from greycells.exports.blocks import Weights, side_suffixes
from greycells.interop.limits import check_count
from greycells.layers.stack import MAX_LAYERS

_RECURRENT_KEY = re.compile(r"(weight_ih|weight_hh|weight_hr|bias_ih|bias_hh)(_l\d+(_reverse)?)?")
_BIASES = {"bias_ih", "bias_hh"}
_CELLS_BY_GATES = {1: ("rnn", "rnn_relu"), 3: ("gru",), 4: ("lstm",)}


@dataclass(frozen=True)
class Module:
    """`tensors` are keyed by their names within the module. An embedding has 0 `inputs`."""

    name: str
    kind: str  # "embedding", "recurrent", "dense" or "norm"
    tensors: Weights
    inputs: int
    outputs: int
    levels: tuple[tuple[str, ...], ...] = ()  # for each layer, the suffix of each direction
    cells: tuple[str, ...] = ()  # that its shapes allow


def modules_of(tensors: Weights) -> list[Module]:
    groups: dict[str, Weights] = defaultdict(dict)
    for key, tensor in tensors.items():
        name, _, own = key.rpartition(".")
        groups[name][own] = tensor
    check_count("modules", len(groups), MAX_LAYERS)
    modules = [_module(name, own) for name, own in groups.items()]
    if not any(module.levels for module in modules):
        raise InputError("It has no key such as weight_ih_l0, so it holds no RNN, GRU or LSTM.")
    return modules


def _module(name: str, tensors: Weights) -> Module:
    if any(map(_RECURRENT_KEY.fullmatch, tensors)):
        return _recurrent(name, tensors)
    return _batch_norm(name, tensors) if "running_mean" in tensors else _dense(name, tensors)


def _batch_norm(name: str, tensors: Weights) -> Module:
    learned = [key for key in ("weight", "bias") if key in tensors]
    _check_keys(name, tensors, ["running_mean", "running_var", *learned])
    _check_shapes(name, tensors, dict.fromkeys(tensors, (size := tensors["running_mean"].size,)))
    return Module(name, "norm", tensors, size, size)


def _dense(name: str, tensors: Weights) -> Module:
    _check_keys(name, tensors, ["weight", "bias"] if "bias" in tensors else ["weight"])
    outputs, inputs = _matrix_shape(name, tensors, "weight")
    _check_shapes(name, tensors, {"bias": (outputs,)})
    return Module(name, "dense", tensors, inputs, outputs)


def _recurrent(name: str, tensors: Weights) -> Module:
    keys = [match for key in tensors if (match := _RECURRENT_KEY.fullmatch(key))]
    layers = max((1 + int(re.sub(r"\D", "", key[2])) for key in keys if key[2]), default=0)
    check_count(f"layers in {name!r}", layers, MAX_LAYERS)
    sides = side_suffixes(any(key[3] for key in keys))
    levels = tuple(tuple(f"_l{n}{side}" for side in sides) for n in range(layers)) or (("",),)
    kinds = {"weight_ih", "weight_hh", *(key[1] for key in keys)}
    if kinds & _BIASES:
        kinds |= _BIASES
    _check_keys(name, tensors, [k + at for level in levels for at in level for k in sorted(kinds)])

    first = levels[0][0]
    rows, width = _matrix_shape(name, tensors, f"weight_hh{first}")
    hidden = _matrix_shape(name, tensors, f"weight_hr{first}")[1] if "weight_hr" in kinds else width
    inputs = reads = _matrix_shape(name, tensors, f"weight_ih{first}")[1]
    if rows % hidden or rows // hidden not in _CELLS_BY_GATES:
        raise InputError(
            f"{_key(name, 'weight_hh' + first)} has the shape {(rows, width)}, which is not that "
            "of an RNN, a GRU or an LSTM."
        )
    for level in levels:
        shapes = {"weight_ih": (rows, reads), "weight_hh": (rows, width)}
        shapes |= {"weight_hr": (width, hidden)}
        expected = {kind + at: shapes.get(kind, (rows,)) for kind in kinds for at in level}
        _check_shapes(name, tensors, expected)
        reads = width * len(level)
    cells = _CELLS_BY_GATES[rows // hidden]
    return Module(name, "recurrent", tensors, inputs, reads, levels, cells)


def _check_keys(name: str, tensors: Weights, expected: list[str]) -> None:
    if stray := [_key(name, key) for key in tensors if key not in expected]:
        raise InputError(
            f"No embedding, recurrent or dense layer has a place for {', '.join(stray[:5])}. "
            f"If the network's outputs do not depend on that, name it with {spelled('ignore')}."
        )
    if missing := [_key(name, key) for key in expected if key not in tensors]:
        raise InputError(f"It lacks {', '.join(missing[:5])}. Save the whole state dict.")


def _matrix_shape(name: str, tensors: Weights, key: str) -> tuple[int, int]:
    shape = tensors[key].shape
    if len(shape) != 2 or 0 in shape:
        raise InputError(
            f"{_key(name, key)} has the shape {shape}, but the weights of embedding, recurrent "
            "and dense layers are matrices. For other layers, use from_torch(module, example=x)."
        )
    return shape[0], shape[1]


def _check_shapes(name: str, tensors: Weights, expected: Mapping[str, tuple[int, ...]]) -> None:
    for key, tensor in tensors.items():
        if tensor.shape != expected.get(key, tensor.shape):
            raise InputError(
                f"{_key(name, key)} has the shape {tensor.shape}, but the tensors beside it call "
                f"for {expected[key]}."
            )


def _key(module: str, own: str) -> str:
    return repr(f"{module}.{own}" if module else own)
