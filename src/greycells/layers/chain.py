"""`Chain`, an imported network: embedding, recurrent and dense layers, one after the other."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from greycells.backends import make_backend
from greycells.backends.protocol import Array, Indices
from greycells.checks import whole_number
from greycells.errors import InputError
from greycells.graph.cell import INPUT, MAX_SIZE, Cell, State
from greycells.layers.activations import Activation
from greycells.layers.arguments import checked_gradient, checked_input, checked_state
from greycells.layers.chain_pass import ChainPass, Stage
from greycells.layers.dense import Dense
from greycells.layers.embedding import Embedding
from greycells.layers.links import (
    AddInput,
    Affine,
    FinalOutput,
    Flip,
    LastStep,
    Link,
    Lookup,
    Recurrence,
    Softmax,
    check_order,
    link_from_json,
    link_to_json,
    outline,
    prefixes,
)
from greycells.layers.model import Model
from greycells.layers.padding import Padding, as_numbers
from greycells.layers.parameters import Parameters
from greycells.layers.route import Route
from greycells.layers.stack import Stack
from greycells.layers.stream import Stream
from greycells.layers.tape import Flow, Tape
from greycells.storage.model_file import ModelFile, write_model

MAX_LINKS = 256

States = tuple[Array, ...]
Backward = Callable[..., tuple[Array, States, dict[str, Array]]]


class _Batch(NamedTuple):
    padding: Padding
    rows: Array  # (positions, input_size)
    tokens: Indices | None
    initial: list[Array]


class Chain(Model):
    """A network that is called like a `Recurrent`.

    After an embedding, `x` is (batch, time) token ids, and `input_size` is the embedding's size.
    The outputs are (batch, time, output_size), or (batch, output_size) if it is `last_step_only`.
    The state is the recurrent links' states, one after the other in one tuple.
    """

    kind = "chain"

    def __init__(
        self,
        input_size: int,
        links: Sequence[Link],
        weights: Mapping[str, ArrayLike],
        *,
        threads: int | None = None,
        precision: str = "float32",
    ) -> None:
        whole_number("The number of layers", len(links), 0, MAX_LINKS)
        check_order(links)
        self.input_size = self.output_size = whole_number("input_size", input_size, most=MAX_SIZE)
        self.links, self.threads, self.precision = tuple(links), threads, precision
        self.lookup = links[0] if isinstance(links[0], Lookup) else None
        self.last_step_only = any(isinstance(link, LastStep | FinalOutput) for link in links)

        self._backend = make_backend(precision, threads)
        self._parameters = Parameters(self._backend)
        self.stacks: list[Stack] = []
        self.stages = [
            Stage(link, self._layer(link, prefix))
            for link, prefix in zip(links, prefixes(links), strict=True)
        ]
        self._parameters.load(weights)

    def _layer(self, link: Link, prefix: str) -> Any:
        parameters, width, name = self._parameters, self.output_size, prefix.removesuffix(".")
        match link:
            case Lookup(tokens, size):
                self.input_size = self.output_size = size
                return Embedding(parameters, name, tokens, size, 1.0)
            case Recurrence(cell, hidden_size, layers, direction):
                sizes = width, hidden_size, layers
                self.stacks.append(Stack(parameters, cell, *sizes, direction == "both", prefix))
                self.output_size = self.stacks[-1].output_size
                return self.stacks[-1]
            case Affine(size):
                self.output_size = size
                return Dense(parameters, name, width, size)
            case Activation():
                cell = Cell(link.name, (State("y", 0.0, link(INPUT)),), ())
                return Stack(parameters, cell, width, width, prefix=prefix)
            case FinalOutput():
                return self.stacks[-1]
            case AddInput() if width > self.input_size:
                raise InputError(
                    f"The input cannot be added to the output: it has {self.input_size} features, "
                    f"and the output {width}. Leave the skip connection out."
                )
        return None

    def __call__(
        self,
        x: ArrayLike,
        state: Sequence[ArrayLike] | None = None,
        lengths: ArrayLike | None = None,
    ) -> tuple[Array, States]:
        """The outputs, and the state after each row's last step."""
        batch = self._batch(x, state, lengths)
        return self._results(batch, self._pass(Tape(self._backend), batch))

    def trace(
        self,
        x: ArrayLike,
        state: Sequence[ArrayLike] | None = None,
        lengths: ArrayLike | None = None,
    ) -> tuple[Array, States, dict[str, Array]]:
        """As a call, and then every gate and state: "l0.forget", "recurrent_1.l0.keep"."""
        batch = self._batch(x, state, lengths)
        done = self._pass(Tape(self._backend), batch, trace=True)
        traces = {name: batch.padding.restore(values) for name, values in done.traces.items()}
        return *self._results(batch, done), traces

    def vjp(
        self,
        x: ArrayLike,
        state: Sequence[ArrayLike] | None = None,
        lengths: ArrayLike | None = None,
    ) -> tuple[Array, States, Backward]:
        """As a call, and then `backward(d_outputs, d_state=None) -> d_x, d_state, gradients`.

        For tokens, `d_x` is the gradient of their embeddings. Each `backward` runs forward again.
        """
        batch, values = self._batch(*deepcopy((x, state, lengths))), self._parameters.values
        outputs, final = self._results(batch, self._pass(Tape(self._backend), batch))

        def backward(
            d_outputs: ArrayLike, d_state: Sequence[ArrayLike] | None = None
        ) -> tuple[Array, States, dict[str, Array]]:
            if self._parameters.values is not values:
                raise InputError("The weights have changed since vjp was called. Call it again.")
            d_outputs = checked_gradient(d_outputs, outputs.shape, self._backend).copy()
            d_final = checked_state("d_state", d_state, self.stacks, len(outputs)) or []
            tape = Tape(self._backend, self._parameters.zeros())
            done = self._pass(tape, batch)
            done.outputs.gradient = (
                d_outputs if self.last_step_only else batch.padding.strip(d_outputs)
            )
            for flow, gradient in zip(done.final, d_final, strict=False):
                flow.gradient = gradient.copy()
            tape.backward()
            d_rows, *d_initial = map(done.gradient_of, [done.x, *done.initial])
            if self.lookup:
                d_table = self.stages[0].layer.weight.of(tape.gradients)
                self._backend.add_rows(d_table, d_rows, batch.tokens)
            gradients = self._parameters.named(tape.gradients)
            return batch.padding.restore(d_rows), tuple(d_initial), gradients

        return outputs, final, backward

    def _batch(
        self, x: ArrayLike, state: Sequence[ArrayLike] | None, lengths: ArrayLike | None
    ) -> _Batch:
        backend, tokens = self._backend, None
        if self.lookup:
            padding, tokens = self._tokens(self.lookup, as_numbers("x", x), lengths)
            table = self.stages[0].layer.weight.of(self._parameters.values)
            rows = backend.take_rows(table, tokens)
        else:
            x = checked_input(x, self.input_size, backend, rebuild=False)
            padding = Padding(backend, x.shape[0], x.shape[1], lengths)
            rows = padding.strip(x)
        initial = checked_state("state", state, self.stacks, padding.shape[0])
        initial = initial or [part for s in self.stacks for part in s.start(padding.shape[0])]
        return _Batch(padding, rows, tokens, initial)

    def _tokens(
        self, lookup: Lookup, x: Array, lengths: ArrayLike | None
    ) -> tuple[Padding, Indices]:
        if x.ndim != 2 or x.dtype.kind not in "iu":
            raise InputError(
                f"x has shape {x.shape} and dtype {x.dtype}, but this network starts with an "
                "embedding. Pass (batch, time) token ids, as whole numbers."
            )
        padding = Padding(self._backend, len(x), x.shape[1], lengths)
        real = np.arange(x.shape[1]) < padding.sequences.lengths[:, None]
        if lookup.skips_zero:
            real &= x != 0
            padding = Padding(self._backend, *padding.shape, real.sum(axis=1))
        if (wrong := np.argwhere(real & ((x < 0) | (x >= lookup.tokens)))).size:
            raise InputError(
                f"x{wrong[0].tolist()} is {x[tuple(wrong[0])]}, but this network's tokens run "
                f"from 0 to {lookup.tokens - 1}."
            )
        return padding, x[real].astype(np.int32)

    def _pass(self, tape: Tape, batch: _Batch, trace: bool = False) -> ChainPass:
        sequences = batch.padding.sequences
        return ChainPass(tape, self.stages, Flow(batch.rows), sequences, batch.initial, trace)

    def _results(self, batch: _Batch, done: ChainPass) -> tuple[Array, States]:
        rows = done.outputs.value
        outputs = rows if self.last_step_only else batch.padding.restore(rows)
        return outputs, tuple(flow.value for flow in done.final)

    def stream(self, **options: Any) -> Stream:
        """Today's weights, to be run a sample or a block at a time. `Stream` has the options.

        If it is `last_step_only`, each step gives the result for the sequence so far.
        """
        values, route = self._parameters.values, Route(self.input_size)
        for stage in self.stages:
            match stage.link:
                case Lookup(skips_zero=True):
                    raise InputError("A stream cannot skip token 0. Import it without mask_zero.")
                case Lookup():
                    route = Route.of_tokens(stage.layer.weight.of(values))
                case Recurrence(direction="forward"):
                    route.recurrent(stage.layer)
                case Recurrence() | Flip():
                    raise InputError(
                        f"This network cannot stream: '{stage.link}' reads each sequence from its "
                        "end. Give it whole sequences, or use a network that reads only forward."
                    )
                case Affine():
                    route.dense(stage.layer.weight.of(values), stage.layer.bias.of(values))
                case Activation():
                    route.activation(stage.link)
                case Softmax(log):
                    route.softmax(log)
                case AddInput():
                    route.add_input()
        return Stream(route, **options)

    def state_dict(self) -> dict[str, Array]:
        """Copies of the weights, by names such as "l0.forget.weight" and "dense.bias"."""
        return self._parameters.named(self._parameters.values.copy())

    def load_state_dict(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Replace every weight. A missing or stray key, or a wrong shape, changes nothing."""
        self._parameters.load(arrays)

    def with_precision(self, precision: str) -> Chain:
        """A copy that computes in another precision."""
        weights, threads = self.state_dict(), self.threads
        return Chain(self.input_size, self.links, weights, threads=threads, precision=precision)

    def info(self) -> dict[str, Any]:
        return {
            "chain": outline(self.links),
            "input_size": self.input_size,
            "output_size": self.output_size,
            "parameters": self._parameters.count,
        }

    def save(self, path: str | Path) -> None:
        write_model(path, self.kind, self._description(), self.state_dict())

    @classmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Chain:
        links = [link_from_json(link) for link in file.description["links"][: MAX_LINKS + 1]]
        settings = file.description["settings"]
        return cls(links=links, weights=file.tensors, threads=threads, **settings)

    def _description(self) -> dict[str, Any]:
        settings = {"input_size": self.input_size, "precision": self.precision}
        return {"links": [link_to_json(link) for link in self.links], "settings": settings}

    def __reduce__(self) -> tuple[Any, ...]:
        file = ModelFile(self.kind, self._description(), self.state_dict())
        return Chain.from_file, (file, self.threads)

    def __repr__(self) -> str:
        return f"Chain({'tokens' if self.lookup else self.input_size} -> {outline(self.links)})"
