"""`Network`, as users call it: it checks their arrays and hides the padding.

Training, streams, exports and the report are imported at first use, which keeps start-up quick.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from greycells.backends import make_backend
from greycells.backends.protocol import Array
from greycells.checks import whole_number
from greycells.errors import InputError
from greycells.graph.cell import MAX_SIZE
from greycells.networks import operations as ops
from greycells.networks.calling import Batch
from greycells.networks.capturing import CapturedCalls
from greycells.networks.executor import Executor, Plan, Results
from greycells.networks.graph import Graph
from greycells.networks.outline import outline
from greycells.networks.tape import Tape, Tensor
from greycells.networks.tracing import NetworkLike, find_network, trace
from greycells.storage.model_file import ModelFile, write_model
from greycells.storage.structs import Size, Struct, from_plain, require, to_plain
from greycells.training.records import TrainingRecord

if TYPE_CHECKING:
    from greycells.inspector import Report
    from greycells.inspector.subject import Request, Subject
    from greycells.models.losses import LossLike
    from greycells.networks.streaming.stream import Stream

State = tuple[Array, ...]
Backward = Callable[..., tuple[Any, State, dict[str, Array]]]


class _Description(Struct, frozen=True):
    graph: Graph
    precision: Literal["auto", "float32", "bfloat16", "int8", "tf32", "float64"]
    training: TrainingRecord | None = None
    sample_rate: Size | None = None


class Network:
    """A network from its function, which is called as a `Recurrent` is.

    input_size:  the features at each step; a tuple for several inputs. Token ids need none.
    hidden_size: for each layer that is given no `size`
    weights:     a state dict to start from

    Several inputs are passed as a tuple, and several outputs come as one. On any `device`, arrays
    come and go as NumPy's.
    """

    kind: ClassVar[str] = "network"

    def __init__(
        self,
        network: NetworkLike | Graph,
        input_size: int | Sequence[int | None] | None = None,
        hidden_size: int | None = None,
        *,
        threads: int | None = None,
        precision: str = "float32",
        device: str = "cpu",
        seed: int | None = None,
        weights: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        graph = network if isinstance(network, Graph) else _traced(network, input_size, hidden_size)
        self._adopt(Executor(graph, make_backend(precision, threads, device)), threads, seed)
        self.precision, self.device = precision, device
        if weights is None:
            self.executor.parameters.initialise(self._rng)
        else:
            self.executor.parameters.load(weights)

    @staticmethod
    def around(executor: Executor, threads: int | None = None) -> Network:
        """The network that a task has trained, which shares the task's weights."""
        network = object.__new__(Network)
        network._adopt(executor, threads, None)
        return network

    def _adopt(self, executor: Executor, threads: int | None, seed: int | None) -> None:
        self.executor, self.graph, self.threads = executor, executor.graph, threads
        self.precision, self.device = executor.backend.precision, "cpu"
        self._rng = np.random.default_rng(seed if seed is None else whole_number("seed", seed, 0))
        graph = executor.graph
        self.record_: TrainingRecord | None = None  # of the latest `fit`
        self.sample_rate: int | None = None  # in hertz, if it was made for sound at one rate
        self._captured = CapturedCalls(executor)
        self._entries = [_entry(graph, value) for value in graph.inputs]
        self._output_types = [graph.types[value] for value in graph.outputs]
        # Any other output may be a view of an input, a state or what a backward pass reads.
        last = graph.vertices[graph.outputs[0]].operation
        self._is_new = len(graph.outputs) == 1 and isinstance(last, ops.Recurrence | ops.Linear)
        self.input_size = _one_or_all([graph.types[value].width for value in self._entries])
        self.output_size = _one_or_all([found.width for found in self._output_types])

    @property
    def tokens(self) -> int | None:
        """How many tokens there are, if the first input is their ids."""
        first = self.graph.types[self.graph.inputs[0]]
        return first.width if first.kind in ("tokens", "bags") else None

    @property
    def is_pooled(self) -> bool:
        """Whether an output is one value for each sequence."""
        return not all(found.axis.is_time for found in self._output_types)

    def __call__(
        self,
        x: Any,
        state: Sequence[ArrayLike] | None = None,
        lengths: ArrayLike | None = None,
        *,
        resets: ArrayLike | None = None,
        training: bool = False,
    ) -> tuple[Any, State]:
        """The outputs, and the state after each row's last step.

        x:       (batch, time, input_size), or (batch, time) token ids
        state:   as a call returns it: one (depth, batch, width) array for each part
        lengths: (batch,), in any order
        resets:  (batch, time), true where the state starts afresh before the step

        An output is (batch, time, size), with zeros past each length; or (batch, size) if pooled.
        """
        is_plain = lengths is None and resets is None and not training
        if is_plain and (replayed := self._captured(x, state)):
            return _one_or_all(replayed[0]), replayed[1]
        batch = Batch(self.graph, self.executor.backend, x, lengths, resets)
        return self._returned(batch, self._run(self._tape(training), batch, state)[0])

    def trace(
        self,
        x: Any,
        state: Sequence[ArrayLike] | None = None,
        lengths: ArrayLike | None = None,
        *,
        resets: ArrayLike | None = None,
        training: bool = False,
    ) -> tuple[Any, State, dict[str, Array]]:
        """As a call, and then every gate and state as (batch, time, width): "l0.forget", "l0.c"."""
        graph, gates = self.graph, dict[str, Tensor]()
        batch = Batch(graph, self.executor.backend, x, lengths, resets)
        results, _ = self._run(
            self._tape(training, traces=gates), batch, state, [*graph.shown.values()]
        )
        traces = {}
        for name, gate in gates.items():
            rows = batch.padded(gate.value, gate.steps)
            traces[name] = rows.reshape(*rows.shape[:2], *gate.row_shape)
        for name, shown in zip(graph.shown, results.outputs[len(graph.outputs) :], strict=True):
            traces[name] = batch.padded(
                shown.value, shown.steps, graph.types[graph.shown[name]].axis
            )
        return *self._returned(batch, results, [*graph.shown.values()]), traces

    def vjp(
        self,
        x: Any,
        state: Sequence[ArrayLike] | None = None,
        lengths: ArrayLike | None = None,
        *,
        resets: ArrayLike | None = None,
        training: bool = False,
    ) -> tuple[Any, State, Backward]:
        """As a call, and then `backward(d_outputs, d_state=None) -> d_x, d_state, gradients`.

        For tokens, `d_x` is the gradient of their embeddings.
        """
        graph, parameters = self.graph, self.executor.parameters
        batch = Batch(graph, parameters.backend, x, lengths, resets, private=True)
        tape, count = self._tape(training, records=True), len(graph.outputs)
        results, initial = self._run(tape, batch, state, self._entries, needs_state=True)
        outputs, entries = results.outputs[:count], results.outputs[count:]
        run_backward, states = tape.retained(), self.executor.plan().states

        def backward(d_outputs: Any, d_state: Any = None) -> tuple[Any, State, dict[str, Array]]:
            if count > 1 and not (isinstance(d_outputs, tuple | list) and len(d_outputs) == count):
                raise InputError(
                    f"d_outputs must be a tuple with one array for each of {count} outputs."
                )
            each = zip(
                d_outputs if count > 1 else [d_outputs], outputs, self._output_types, strict=True
            )
            seeds = [
                (output, batch.gradient("d_outputs", d, output, found)) for d, output, found in each
            ]
            seeds += zip(
                results.state,
                batch.state("d_state", d_state, states),
                strict=False,
            )
            tape.gradients = parameters.zeros()
            for leaf in (*batch.inputs, *initial):
                leaf.gradient = None
            run_backward(seeds)
            d_x = [
                batch.padded(tape.gradient_of(entry), entry.steps, graph.types[value].axis)
                for entry, value in zip(entries, self._entries, strict=True)
            ]
            d_initial = batch.returned_state(list(map(tape.gradient_of, initial)), states)
            return _one_or_all(d_x), d_initial, parameters.named(np.asarray(tape.gradients))

        return *self._returned(batch, results), backward

    def _tape(self, training: bool, **options: Any) -> Tape:
        return Tape(self.executor.backend, rng=self._rng if training else None, **options)

    def _plan(self, more: Sequence[str | int]) -> Plan:
        return self.executor.plan((*self.graph.outputs, *more) if more else None)

    def _run(
        self,
        tape: Tape,
        batch: Batch,
        state: Any,
        more: Sequence[str | int] = (),
        needs_state: bool = False,
    ) -> tuple[Results, list[Tensor]]:
        """The outputs and `more` values; and the initial state."""
        plan = self._plan(more)
        arrays = batch.state("state", state, plan.states)
        initial = list(map(Tensor, arrays or (plan.start(batch.size) if needs_state else ())))
        return plan(tape, *batch.inputs, state=initial), initial

    def _returned(
        self, batch: Batch, results: Results, more: Sequence[str | int] = ()
    ) -> tuple[Any, State]:
        outputs = [
            batch.padded(output.value, output.steps, found.axis)
            for output, found in zip(results.outputs, self._output_types, strict=False)
        ]
        if not self._is_new:
            outputs = list(map(np.array, outputs))
        final = [part.value for part in results.state]
        return _one_or_all(outputs), batch.returned_state(final, self._plan(more).states)

    def fit(
        self,
        X: Any,
        y: Any,
        loss: LossLike = "mse",
        *,
        lengths: Any = None,
        valid: Any = None,
        **options: Any,
    ) -> Self:
        """Train from the present weights on, and keep those with the best validation loss.

        X:     as a call's `x`, with `lengths` if it is padded; or a list of sequences
        y:     a target for each row of the output; a tuple for several outputs
        loss:  "mse", "mae", "cross_entropy", "binary_cross_entropy", "ctc", a function
               `(outputs, y)` whose values are averaged, or a tuple with one for each output
        valid: `(X, y)` or `(X, y, lengths)`, in place of a tenth of the examples

        The options are the tasks': steps, epochs, max_time, batch_size, learning_rate, seed,
        threads, precision, device, callback, log, checkpoint and resume. `window` truncates
        backpropagation through time to so many steps, as is the default for very long sequences.
        """
        from greycells.models.fitting import Fitting

        def keep(values: Array, record: TrainingRecord) -> None:
            self.executor.parameters.assign(np.array(values, self.executor.backend.dtype))
            self.record_ = record

        precision = "float32" if self.precision in ("tf32", "float64") else self.precision
        own = {"threads": self.threads, "precision": precision, "device": self.device}
        fitting, run = Fitting.with_options(loss, own | options)
        fitting.fit(self.executor, (X, y, lengths), valid, keep, self._rng, run)
        return self

    @property
    def training_(self) -> dict[str, Any] | None:
        """`record_`, as dicts and lists."""
        return dict(to_plain(self.record_)) if self.record_ else None

    def stream(self, **options: Any) -> Stream:
        """A copy that runs a sample or a block at a time. `Stream` has the options.

        A pooled output is that of the steps so far. Behind a stride, the latest is repeated.
        """
        from greycells.networks.streaming.ports import open_stream

        return open_stream(self.executor, **options)

    def inspect(self, *inputs: Any, **options: Any) -> Report:
        """A report on the gates, memory and gradients, to `save` or to show in a notebook."""
        from greycells.inspector import inspect

        return inspect(self, *inputs, **options)

    def subject(self, request: Request) -> Subject[Any]:
        """This network with one input, as the inspector reads it."""
        from greycells.inspector.generic import NetworkSubject

        return NetworkSubject(self, self.executor, request)

    def state_dict(self) -> dict[str, Array]:
        """Copies of the weights, by names such as "front.weight" and "block.l0.forget.weight"."""
        named = self.executor.parameters.named(np.array(self.executor.parameters.values))
        return {name: np.ascontiguousarray(array) for name, array in named.items()}

    def load_state_dict(self, arrays: Mapping[str, ArrayLike]) -> None:
        """Replace every weight. A missing or stray key, or a wrong shape, changes nothing."""
        self.executor.parameters.load(arrays)

    def with_precision(self, precision: str) -> Network:
        """A copy that computes in another precision."""
        return Network(
            self.graph, threads=self.threads, precision=precision, weights=self.state_dict()
        )

    def info(self) -> dict[str, Any]:
        """The network's outline and sizes, and how its training went."""
        return {
            "network": outline(self.graph),
            "input_size": self.input_size,
            "output_size": self.output_size,
            "parameters": self.executor.parameters.count,
            **({"sample_rate": self.sample_rate} if self.sample_rate else {}),
            **(self.record_.facts() if self.record_ else {}),
        }

    def save(self, path: str | Path) -> None:
        """Write the graph and the weights to one file, which `load` opens."""
        file = self.to_file()
        write_model(path, file.kind, file.description, file.tensors)

    def export(
        self, path: str | Path, *, weights: str = "float32", stateful: bool = False
    ) -> dict[str, Any]:
        """Write the network for another runtime, and return the figures that the command prints.

        The suffix chooses the format: ".h" for C, ".mjs" for JavaScript, ".html" for a page, ".nam"
        or ".json" for plug-ins, or ".onnx".

        weights:  "float32"; or "int8", a quarter of the size, whose error is among the figures
        stateful: whether ONNX's states are required inputs, as onnxruntime-web needs
        """
        from greycells.exports.exportable import Exportable
        from greycells.exports.formats import export

        metadata = {"sample_rate": self.sample_rate} if self.sample_rate else {}
        name = type(self).__name__
        model = Exportable(
            self.kind, self.executor, metadata, importable=True, every_state=True, name=name
        )
        return export(model, path, weights, stateful)

    def to_file(self) -> ModelFile:
        description = _Description(self.graph, self.precision, self.record_, self.sample_rate)  # type: ignore[arg-type]
        return ModelFile(self.kind, to_plain(description), self.state_dict())

    @classmethod
    def from_file(cls, file: ModelFile, threads: int | None = None) -> Self:
        """Of a checkpoint, it takes the best weights so far."""
        description, weights = file.description, file.tensors
        if "checkpoint" in description:
            training = description["training"]
            description = {"graph": description["graph"], "training": training}
            description["precision"] = training["precision"]
            weights = {name: array for name, array in weights.items() if "/" not in name}
        saved = from_plain(description, _Description)
        precision = "float32" if saved.precision == "tf32" else saved.precision
        network = cls(saved.graph, threads=threads, precision=precision, weights=weights)
        network.record_, network.sample_rate = saved.training, saved.sample_rate
        return network

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_file, (self.to_file(), self.threads), {"_rng": self._rng}

    def __repr__(self) -> str:
        return f"Network({'tokens' if self.tokens else self.input_size} -> {outline(self.graph)})"


def _traced(network: NetworkLike, input_size: Any, hidden_size: int | None) -> Graph:
    function = find_network(network)
    names = function.input_names
    sizes = input_size if isinstance(input_size, tuple | list) else [input_size] * len(names)
    if len(sizes) != len(names):
        raise InputError(
            f"{function.name} takes {len(names)} input(s), {', '.join(names)}, but input_size has "
            f"{len(sizes)}. Give a size for each."
        )
    inputs = {
        name: None if size is None else ops.Input(whole_number("input_size", size, most=MAX_SIZE))
        for name, size in zip(names, sizes, strict=True)
    }
    if hidden_size is not None:
        hidden_size = whole_number("hidden_size", hidden_size, most=MAX_SIZE)
    return trace(function, inputs, hidden_size)


def _entry(graph: Graph, value: int) -> int:
    """Where an input first is numbers: itself, or for tokens their first embedding."""
    while graph.types[value].kind in ("tokens", "bags"):
        readers = [reader for reader, _, args in graph if args[:1] == (value,)]
        require(readers, "The network never uses one of its inputs of tokens. Leave that out.")
        value = readers[0]
    return value


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values)
