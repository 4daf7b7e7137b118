"""A model with one input, whatever its task: what the report needs to know of it."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import Any, ClassVar, Generic, Protocol, TypeVar, runtime_checkable

import numpy as np

from greycells.backends import make_backend
from greycells.backends.protocol import Array
from greycells.backends.sequences import Sequences
from greycells.errors import InputError
from greycells.inspector.activations import Activations
from greycells.inspector.budget import MOST_ACTIVATIONS, evenly_spaced, flops, state_size
from greycells.inspector.gradients import STEPS, affordable_windows
from greycells.inspector.inputs import Labels
from greycells.inspector.saliency import WORK, Saliency, Targets, by_gradient
from greycells.inspector.traces import MOST_STEPS, LayerTrace, layer_traces, most_steps
from greycells.networks import operations as ops
from greycells.networks.executor import Executor
from greycells.networks.tape import Steps, Tensor
from greycells.networks.types import SHARED

MOST_NAMED = 24  # layers whose results are shown, in a network that has no recurrent one


@dataclass(frozen=True)
class Request:
    input: Any  # None if there is none
    example: int = 0
    member: int = 0
    seed: int = 0


@runtime_checkable
class Inspectable(Protocol):
    def info(self) -> dict[str, Any]: ...

    def subject(self, request: Request) -> "Subject[Any]": ...


Model = TypeVar("Model", bound=Inspectable)
Items = TypeVar("Items", bound=Any)


class Subject(ABC, Generic[Model]):
    """`notes` tell the reader what was cut or chosen.

    `outputs` are the graph's own, or those of one member of an ensemble. The page shows the
    recurrent layers that lead to them, and the `named` values.
    """

    role: ClassVar[str]
    wanted: ClassVar[str]  # the input, as an error asks for it

    def __init__(self, model: Model, executor: Executor, request: Request) -> None:
        self.model, self.original, self.request = model, executor, request
        backend = make_backend("float32", executor.backend.threads)
        is_same = (type(executor.backend), executor.backend.precision) == (type(backend), "float32")
        self.executor, self.graph = executor if is_same else executor.on(backend), executor.graph
        self.notes: list[str] = []
        self._choose_member()
        tensors, self.labels = self.read()
        self.activations = Activations(
            self.executor, dict(zip(self.graph.inputs, tensors, strict=True))
        )
        self.traces = layer_traces(self.activations, self._values)

    def _choose_member(self) -> None:
        graph, member = self.graph, self.request.member
        members = sum(bool(re.fullmatch(r"m\d+\.outputs", name)) for name in graph.names)
        if member >= max(members, 1):
            raise InputError(
                f"member is {member}, but this model has {max(members, 1)} network(s), "
                "counted from 0."
            )
        if members > 1:
            self.notes.append(
                f"This model is an ensemble of {members} networks. Predictions and training are "
                f"those of them all; gates, states and gradients are from inside member {member}."
            )
        self.scope = f"m{member}." if members else ""
        self.outputs = [graph.value(f"{self.scope}outputs")] if members else list(graph.outputs)
        shown = graph.shown.items()
        self.named = {self.short(name): v for name, v in shown if name.startswith(self.scope)}
        self._values = graph.needed([*self.outputs, *self.named.values()])
        if not graph.all(ops.Recurrence, self._values):
            self.named = self._layer_results() | self.named or {"output": self.outputs[0]}

    def _layer_results(self) -> dict[str, int]:
        """By their layers' names, but for those that are as wide as a vocabulary."""
        results = {}
        varying = [value for value in self._values if self.graph.types[value].axis != SHARED]
        for value, layer in self.graph.all(ops.Operation, varying):
            match layer:
                case ops.Embedding() | ops.Convolution() | ops.Linear(by_token=False):
                    results[self.short(layer.name)] = value
        return dict(islice(results.items(), MOST_NAMED))

    @abstractmethod
    def read(self) -> tuple[Sequence[Tensor], Sequence[Labels]]:
        """For each of the graph's inputs: a batch of one sequence, and the labels of its steps."""

    @abstractmethod
    def targets(self) -> list[Targets]:
        """The predictions whose saliency is shown."""

    @abstractmethod
    def predictions(self) -> dict[str, Any]:
        """The answers, with the `kind` of picture that suits them."""

    def saliency(self) -> list[Saliency]:
        return [
            each
            for own in self.targets()
            for each in by_gradient(self.activations, self.traces, own)
        ]

    def answer(self) -> str | None:
        """What the model says of the whole input, in a few words that lead the page."""
        return None

    def embeddings(self) -> dict[str, Any] | None:
        return None

    def title(self, trace: LayerTrace) -> str:
        return self.short(f"{trace.operation.name}.").rstrip(".") or "network"

    def for_others(self) -> Request:
        """The request that makes another model read what this one did."""
        return replace(self.request, member=0)

    def gradient_windows(self, trace: LayerTrace) -> tuple[Array, str]:
        """What a layer reads while its gradient by distance is measured, and that in words.

        A short input is not repeated to fill a window, since that would decide the result.
        """
        if len(trace.x) < STEPS:
            return self.probe(trace, self._random_source), "random inputs"
        starts = evenly_spaced(len(trace.x) - STEPS + 1, affordable_windows(trace))
        return trace.x[starts[:, None] + np.arange(STEPS)], "the input"

    def probe(self, trace: LayerTrace, source: Callable[[int, int], Array]) -> Array:
        """(windows, STEPS, features) of a layer's input, when the network reads made-up values.

        `source(value, rows)` gives so many rows of an input, or of its embeddings.
        """
        needed = self.graph.needed([trace.argument])
        strides = [each.stride for _, each in self.graph.all(ops.Stride, needed)]
        strides += [each.stride for _, each in self.graph.all(ops.Taps, needed)]
        count, known = affordable_windows(trace), {}
        length = min(STEPS * prod(strides), MOST_STEPS)
        for value in self.activations.sources([trace.argument]):
            sequences = Sequences.equal(
                count, length if self.graph.types[value].axis.is_time else 1
            )
            known[value] = Tensor(source(value, sequences.positions), Steps(sequences))
        x = Activations(self.executor, known)[trace.argument]
        starts, lengths = x.steps.sequences.starts[:, None], x.steps.sequences.lengths[:, None]
        if not lengths.all():  # a mask or a wide window has left nothing
            return np.zeros((count, STEPS, x.value.shape[1]), x.value.dtype)
        return x.value[starts + np.arange(STEPS) % lengths]

    def _random_source(self, value: int, rows: int) -> Array:
        rng, found = np.random.default_rng(value), self.graph.types[value]
        if isinstance(self.graph.vertices[value].operation, ops.Embedding):
            return rng.choice(self.table(value), rows)
        return rng.standard_normal((rows, found.width), np.float32)

    def embedding(self, index: int = 0) -> int | None:
        """The value that is an input's first embedding, if it has one."""
        own = [
            value for value, each in self.activations.sources(self.outputs).items() if each == index
        ]
        return next((value for value, _ in self.graph.all(ops.Embedding, own)), None)

    def table(self, embedding: int | None) -> Array:
        assert embedding is not None
        return self.executor.weights[embedding].rows

    def short(self, name: str) -> str:
        """A name without the scopes that a task has put it in."""
        return name.removeprefix(self.scope).removeprefix("body.")

    def affordable_runs(self, steps: int) -> float:
        """How often one view may run the whole model on so many steps."""
        values = self.graph.needed(self.graph.outputs)
        room = MOST_ACTIVATIONS / (1 + state_size(self.graph, values))
        return min(WORK / 2 / steps / flops(self.executor, values), room)

    @property
    def given(self) -> Any:
        if self.request.input is None:
            raise InputError(
                f"To inspect this {self.role}, give it {self.wanted}: as a FILE or --prompt on "
                "the command line, or as the argument of inspect."
            )
        return self.request.input

    def one_of(self, examples: Sequence[Items]) -> Items:
        index = self.request.example
        if index >= len(examples):
            raise InputError(
                f"example is {index}, but the input has {len(examples):,} example(s), counted "
                f"from 0. This {self.role} needs {self.wanted}."
            )
        if len(examples) > 1:
            self._note(f"The input has several examples. This is number {index}, from 0.")
        return examples[index]

    def cut(self, steps: Items) -> Items:
        """As much of a sequence as a page can hold."""
        if not len(steps):
            raise InputError(f"The input is empty. Give {self.wanted}.")
        if len(steps) > (most := most_steps(self.executor, self._values, self.named)):
            self._note(f"The input was cut: only its first {most:,} steps are shown.")
        return steps[:most]

    def _note(self, note: str) -> None:
        self.notes += [note] * (note not in self.notes)
