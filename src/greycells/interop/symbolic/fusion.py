"""Turn part of a trace into one `Frame`: fuse its arithmetic, and lay each result out in memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from greycells.backends.protocol import Array
from greycells.exports.blocks import Weights
from greycells.graph.node import Node, ordered, substitute
from greycells.interop.limits import check_count
from greycells.interop.symbolic.sources import Source, Sources
from greycells.networks import operations as ops
from greycells.networks.operations.elementwise import argument
from greycells.networks.operations.instructions import MAX_INSTRUCTIONS, Instruction, Map, Product

MOST_ARGUMENTS, MOST_TERMS = 16, 64  # of fused arithmetic


def frame_of(
    sources: Sources,
    computed: Sequence[Source],
    given: Array,
    states: Mapping[str, Source],
    results: Array,
) -> tuple[ops.Frame, Weights]:
    """A frame that computes these sources from constants, the `given` addresses and the states."""
    fused = _fused(sources, computed, results)
    check_count("operations in a frame", len(fused), MAX_INSTRUCTIONS)
    read = np.concatenate([np.zeros(1, np.int32), results, *(s.operands.ravel() for s, _ in fused)])
    constants = [s for s in sources.owners(read) if s.kind == "constant"]
    fixed, vectors = ([s for s in constants if bool(s.name) == learned] for learned in (0, 1))
    before = [
        *(s.addresses for s in fixed + vectors),
        given,
        *(s.addresses for s in states.values()),
    ]
    places = np.full(sources[-1].start + sources[-1].width, -1, np.int32)
    top = sum(map(len, before))
    places[np.concatenate(before)] = np.arange(top)
    first_variable = top - sum(map(len, before[len(constants) :]))

    instructions: list[Instruction] = []
    weights: Weights = {source.name: source.array.ravel() for source in vectors}
    for source, addresses in fused:
        operands = places[source.operands]
        if source.kind == "product":
            instructions.append(Product(operands.copy(), source.name, source.array.shape[1]))
            weights[source.name] = source.array.reshape(-1, operands.shape[2])
        else:
            order = _best_order(operands, first_variable)
            addresses, operands = addresses[order], operands[order].transpose(1, 2, 0).copy()
            assert isinstance(source.detail, Node)
            loads = list(map(argument, range(len(operands))))
            terms = ops.Elementwise.of(source.detail, loads).terms
            instructions.append(Map(operands, terms, "max" if source.kind == "maximum" else "sum"))
        places[addresses] = np.arange(top, top := top + len(addresses))
    frame = ops.Frame(
        "",
        np.concatenate([source.array.ravel() for source in fixed], dtype=np.float32),
        {source.name: source.width for source in vectors},
        len(given),
        {name: source.width for name, source in states.items()},
        tuple(instructions),
        places[results],
    )
    return frame, weights


def _fused(
    sources: Sources, computed: Sequence[Source], results: Array
) -> list[tuple[Source, Array]]:
    """What is left to compute, and the addresses that each result still stands for."""
    reads = np.zeros(sources[-1].start + sources[-1].width, np.int32)
    np.add.at(reads, results, 1)
    live: dict[int, Source] = {}
    for source in reversed(computed):
        if (is_read := reads[source.addresses] > 0).any():
            live[source.start] = source = source if source.kind == "product" else _distinct(source)
            read = source.operands if source.kind == "product" else source.operands[is_read]
            np.add.at(reads, read, 1)
    found = []
    for source in list(live.values()):
        if not (is_read := reads[source.addresses] > 0).any():
            continue
        if source.kind == "product":
            found.append((source, source.addresses))
            continue
        fused = replace(source, operands=source.operands[is_read])
        while (larger := _with_argument_inlined(sources, live, fused, reads)) is not None:
            fused = larger
        found.append((fused, source.addresses[is_read]))
    return found[::-1]


def _with_argument_inlined(
    sources: Sources, live: dict[int, Source], reader: Source, reads: Array
) -> Source | None:
    """The reader with one more argument inlined: the latest that nothing else reads, if any."""
    operands = reader.operands
    for place in np.argsort(-operands[0, :, 0]):
        addresses = operands[:, place]
        producer = live.get(sources.at(addresses.min()).start)
        if producer is None or producer.kind != "map" or producer.operands.shape[2] > 1:
            continue
        if addresses.max() >= producer.start + producer.width or (reads[addresses] != 1).any():
            continue
        expression = _inlined(reader.detail, int(place), producer.detail, operands.shape[1])
        taken = producer.operands[addresses - producer.start, :, 0].swapaxes(1, 2)
        whole = np.concatenate([operands, taken], axis=1)
        larger = _distinct(replace(reader, operands=whole, detail=expression))
        if larger.operands.shape[1] <= MOST_ARGUMENTS and len(ordered([expression])) <= MOST_TERMS:
            np.subtract.at(reads, whole, 1)
            np.add.at(reads, larger.operands, 1)
            return larger
    return None


def _distinct(source: Source) -> Source:
    """Without arguments that are unused, or the same as an earlier one."""
    firsts: dict[bytes, int] = {}
    same = {
        place: firsts.setdefault(source.operands[:, place].tobytes(), place)
        for place in _places_read(source.detail)
    }
    kept = list(firsts.values())
    moves = tuple((place, kept.index(first)) for place, first in same.items())
    return replace(
        source, operands=source.operands[:, kept], detail=_renumbered(source.detail, moves)
    )


# Every step of an unrolled layer has the same expressions, so their rewrites are cached.


@lru_cache(maxsize=1024)
def _places_read(expression: Node) -> list[int]:
    return [node.detail for node in ordered([expression]) if node.op == "load"] or [0]


@lru_cache(maxsize=1024)
def _renumbered(expression: Node, moves: tuple[tuple[int, int], ...]) -> Node:
    """`moves` has each argument's old and new place."""
    return substitute([expression], {argument(old): argument(new) for old, new in moves})[0]


@lru_cache(maxsize=1024)
def _inlined(outer: Node, place: int, inner: Node, count: int) -> Node:
    """`inner` in place of an argument of `outer`. Its arguments follow the outer `count`."""
    inner = _renumbered(inner, tuple((old, count + old) for old in _places_read(inner)))
    return substitute([outer], {argument(place): inner})[0]


def _best_order(operands: Array, first_variable: int) -> Array:
    """The order of a map's elements that reads memory with the fewest jumps."""
    variables = operands.reshape(len(operands), -1)
    variables = variables[:, variables.max(axis=0) >= first_variable]
    if not variables.size:
        return np.arange(len(operands))
    leaders = variables.T[:: max(1, variables.shape[1] // 8)]
    orders = [np.arange(len(operands)), *(np.argsort(each, kind="stable") for each in leaders)]
    return min(orders, key=lambda order: int((np.diff(variables[order], axis=0) != 1).sum()))
