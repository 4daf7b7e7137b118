"""The order in which a state dict's modules run: as asked, as declared, or the one that fits."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from greycells.errors import InputError, spelled
from greycells.interop.from_state_dict.modules import Module

MOST_ORDERS = 5_040  # that are tried: every order of seven modules
_USUAL = ("embedding", "recurrent", "dense")
_EMBEDDING_NAMES = re.compile(r"(?<!un)emb|encoder|lookup|wte", re.IGNORECASE)

Order = tuple[Module, ...]


def in_order(modules: Sequence[Module], asked: Sequence[str] | None) -> Order:
    """From the input to the output, with the embedding told from the dense layers."""
    if asked is not None:
        return _as_asked(modules, asked)
    # PyTorch declares weight_ih first. Where it is not, the keys were sorted, as safetensors does.
    is_declared = all(next(iter(m.tensors)).startswith("weight_ih") for m in modules if m.levels)
    modules = _with_embedding(modules, is_declared)
    if is_declared and _fits(modules):
        return modules
    orders = _fitting_orders(modules)
    if len(orders) == 1:
        return orders[0]
    # The usual order is safe if the others read another input size: a wrong choice could not run.
    usual = [order for order in orders if _is_usual(order)]
    if len(usual) == 1 and sum(o[0].inputs == usual[0][0].inputs for o in orders) == 1:
        return usual[0]
    if orders:
        first, second = (" -> ".join(repr(m.name) for m in order) for order in orders[:2])
        raise _ambiguous(f"both {first} and {second} fit")
    sizes = ", ".join(f"{m.name!r} ({m.inputs or 'tokens'} -> {m.outputs})" for m in modules)
    raise InputError(
        f"Its modules do not make one chain: {sizes}. "
        f"Name those that are not part of it with {spelled('ignore')}, or give their order with "
        f"{spelled('order')}."
    )


def _as_asked(modules: Sequence[Module], asked: Sequence[str]) -> Order:
    by_name = {module.name: module for module in modules}
    if sorted(asked) != sorted(by_name):
        raise InputError(
            f"{spelled('order')} must name each of {', '.join(map(repr, by_name))} once."
        )
    first, *rest = (by_name[name] for name in asked)
    is_embedding = rest and any(_embedding_evidence(first, rest[:1], is_first=True))
    return _as_embedding(first) if is_embedding else first, *rest


def _fitting_orders(modules: Sequence[Module]) -> list[Order]:
    """Every order that the sizes allow, and in which numbered modules keep their places."""
    before = {m.name: {o.name for o in modules if _is_numbered_before(o, m)} for m in modules}

    def longer(order: Order) -> list[Order]:
        placed = {module.name for module in order}
        fitting = [m for m in modules if not order or m.inputs == order[-1].outputs]
        return [(*order, m) for m in fitting if m.name not in placed and before[m.name] <= placed]

    orders: list[Order] = [()]
    for _ in modules:
        orders, shorter = [], orders
        for order in shorter:
            orders += longer(order)
            if len(orders) > MOST_ORDERS:
                raise _ambiguous("many of them have the same sizes")
    return orders


def _is_numbered_before(first: Module, second: Module) -> bool:
    """As "head.2" is before "head.10", in one Sequential or ModuleList."""
    parts = zip(first.name.split("."), second.name.split("."), strict=False)
    a, b = next(((a, b) for a, b in parts if a != b), ("", ""))
    return a.isdecimal() and b.isdecimal() and int(a) < int(b)


def _fits(order: Order) -> bool:
    return all(a.outputs == b.inputs for a, b in pairwise(order))


def _is_usual(order: Order) -> bool:
    """Embedding, recurrent, dense. A batch norm has no usual place."""
    places = [_USUAL.index(module.kind) for module in order if module.kind in _USUAL]
    return len(places) == len(order) and places == sorted(places)


def _with_embedding(modules: Sequence[Module], is_declared: bool) -> Order:
    def evidence(module: Module) -> tuple[bool, ...]:
        others = [other for other in modules if other is not module]
        is_lowest = all(_is_numbered_before(module, other) for other in others)
        is_first = module is modules[0] if is_declared else is_lowest
        return _embedding_evidence(module, others, is_first)

    if not any(strongest := evidence(table := max(modules, key=evidence))):
        return tuple(modules)
    for rival in (module for module in modules if evidence(module) == strongest):
        if not np.array_equal(rival.tensors["weight"], table.tensors["weight"]):
            raise _ambiguous(f"either {table.name!r} or {rival.name!r} may be the embedding")
    return tuple(_as_embedding(module) if module is table else module for module in modules)


def _embedding_evidence(
    module: Module, others: Sequence[Module], is_first: bool
) -> tuple[bool, ...]:
    """The strongest first. An embedding's weight looks just like a dense layer without a bias."""
    read, given = {other.inputs for other in others}, {other.outputs for other in others}
    if module.kind != "dense" or "bias" in module.tensors or module.inputs not in read:
        return ()
    feeds_none = module.outputs not in read
    return (
        feeds_none and module.inputs not in given,  # as a dense layer, it would fit nowhere
        bool(_EMBEDDING_NAMES.search(module.name)),
        feeds_none and is_first,
    )


def _as_embedding(module: Module) -> Module:
    return replace(module, kind="embedding", inputs=0, outputs=module.inputs)


def _ambiguous(reason: str) -> InputError:
    return InputError(
        f"It does not say in which order its modules run, and {reason}. "
        f"Name them from the input to the output with {spelled('order')}."
    )
