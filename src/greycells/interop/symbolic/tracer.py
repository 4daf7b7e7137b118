"""Record what is computed from symbols, and check that every step of every sequence does the same.

A trace is of an example: so many sequences of so many steps, or one frame. An element's serial
number says which source, sequence, step and feature it belongs to.
"""

import re
from collections.abc import Hashable
from copy import copy
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.exports.blocks import Weights
from greycells.graph.node import Node
from greycells.interop.limits import Budget, check_count
from greycells.interop.symbolic.sources import SEQUENCE, SHARED, TIME, Source, Sources
from greycells.interop.symbolic.symbol import LARGEST, Symbol, Value
from greycells.networks import operations as ops

MAX_SOURCES = 50_000
MAX_LOCATED = 2**25  # ids at once, each of which takes some 50 bytes meanwhile
ID = np.int32
ZERO, PAST_END = 0, 1  # two ids: of zero, and of whatever is computed past a sequence's end
_STEPS_DIFFER = "It does not treat every step of every sequence alike, as a network does."


class Located(NamedTuple):
    """Where each of some ids lies. A value without steps is at step 0."""

    axis: Array
    sequence: Array
    step: Array
    address: Array


class Tracer:
    """`scope` begins the names of the weights that are made next."""

    def __init__(self, budget: Budget, batch: int = 1, steps: int = 0) -> None:
        self.budget, self.batch, self.is_frame = budget, batch, not steps
        self.sources, self.scope = Sources(), "frame"
        self.steps = [1, 1, steps or 1]  # on each axis
        self.known: dict[Hashable, Any] = {}  # a cache, so that equal things are made once
        self._table = np.zeros((4, MAX_SOURCES), ID)  # first id, width, axis, first address
        self._count, self._lookups = 0, copy(budget)  # a budget for time, not memory
        self.add(Source("constant", 1, SHARED, array=np.zeros(1)))
        self.add(Source("opaque", 1, SHARED, "It reads past the end of a sequence."))

    def add(self, source: Source) -> Symbol:
        """(batch, steps, width); or a single row if it is shared."""
        check_count("operations", len(self.sources) + 1, MAX_SOURCES)
        shape = self.batch if source.axis else 1, self.steps[source.axis], source.width
        first, last = self._count, self.sources[-1] if self.sources else None
        source.start = last.start + last.width if last else 0
        self._count += self.budget.spend("Its result", shape)
        self._table[:, len(self.sources)] = first, source.width, source.axis, source.start
        self.sources.append(source)
        self.known[source] = Symbol(self, np.arange(first, self._count, dtype=ID).reshape(shape))
        return self.symbol(source)

    def symbol(self, source: Source) -> Symbol:
        found: Symbol = self.known[source]
        return found

    def input(self, name: str, width: int) -> Symbol:
        """(batch, steps, width)"""
        return self.add(Source("input", width, TIME, name))

    def tokens(self, name: str) -> Symbol:
        """(batch, steps) ids, for an `embedding`."""
        return self.add(Source("input", 1, TIME, name, detail=0))[..., 0]

    def opaque(self, reason: str, *shape: int) -> Symbol:
        """A value that may be rearranged. Computing with it is refused, for this `reason`."""
        self.budget.spend("Its result", shape)
        only = self.add(Source("opaque", 1, SHARED, reason)).ids.flat[0]
        return Symbol(self, np.full(shape, only))

    def lifted(self, value: Value) -> Symbol:
        """A constant as a symbol that is not trainable."""
        if isinstance(value, Symbol):
            return value
        self.budget.spend("A constant", np.shape(value))
        if np.isnan(numbers := np.asarray(value, np.float64)).any():
            raise InputError("A constant is not a number (NaN).")
        if not numbers.any():
            return Symbol(self, np.full(numbers.shape, ZERO, ID))
        return self._constant(numbers.clip(-LARGEST, LARGEST), "")

    def learned(self, value: Value, role: str) -> Symbol:
        """A constant as a weight. Equal ones in one scope are one weight."""
        if isinstance(value, Symbol):
            return value
        return self._constant(value, self._named(value, role))

    def _constant(self, array: Array, name: str) -> Symbol:
        if (key := name or _digest(array)) not in self.known:
            self.known[key] = self.add(Source("constant", array.size, SHARED, name, array=array))
        found: Symbol = self.known[key]
        return found.reshape(array.shape)

    def _named(self, array: Array, role: str) -> str:
        self.budget.spend("A weight", [array.size // 16])  # to compare it
        stem = re.sub(r"[^\w.]+", "_", self.scope, flags=re.ASCII).strip("_.")[-150:] or "frame"
        variants = self.known.setdefault((stem, role), {})
        number = variants.setdefault(_digest(array), len(variants))
        return f"{stem}.{role}_{number}" if number else f"{stem}.{role}"

    def located(self, ids: Array) -> Located:
        check_count("numbers in one operation's inputs", ids.size, MAX_LOCATED)
        self._lookups.check("An index map", ids.shape)
        self._lookups.spend("An index map", [ids.size // 16])
        firsts = self._table[0, : len(self.sources)]
        low, high = firsts.searchsorted([ids.min(initial=self._count), ids.max(initial=0)], "right")
        owners = low if low == high else firsts.searchsorted(ids, "right")
        first, width, axis, start = self._table[:, owners - 1]
        row = (offset := ids - first) // width
        sequence = row // (steps := np.array(self.steps, ID)[axis])
        axis = np.broadcast_to(axis, ids.shape)
        return Located(axis, sequence, row - sequence * steps, start + offset - row * width)

    def mapped(self, expression: Node, ids: Array, kind: Any = "map", label: str = "") -> Value:
        """An expression of (..., arguments, depth) ids, reduced over the depth, is (...)."""
        if not ids.size:
            return np.zeros(ids.shape[:-2])
        rows = self.by_row(ids.reshape(-1, ids.shape[-2] * ids.shape[-1]))
        operands = rows.addresses.reshape(-1, *ids.shape[-2:])
        result = self.add(
            Source(kind, len(operands), rows.axis, label, operands, detail=expression)
        )
        return Symbol(self, rows.restored(result.ids).reshape(ids.shape[:-2]))

    def product(self, x: Symbol, matrices: Array) -> Symbol:
        """(..., groups, depth) times learned (groups, columns, depth) is (..., groups, columns)."""
        groups, columns, depth = matrices.shape
        if x.shape[-2:] != (groups, depth):
            raise InputError(f"It reads {depth} features, but is given {x.shape[-1]}.")
        rows = self.by_row(x.ids.reshape(-1, groups * depth))
        operands = rows.addresses.reshape(-1, groups, depth).swapaxes(0, 1)
        size, name = operands[..., 0].size * columns, self._named(matrices, "weight")
        ids = self.add(Source("product", size, rows.axis, name, operands, matrices)).ids
        ids = ids.reshape(-1, groups, len(rows.addresses), columns).swapaxes(1, 2)
        return Symbol(self, rows.restored(ids).reshape(*x.shape[:-1], columns))

    def by_row(self, ids: Array) -> "Rows":
        """Sort (items, operands) ids by their step, check that all steps agree, and keep one."""
        if self.is_frame:
            self.budget.spend("An index map", ids.shape)
            return Rows(TIME, ids, np.arange(len(ids)), len(ids))
        is_real = (ids != PAST_END).all(axis=1)
        if not is_real.any():
            raise InputError(self.sources[PAST_END].name)
        at = self.located(ids[is_real])
        if self._reads_last_steps(at):
            return self.by_row(self.last_steps(ids))
        axis = int(at.axis.max())
        row = np.where(at.axis == axis, at.sequence * self.steps[axis] + at.step, -1)
        own = row.max(axis=1, keepdims=True)
        is_alike = np.select(
            [at.axis == axis, at.axis == SEQUENCE],
            [row == own, at.sequence == own // self.steps[axis]],
            at.axis == SHARED,
        )
        order = np.argsort(own[:, 0], kind="stable")
        count = 1 if axis == SHARED else self.batch * self.steps[axis]
        items = len(order) // count
        if not (is_alike.all() and np.array_equal(own[order, 0], np.arange(count).repeat(items))):
            raise InputError(_STEPS_DIFFER)
        addresses = at.address[order].reshape(count, items, -1)
        if (addresses != addresses[0]).any():
            raise InputError(_STEPS_DIFFER)
        self.check_readable(addresses[0])
        return Rows(axis, addresses[0], np.flatnonzero(is_real)[order], len(ids))

    def check_readable(self, addresses: Array) -> None:
        for owner in self.sources.owners(addresses):
            if owner.kind == "opaque":
                raise InputError(owner.name)

    def _reads_last_steps(self, at: Located) -> bool:
        last = np.array(self.steps, ID)[at.axis] - 1
        return bool(last.any() and (at.step == last).all())

    def last_steps(self, ids: Array) -> Array:
        """The same elements, which are of last steps, as values for their sequences."""
        at, ids = self.located(ids), ids.copy()
        for owner in self.sources.owners(at.address[at.axis >= TIME]):
            feature = at.address - owner.start
            own = (feature >= 0) & (feature < owner.width)
            last = self.layer(ops.Last(), owner.addresses, owner.width, SEQUENCE, "last step")
            ids[own] = last.ids[at.sequence[own], 0, feature[own]]
        return ids

    def in_order(self, x: Symbol) -> tuple[int, Array] | None:
        """The axis and the features of (batch, steps, features); None unless that is what it is."""
        at = self.located(x.ids)
        axis = int(at.axis.max())
        if self.is_frame or axis < TIME or x.shape[:2] != (self.batch, self.steps[axis]):
            return None
        sequences, steps = np.indices((*x.shape[:2], 1), sparse=True)[:2]
        is_own = (at.axis == SHARED) | (at.sequence == sequences)
        for order in steps, steps[:, ::-1]:
            if (is_own & ((at.axis != axis) | (at.step == order))).all():
                features = self.by_row(x.ids.reshape(-1, x.shape[2])).addresses[0]
                if order is not steps:
                    flipped = self.layer(ops.Flip(), features, features.size, axis)
                    features = self.located(flipped.ids[0, 0]).address
                return axis, features
        return None

    def layer(
        self,
        operation: ops.Operation,
        features: Array,
        width: int,
        axis: int,
        name: str = "",
        weights: Weights | None = None,
    ) -> Symbol:
        """An operation on whole sequences, which is given a name of its own later."""
        key = len(self.sources) if weights else (repr(operation), name, features.tobytes())
        if key not in self.known:
            self.budget.spend("A weight", [sum(map(np.size, (weights or {}).values()))])
            source = Source("layer", width, axis, name, features, detail=operation)
            source.weights = weights or {}
            self.known[key] = self.add(source)
        found: Symbol = self.known[key]
        return found


class Rows(NamedTuple):
    """What `by_row` finds."""

    axis: int
    addresses: Array  # (one step's items, operands)
    places: Array  # of all steps' items, among those that were given
    total: int  # items that were given

    def restored(self, results: Array) -> Array:
        """From each item's results, step after step, to the order in which the items came."""
        results = results.reshape(len(self.places), -1)
        ids = np.full((self.total, results.shape[1]), PAST_END, ID)
        ids[self.places] = results
        return ids


def _digest(array: Array) -> tuple[object, ...]:
    return array.shape, sha256(np.asarray(array, np.float32).tobytes()).digest()
