"""Run a graph on symbols and constants, so that what is fixed folds away and the rest is traced."""

import re
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from greycells.errors import InputError
from greycells.graph.operations import if_positive
from greycells.interop.from_onnx import arithmetic, layers, lists, signals  # noqa: F401  (they add their rules)
from greycells.interop.from_onnx.calls import RULES, Call, constant
from greycells.interop.from_onnx.file import STANDARD_DOMAINS, OnnxFile, title_of
from greycells.interop.from_onnx.lengths import LengthCheck
from greycells.interop.from_onnx.movement import MOVES
from greycells.interop.from_onnx.recurrent import (
    FIXED_LENGTHS,
    OPERATORS,
    RecurrentNode,
    check_start,
)
from greycells.interop.limits import Budget
from greycells.interop.refusals import at
from greycells.interop.symbolic.functions import is_time
from greycells.interop.symbolic.recurrent import (
    runs_over_time,
    scanned,
    scanned_in_parallel,
    unrolled,
)
from greycells.interop.symbolic.symbol import Symbol, Value, apply, moved, rearranged
from greycells.interop.symbolic.tracer import Tracer

MAX_CALLS = 50_000  # of nodes, where each iteration of a loop counts
EVERY_OPERATOR = sorted({*RULES, *OPERATORS, "If", "Loop", "Scan"})

Scope = ChainMap[str, Value]


def operator_list() -> str:
    """For the manual."""
    marked = (f"`{name}`{'†' * (name in arithmetic.ON_CONSTANTS)}" for name in EVERY_OPERATOR)
    return ", ".join(marked)


def unknown_operators(file: OnnxFile) -> list[str]:
    names = (
        node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"
        for node in file.every_node
    )
    return sorted({*names} - {*EVERY_OPERATOR})


