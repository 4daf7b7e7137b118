"""Everyday array work, on any backend."""

import numpy as np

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


@formula
def multiply(array: Node, other: Node) -> Node:
    return array * other


def zeros(backend: Backend, *shape: int) -> Array:
    return backend.full(0.0, *shape)


def copied(backend: Backend, source: Array) -> Array:
    array = backend.empty(*source.shape)
    backend.apply(copy, array, source)
    return array


def contiguous(backend: Backend, array: Array) -> Array:
    """So that it can be reshaped. NumPy's own copy would be missing from a recorded step."""
    has_gaps = isinstance(array, np.ndarray) and not array.flags.c_contiguous
    return copied(backend, array) if has_gaps else array
