"""One RNN, GRU or LSTM node: its attributes as a cell, and its operands as that cell's weights."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from greycells.backends.protocol import Array
from greycells.checks import number
from greycells.errors import InputError
from greycells.exports.onnx_layout import from_operands
from greycells.exports.variants import Variant
from greycells.interop.from_onnx.file import Attributes
from greycells.networks.activations import Activation

# Each operator's usual activations, and the parts that they play.
OPERATORS = {
    "RNN": {"candidate": b"Tanh"},
    "GRU": {"gate": b"Sigmoid", "candidate": b"Tanh"},
    "LSTM": {"gate": b"Sigmoid", "candidate": b"Tanh", "output": b"Tanh"},
}
FIXED_LENGTHS = "Fixed sequence_lens are not supported. Make them an input of the graph."
_ROLES = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")

# Our name for each activation, and the default of each number that it takes.
ACTIVATIONS: dict[str, tuple[str, dict[str, float | None]]] = {
    **{name: (name, {}) for name in ("sigmoid", "tanh", "relu", "softsign", "softplus")},
    "affine": ("affine", {"alpha": None, "beta": None}),
    "scaledtanh": ("scaled_tanh", {"alpha": None, "beta": None}),
    "hardsigmoid": ("hard_sigmoid", {"alpha": 0.2, "beta": 0.5}),
    "leakyrelu": ("leaky_relu", {"alpha": 0.01}),
    "thresholdedrelu": ("thresholded_relu", {"alpha": 1.0}),
    "elu": ("elu", {"alpha": 1.0}),
}


class RecurrentNode:
    """`x`, `lengths` and `starts` name what it reads from the graph, or are empty."""

    def __init__(self, node: onnx.NodeProto, constant: Callable[[str], Array | None]) -> None:
        roles = _ROLES if node.op_type == "LSTM" else _ROLES[:6]
        sources = {role: name for role, name in zip(roles, node.input, strict=False) if name}
        if len(node.input) > len(roles) or not sources.keys() >= {"X", "W", "R"}:
            raise InputError(f"Its inputs are not {', '.join(roles)}.")
        self.x, self.lengths = sources["X"], sources.get("sequence_lens", "")
        self.starts = {role: name for role, name in sources.items() if role.startswith("initial")}
        operands = {}
        for role in sources.keys() & {"W", "R", "B", "P"}:
            if (array := constant(sources[role])) is None or array.dtype.kind != "f":
                raise InputError(
                    f"Its {role}, {sources[role]!r}, is not a floating-point constant."
                )
            operands[role] = array
        self.input_size, self.hidden_size = operands["W"].shape[-1], operands["R"].shape[-1]

        with Attributes(node) as attribute:
            attribute.one_of("hidden_size", self.hidden_size)
            self.is_batch_first = attribute.one_of("layout", 0, 1)
            self.direction = attribute.one_of("direction", "forward", "reverse", "bidirectional")
            self.directions = 1 + (self.direction == "bidirectional")
            self.variant = _variant(node.op_type, attribute, self.directions, "P" in operands)
        self.sides = from_operands(self.variant.family, operands, self.directions)
        if self.variant.coupled:  # input_forget says that the forget gate's weights have no use
            self.sides = [{k: a for k, a in s.items() if "forget" not in k} for s in self.sides]

    def check_state_shape(self, role: str, shape: Sequence[int] | None) -> None:
        """An axis of 0 is free. The batch's is not compared, since a network takes any batch."""
        wanted: list[int | str] = [self.directions, self.hidden_size]
        wanted.insert(0 if self.is_batch_first else 1, "batch")
        if shape is not None and (
            len(shape) != len(wanted)
            or any(b != "batch" and a not in (0, b) for a, b in zip(shape, wanted, strict=True))
        ):
            raise InputError(
                f"Its {role} has the shape {tuple(shape)}, but its weights call for "
                f"({', '.join(map(str, wanted))}). If it is PyTorch's export of an LSTM with "
                "proj_size, which loses the projection, import the state dict."
            )


def check_start(role: str, constant: Array | None) -> None:
    if constant is not None and constant.any():
        raise InputError(
            f"Its {role} is fixed at values other than zero, which is not supported. "
            "Make it an input of the graph, and pass it as the state."
        )


def _variant(operator: str, attribute: Attributes, directions: int, peepholes: bool) -> Variant:
    family, parts = operator.lower(), OPERATORS[operator]
    if operator == "GRU" and not attribute("linear_before_reset"):
        family = "gru_classic"
    activations = _activations(attribute, list(parts.values()) * directions)
    # The specification's default for an RNN names two activations, even in one direction.
    first = activations[: len(parts)]
    if len(first) < len(parts) or activations not in (first * directions, first * 2):
        raise InputError(
            f"The activations {', '.join(map(str, activations))} are not supported: "
            f"each direction needs the same {len(parts)}."
        )
    clip = attribute("clip")
    return Variant(
        family,
        clip=None if clip is None else number("clip", clip),
        peepholes=peepholes,
        coupled=operator == "LSTM" and bool(attribute("input_forget")),
        **dict[str, Any](zip(parts, first, strict=True)),
    )


def _activations(attribute: Attributes, usual: list[bytes]) -> list[Activation]:
    """Each takes the numbers that it needs from the front of two lists."""
    given = {key: list(attribute(f"activation_{key}", ())) for key in ("alpha", "beta")}
    found = []
    for name in map(bytes.decode, attribute("activations", usual)):
        if name.lower() not in ACTIVATIONS:
            raise InputError(f"The activation {name!r} is not supported.")
        ours, defaults = ACTIVATIONS[name.lower()]
        numbers = {key: given[key].pop(0) if given[key] else defaults[key] for key in defaults}
        if lacking := [key for key, value in numbers.items() if value is None]:
            raise InputError(f"The activation {name} needs an activation_{lacking[0]}.")
        found.append(Activation(ours, tuple(numbers.values())))  # type: ignore[arg-type]
    if spare := [key for key, left in given.items() if any(left)]:
        raise InputError(f"activation_{spare[0]} has more numbers than the activations take.")
    return found