def run_rule(node: onnx.NodeProto, call: Call, inputs: Sequence[Value]) -> list[Value]:
    """A rule's results, each a symbol or an array."""
    if node.op_type not in {*MOVES, "Shape", "Size"}:  # reading takes time too
        call.budget.spend("Its input", [sum(getattr(x, "size", 0) for x in inputs) // 64])
    before = call.budget.left
    try:
        results = RULES[node.op_type](call, *inputs)
    except (IndexError, ValueError, TypeError, AttributeError, ArithmeticError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"Its inputs or attributes do not fit ({error}).") from error
    results = results if isinstance(results, list) else [results]
    found = [y if isinstance(y, Symbol | tuple) else np.asarray(y) for y in results]
    uncounted = sum(len(y) if isinstance(y, tuple) else y.size for y in found)
    uncounted -= before - call.budget.left
    call.budget.spend("Its result", [max(uncounted, 0)])
    return found


class Interpreter:
    """One run of a graph.

    state_ids:   of the inputs that a network's call takes as its state or its lengths
    finals:      each (batch, directions, size) final state of each layer that ran over time
    has_lengths: for each such layer, whether it was given sequence_lens
    progress:    how far the run got, so that the best of several failures can be reported
    """

    def __init__(self, file: OnnxFile, tracer: Tracer, lengths: LengthCheck | None = None) -> None:
        self.file, self.tracer, self.lengths = file, tracer, lengths or LengthCheck()
        self.budget: Budget = tracer.budget
        self.state_ids: list[int] = []
        self.finals: list[list[Symbol]] = []
        self.has_lengths: set[bool] = set()
        self.calls = self.progress = 0
        self._tensors: dict[int, tuple[object, Value]] = {}

    def run(
        self, graph: onnx.GraphProto, given: dict[str, Value], outer: Scope | None = None
    ) -> list[Value]:
        """The graph's outputs."""
        self._count(len(graph.initializer) + len(graph.input) + len(graph.output))
        scope: Scope = (outer or ChainMap({"": None})).new_child()
        for tensor in graph.initializer:
            if id(tensor) not in self._tensors:
                self._tensors[id(tensor)] = tensor, self.file.array(tensor, self.budget)
            scope[tensor.name] = self._tensors[id(tensor)][1]
        scope.update(given)
        for node in graph.node:
            with at(title_of(node)):
                self._count(_parts(node))
                results = self._results(node, [_value(scope, name) for name in node.input], scope)
                if any(node.output[len(results) :]):
                    raise InputError(f"Its output {node.output[-1]!r} is not supported.")
                scope.update(
                    {name: y for name, y in zip(node.output, results, strict=False) if name}
                )
        return [_value(scope, output.name or "?") for output in graph.output]

    def _count(self, parts: int) -> None:
        self.calls, self.progress = self.calls + 1 + parts // 32, self.progress + 2
        if self.calls > MAX_CALLS:
            raise InputError(f"Its loops unroll into more than {MAX_CALLS:,} nodes, the limit.")

    def _results(self, node: onnx.NodeProto, inputs: list[Value], scope: Scope) -> list[Value]:
        if node.op_type not in EVERY_OPERATOR:
            raise InputError("This operator is not supported.")
        stored = (name for name, x in zip(node.input, inputs, strict=True) if _is_floats(x))
        name = next(stored, node.name or node.op_type)
        self.tracer.scope = re.sub(r"[./_](weight|bias|kernel)(:0)?$", "", name)
        is_nonlinear = self.lengths.checked(node.op_type, inputs)
        if node.op_type in OPERATORS:
            return self._recurrent(node, scope)
        with Call(node, self.file, self.budget) as call:
            match node.op_type:
                case "If":
                    return self._if(call, scope, *inputs)
                case "Loop":
                    return self._loop(call, scope, *inputs)
                case "Scan":
                    return self._scan(call, scope, *inputs)
            results = run_rule(node, call, inputs)
        return self.lengths.marked(results) if is_nonlinear else results

    def _if(self, call: Call, scope: Scope, condition: Value) -> list[Value]:
        """Where the input decides, both branches are computed."""
        branches = call("then_branch"), call("else_branch")
        if not isinstance(condition, Symbol):
            return self.run(branches[not condition.item()], {}, scope)
        pairs = list(zip(*(self.run(branch, {}, scope) for branch in branches), strict=True))
        if any(a.shape != b.shape for a, b in pairs):
            constant("condition", condition)
        return [apply(if_positive, condition.reshape(()), *pair) for pair in pairs]

    def _run_body(self, body: onnx.GraphProto, scope: Scope, inputs: list[Value]) -> list[Value]:
        if len(inputs) != len(body.input):
            raise InputError(f"Its body takes {len(body.input)} inputs, and not {len(inputs)}.")
        return self.run(body, {v.name: x for v, x in zip(body.input, inputs, strict=True)}, scope)

    def _loop(
        self, call: Call, scope: Scope, most: Value, condition: Value, *given: Value
    ) -> list[Value]:
        body, carried, iterations = call("body"), list(given), list[list[Value]]()
        most = np.inf if most is None else constant("trip count", most).item()
        is_counted, condition = (
            condition is None,
            np.array(True) if condition is None else condition,
        )
        while len(iterations) < most and (is_counted or constant("condition", condition).item()):
            condition, *results = self._run_body(
                body, scope, [np.array(len(iterations)), condition, *carried]
            )
            carried = results[: len(carried)]
            iterations.append(results[len(carried) :])
        return carried + [self._stacked(each, 0) for each in zip(*iterations, strict=True)]

    def _scan(self, call: Call, scope: Scope, *given: Value) -> list[Value]:
        if self.file.opset < 9:
            raise InputError("Its form before opset 9 is not supported.")
        body, count = call("body"), call("num_scan_inputs")
        carried, sequences, iterations = list(given[:-count]), [], []

        def layouts(side: str, count: int) -> Any:
            given = (call(f"scan_{side}_{what}") or [0] * count for what in ("axes", "directions"))
            return zip(*given, strict=True)

        for x, (axis, is_reversed) in zip(given[-count:], layouts("input", count), strict=True):
            sequences.append(moved(x, axis, 0)[:: -1 if is_reversed else 1])
        for step in range(len(sequences[0])):
            results = self._run_body(body, scope, [*carried, *(x[step, ...] for x in sequences)])
            carried = results[: len(carried)]
            iterations.append(results[len(carried) :])
        outputs = zip(
            zip(*iterations, strict=True), layouts("output", len(iterations[0])), strict=True
        )
        return carried + [
            self._stacked(y[:: -1 if back else 1], axis) for y, (axis, back) in outputs
        ]

    def _stacked(self, values: Sequence[Value], axis: int) -> Value:
        self.budget.spend("Its result", (len(values), values[0].size))
        return rearranged(lambda *parts: np.stack(parts, axis), *values)

    def _recurrent(self, node: onnx.NodeProto, scope: Scope) -> list[Value]:
        self._count(1_000)  # its cell is traced
        layer = RecurrentNode(
            node, lambda name: None if isinstance(scope[name], Symbol) else scope[name]
        )
        if (x := self.tracer.lifted(scope[layer.x])).ndim != 3 or x.shape[2] != layer.input_size:
            raise InputError(f"It reads {layer.input_size} features, but is given {x.shape}.")

        def batch_first(value: Value) -> Value:
            return value if layer.is_batch_first else value.swapaxes(0, 1)

        x, cell, reverse = batch_first(x), layer.variant.cell(), layer.direction == "reverse"
        lengths = scope[layer.lengths]
        if runs_over_time(x):
            self.progress += 1
            self._check_state_inputs(layer, scope, self.state_ids)
            lengths = None if isinstance(lengths, Symbol) else lengths
            y, *states = scanned(cell, layer.sides, x, reverse)
            self.finals.append(states)
        elif is_time(x, 1):
            self.progress += 1
            self._check_state_inputs(layer, scope, state_ids=[])
            y, *states = scanned_in_parallel(cell, layer.sides, x, reverse)
            self.finals.append([state[:0] for state in states])
        else:
            initial = []
            for role in ("initial_h", "initial_c")[: len(cell.states)]:
                given = scope[layer.starts.get(role, "")]
                layer.check_state_shape(role, None if given is None else given.shape)
                zeros = np.zeros((len(x), layer.directions, layer.hidden_size))
                initial.append(zeros if given is None else batch_first(given))
            y, *states = unrolled(cell, layer.sides, x, initial, reverse)
        if lengths is not None and (constant("sequence_lens", lengths) != x.shape[1]).any():
            raise InputError(FIXED_LENGTHS)
        return [y if layer.is_batch_first else y.transpose(1, 2, 0, 3), *map(batch_first, states)]

    def _check_state_inputs(self, layer: RecurrentNode, scope: Scope, state_ids: list[int]) -> None:
        self.has_lengths.add(isinstance(scope[layer.lengths], Symbol))
        for role, name in [*layer.starts.items(), ("sequence_lens", layer.lengths)]:
            is_symbol = isinstance(value := scope[name], Symbol)
            if role in layer.starts:
                layer.check_state_shape(
                    role, self.file.shape_of(name) if is_symbol else value.shape
                )
            if is_symbol and not np.isin(value.ids, state_ids).all():
                raise InputError(
                    f"Its {role} is not supported: it must be zero, or an input of the graph."
                )
            if role in layer.starts and not is_symbol:
                check_start(role, value)


def _parts(node: onnx.NodeProto) -> int:
    """The size of a node, since one with very many inputs or attributes counts as several."""
    parts = (1 + len(a.ints) + len(a.floats) + len(a.strings) + len(a.s) for a in node.attribute)
    return len(node.input) + len(node.output) + sum(parts)


def _value(scope: Scope, name: str) -> Value:
    if name not in scope:
        raise InputError(f"Nothing before it gives {name!r}.")
    return scope[name]


def _is_floats(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"
