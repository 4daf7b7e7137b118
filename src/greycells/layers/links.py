"""What a chain is made of. A link is only a description: it has sizes, but no weights."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from greycells.checks import one_of, whole_number
from greycells.errors import InputError
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.graph.serialising import cell_from_json, cell_to_json
from greycells.layers.activations import Activation
from greycells.layers.stack import MAX_LAYERS

MAX_TOKENS = 2**24


@dataclass(frozen=True)
class Lookup:
    """An embedding. With `skips_zero`, token 0 is taken out, and the steps after it close up."""

    tokens: int
    size: int
    skips_zero: bool = False

    def __post_init__(self) -> None:
        whole_number("The number of tokens", self.tokens, most=MAX_TOKENS)
        whole_number("An embedding's size", self.size, most=MAX_SIZE)

    def __str__(self) -> str:
        skipping = ", skipping token 0" if self.skips_zero else ""
        return f"embedding({self.tokens} x {self.size}{skipping})"


@dataclass(frozen=True)
class Recurrence:
    """A stack of one cell. Whichever way it reads, its outputs are in the input's order."""

    cell: Cell
    hidden_size: int
    layers: int = 1
    direction: str = "forward"

    def __post_init__(self) -> None:
        whole_number("hidden_size", self.hidden_size, most=MAX_SIZE)
        whole_number("layers", self.layers, most=MAX_LAYERS)
        one_of("direction", self.direction, ("forward", "reverse", "both"))

    def __str__(self) -> str:
        layers = f", {self.layers} layers" if self.layers > 1 else ""
        direction = {"forward": "", "reverse": ", reverse", "both": ", bidirectional"}
        return f"{self.cell.name}({self.hidden_size}{layers}{direction[self.direction]})"


@dataclass(frozen=True)
class Affine:
    """A dense layer."""

    size: int

    def __post_init__(self) -> None:
        whole_number("A dense layer's size", self.size, most=MAX_TOKENS)

    def __str__(self) -> str:
        return f"dense({self.size})"


@dataclass(frozen=True)
class Softmax:
    log: bool = False

    def __str__(self) -> str:
        return "log_softmax" if self.log else "softmax"


@dataclass(frozen=True)
class Flip:
    """Each sequence's steps, last first."""

    def __str__(self) -> str:
        return "flip time"


@dataclass(frozen=True)
class LastStep:
    """Only each sequence's last step goes on."""

    def __str__(self) -> str:
        return "last step"


@dataclass(frozen=True)
class FinalOutput:
    """Only what the recurrence before it ended on goes on: for a reverse pass, the first step."""

    def __str__(self) -> str:
        return "final output"


@dataclass(frozen=True)
class AddInput:
    """Add the chain's input; of a wider input, the first features."""

    def __str__(self) -> str:
        return "add input"


Link = (
    Lookup | Recurrence | Affine | Activation | Softmax | Flip | LastStep | FinalOutput | AddInput
)

_KINDS: dict[type, str] = {
    Lookup: "embedding",
    Recurrence: "recurrent",
    Affine: "dense",
    Activation: "activation",
    Softmax: "softmax",
    Flip: "flip",
    LastStep: "last_step",
    FinalOutput: "final_output",
    AddInput: "add_input",
}


def prefixes(links: Sequence[Link]) -> list[str]:
    """How the names of each link's weights start: "dense.", then "dense_1." and so on.

    The first recurrence has none, so that its names are those of a `Recurrent`.
    """
    seen: Counter[str] = Counter()
    found = []
    for kind in (_KINDS[type(link)] for link in links):
        if seen[kind]:
            found.append(f"{kind}_{seen[kind]}.")
        else:
            found.append("" if kind == "recurrent" else f"{kind}.")
        seen[kind] += 1
    return found


def check_order(links: Sequence[Link]) -> None:
    """Refuse a link that cannot stand where it does."""
    has_time = True
    for before, link in zip([None, *links], links, strict=False):
        needs_time = isinstance(link, Recurrence | Flip | LastStep | AddInput)
        if (
            (needs_time and not has_time)
            or (isinstance(link, Lookup) and before is not None)
            or (isinstance(link, FinalOutput) and not isinstance(before, Recurrence))
            or (isinstance(link, AddInput) and isinstance(links[0], Lookup))
        ):
            raise InputError(f"'{link}' cannot come where it does in {outline(links)}.")
        has_time &= not isinstance(link, LastStep | FinalOutput)
    if not any(isinstance(link, Recurrence) for link in links):
        raise InputError(f"There is no recurrent layer in {outline(links) or 'the network'}.")
    if has_time and isinstance(links[0], Lookup) and links[0].skips_zero:
        raise InputError(
            "An embedding can skip token 0 only in a network that gives one result for each "
            "sequence. Pass lengths instead."
        )


def outline(links: Sequence[Link]) -> str:
    return " -> ".join(map(str, links))


def link_to_json(link: Link) -> dict[str, Any]:
    cell = {"cell": cell_to_json(link.cell)} if isinstance(link, Recurrence) else {}
    return {"kind": _KINDS[type(link)], **vars(link), **cell}


def link_from_json(data: dict[str, Any]) -> Link:
    fields = {**data}
    if "cell" in fields:
        fields["cell"] = cell_from_json(fields["cell"])
    classes = {name: kind for kind, name in _KINDS.items()}
    return classes[fields.pop("kind")](**fields)
