"""The graph of a network that version 1 listed as links, one after the other.

A link is only a description: it has sizes, but no weights.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from greycells.checks import one_of, whole_number
from greycells.errors import InputError
from greycells.graph.cell import MAX_SIZE, Cell
from greycells.graph.node import Node
from greycells.layers.stack import MAX_LAYERS
from greycells.networks import operations as ops
from greycells.networks.activations import Activation, Softmax
from greycells.networks.builder import applied
from greycells.networks.graph import Graph
from greycells.networks.language import NetworkParameters
from greycells.networks.operations.elementwise import argument
from greycells.networks.operations.embedding import MOST_IN_TABLE
from greycells.networks.tracing import trace

MAX_LINKS = 256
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
    """Add the network's input; of a wider input, the first features."""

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


def _check_order(links: Sequence[Link]) -> None:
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


def graph_of(links: Sequence[Link], input_size: int) -> Graph:
    """After an embedding, `input_size` is left unused."""
    whole_number("The number of layers", len(links), 0, MAX_LINKS)
    _check_order(links)

    def layers(p: NetworkParameters, x: Node) -> Node:
        y = x
        for before, link, prefix in zip([None, *links], links, prefixes(links), strict=False):
            y = _through(p, link, prefix.removesuffix("."), before, x, y)
        return y

    if isinstance(links[0], Lookup):
        return trace(layers, {"x": ops.Input(links[0].tokens, "tokens")})
    return trace(layers, {"x": ops.Input(whole_number("input_size", input_size, most=MAX_SIZE))})


def _through(
    p: NetworkParameters, link: Link, name: str, before: Link | None, x: Node, y: Node
) -> Node:
    """`x` is the network's input, and `y` the result of the link before."""
    match link:
        case Lookup(tokens, size, skips_zero):
            table = ops.Embedding(name, tokens, size, sparse=tokens > MOST_IN_TABLE)
            return p.layer(table, applied(ops.SkipZeros(), y) if skips_zero else y)
        case Recurrence(cell, size, layers, direction):
            return p.layer(
                ops.Recurrence.of(name, cell, size, layers=layers, direction=direction), y
            )
        case Affine(size):
            return p.layer(ops.Linear(name, size), y)
        case Activation() | Softmax():
            return link.as_layer(y)
        case Flip():
            return applied(ops.Flip(), y)
        case LastStep():
            return applied(ops.Last(), y)
        case FinalOutput():
            assert isinstance(before, Recurrence)
            halves = {"forward": 0, "both": 1, "reverse": 2}[before.direction]
            return applied(ops.Last(reversed=halves * p.width(y) // 2), y)
        case AddInput():
            if p.width(y) > p.width(x):
                raise InputError(
                    f"The input cannot be added to the output: it has {p.width(x)} features, "
                    f"and the output {p.width(y)}. Leave the skip connection out."
                )
            terms = argument(0), argument(1)
            total = ops.Elementwise.of(terms[0] + terms[1], terms, str(link))
            return applied(total, y, x if p.width(x) == p.width(y) else x[: p.width(y)])
