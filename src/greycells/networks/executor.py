"""Run a graph on a backend: any of its values, from any others."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple

from greycells.backends.protocol import Array, Backend
from greycells.errors import InputError
from greycells.layers.parameters import Parameters
from greycells.networks.graph import Graph
from greycells.networks.operations import Input
from greycells.networks.rewrites import Call, rewrite
from greycells.networks.tape import Tape, Tensor
from greycells.networks.tracing import extended
from greycells.networks.types import State

Key = str | int  # a value's name or number


class Executor:
    """A graph and its weights, which `parameters.initialise` or `parameters.load` must fill."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.graph, self.backend, self.parameters = graph, backend, Parameters(backend)
        self.weights: list[Any] = []  # what each operation declared
        self._declare()

    def _declare(self) -> None:
        graph, parameters = self.graph, self.parameters
        for value, operation, _ in list(graph)[len(self.weights) :]:
            self.weights.append(operation.declare(parameters, *graph.argument_types(value)))
        self._plans: dict[object, Plan] = {}

    def plan(self, wanted: Sequence[Key] | None = None, given: Sequence[Key] | None = None) -> Plan:
        """How to get the wanted values, by default the outputs, from the given, or the inputs."""
        key = wanted and tuple(wanted), given and tuple(given)
        if key not in self._plans:
            graph = self.graph
            results = graph.outputs if wanted is None else tuple(map(graph.value, wanted))
            sources = tuple(graph.inputs if given is None else map(graph.value, given))
            self._plans[key] = Plan(self, results, sources)
        return self._plans[key]

    def extended(
        self, function: Callable[..., Any], values: Sequence[Key], inputs: Mapping[str, Input] = {}
    ) -> Executor:
        """The same weights in a larger graph, which adds none; see `tracing.extended`."""
        twin, size = copy(self), self.parameters.size
        twin.graph, twin.weights = extended(self.graph, function, values, inputs), [*self.weights]
        twin._declare()
        assert self.parameters.size == size
        return twin

    def on(self, backend: Backend) -> Executor:
        """A copy of the weights on another backend, or in another precision."""
        twin = Executor(self.graph, backend)
        twin.parameters.load(self.parameters.named(self.parameters.values))
        return twin


class Results(NamedTuple):
    outputs: list[Tensor]
    state: list[Tensor]  # after each sequence's last step


class Plan:
    """The operations that lead from some values to others. It is called with those `given`."""

    def __init__(self, executor: Executor, wanted: tuple[int, ...], given: tuple[int, ...]) -> None:
        graph, self.backend = executor.graph, executor.backend
        self.wanted, self.given, self.values = wanted, given, graph.needed(wanted, given)
        if missing := graph.all(Input, self.values):
            raise InputError(f"The network needs its input {graph.name_of(missing[0][0])!r}.")
        calls = {
            value: Call(
                graph.vertices[value].operation, executor.weights[value], graph.vertices[value].args
            )
            for value in self.values
        }
        rewrite(calls, graph.types, wanted)
        self.recordable = all(call.operation.recordable for call in calls.values())

        self.states: list[State] = []
        last_use = {arg: value for value, call in calls.items() for arg in call.args}
        self._steps: list[tuple[int, Call, slice, bool, list[int]]] = []
        for value, call in calls.items():
            first = len(self.states)
            self.states += graph.states_of(value)
            is_learned = hasattr(graph.vertices[value].operation, "name")
            spent = [arg for arg in {*call.args} if last_use[arg] == value and arg not in wanted]
            self._steps.append((value, call, slice(first, len(self.states)), is_learned, spent))

    def start(self, batch: int) -> list[Array]:
        """The state before any input."""
        return [self.backend.full(s.start, s.depth, batch, s.width) for s in self.states]

    def __call__(self, tape: Tape, *given: Tensor, state: Sequence[Tensor] = ()) -> Results:
        """Arguments are not checked. Without a `state`, every sequence begins at the start."""
        values = dict(zip(self.given, given, strict=True))
        final: list[Tensor] = []
        for value, (operation, weights, sources), own, is_learned, spent in self._steps:
            args = [values[source] for source in sources]
            args += state[own]
            values[value] = result = operation.forward(tape, weights, *args)
            final += result.state[: own.stop - own.start]
            if not is_learned:
                result.needs_gradient = any(arg.needs_gradient for arg in args)
            for source in spent:  # so that its memory can be used again
                del values[source]
        return Results([values[value] for value in self.wanted], final)
