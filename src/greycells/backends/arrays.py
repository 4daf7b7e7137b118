"""Everyday array work, on any backend."""

from greycells.backends.protocol import Array, Backend
from greycells.graph.formula import formula
from greycells.graph.node import Node


@formula
def fill(array: Node, *, value: Node) -> Node:
    return value


@formula
def copy(array: Node, source: Node) -> Node:
    return source


@formula
def add(array: Node, other: Node) -> Node:
    return array + other


def full(backend: Backend, value: float, *shape: int) -> Array:
    array = backend.empty(*shape)
    if array.size < 16_384:  # quicker than starting a kernel
        array.fill(value)
    else:
        backend.apply(fill, array.reshape(-1), value)
    return array


def zeros(backend: Backend, *shape: int) -> Array:
    return full(backend, 0.0, *shape)


def copied(backend: Backend, source: Array) -> Array:
    array = backend.empty(*source.shape)
    backend.apply(copy, array, source)
    return array
