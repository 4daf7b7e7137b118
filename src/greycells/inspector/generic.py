"""Any network, with nothing known of it but its graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from greycells.backends.protocol import Array
from greycells.errors import InputError
from greycells.inspector.activations import Activations
from greycells.inspector.budget import evenly_spaced
from greycells.inspector.embeddings import embedding_map
from greycells.inspector.inputs import Labels, numeric_sequences
from greycells.inspector.saliency import Targets, of_columns, of_norm
from greycells.inspector.subject import Inspectable, Subject
from greycells.networks import operations as ops
from greycells.networks.calling import Batch
from greycells.networks.tape import Tensor
from greycells.networks.types import Type

MOST_PREFIXES, MOST_LINES = 100, 6


class NetworkSubject(Subject[Inspectable]):
    role = "network"
    wanted = "token ids, or numbers of the shape (time, features)"

    def read(self) -> tuple[Sequence[Tensor], Sequence[Labels]]:
        graph, arrays, labels = self.graph, [], []
        for value, given in zip(graph.inputs, self._each_input(), strict=True):
            found, name = graph.types[value], f"input {graph.name_of(value)}"
            steps = self._steps(given, found)
            arrays.append(steps[None] if found.axis.is_time else steps[:1])
            if found.kind == "tokens":
                labels.append(Labels(list(map(str, steps)), "numbers", name))
            else:
                labels.append(Labels.of_numbers(steps if found.axis.is_time else steps.T, name))
        x = arrays[0] if len(arrays) == 1 else arrays
        return Batch(graph, self.executor.backend, x).inputs, labels

    def _each_input(self) -> Sequence[Any]:
        """Several inputs come as a tuple, or side by side as the columns of one table."""
        given, widths = self.given, [_columns(self.graph.types[v]) for v in self.graph.inputs]
        if len(widths) == 1:
            return [given]
        if not isinstance(given, tuple):
            tables = numeric_sequences(given, sum(widths), gaps=True)
            return list(zip(*(np.hsplit(t, np.cumsum(widths)[:-1]) for t in tables), strict=True))
        if len(given) != len(widths):
            raise InputError(f"This network has {len(widths)} inputs, but got {len(given)}.")
        return given

    def _steps(self, given: Any, found: Type) -> Array:
        if found.kind == "bags":
            raise InputError("This network reads hashed words. Inspect the model that it is in.")
        given = given if found.axis.is_time else np.atleast_2d(given)
        steps = self.one_of(numeric_sequences(given, _columns(found), gaps=found.kind == "raw"))
        if found.kind == "tokens":
            if (steps != np.round(steps)).any():
                raise InputError("This network starts with an embedding. Give it whole token ids.")
            steps = steps[:, 0].astype(np.int64)
            steps = steps[steps != 0] if self.graph.all(ops.SkipZeros) else steps
        return self.cut(steps)

    def targets(self) -> list[Targets]:
        return [self._targets(value, self._title(i)) for i, value in enumerate(self.outputs)]

    def _targets(self, value: int, title: str) -> Targets:
        """Where nothing says what the outputs at each step mean, the prediction is their norm."""
        if self.graph.types[value].axis.is_time:
            steps = self.activations.origins(self.activations.before_head(value))[1]
            names = [f"the {title} at step {step}" for step in steps]
            return Targets(value, "the output's norm", names, np.arange(len(steps)), of_norm)
        largest = np.argsort(-self.activations[value].value[0])[:MOST_LINES]
        names = [f"{title} {column}" for column in largest]
        return Targets(value, "the output", names, np.zeros_like(largest), of_columns(largest))

    def _title(self, index: int) -> str:
        count = len(self.graph.outputs)
        return "output" if count == 1 else f"{_ordinal(index + 1)} output"

    def predictions(self) -> dict[str, Any]:
        parts = [
            self._lines(v) | {"title": self._title(i)} for i, v in enumerate(self.graph.outputs)
        ]
        return parts[0] if len(parts) == 1 else {"kind": "several", "parts": parts}

    def _lines(self, output: int) -> dict[str, Any]:
        activations, types = self.activations, self.graph.types
        index, steps = activations.origins(activations.before_head(output))
        if types[output].axis.is_time:
            order = np.argsort(steps, kind="stable")
            parts = [
                rows.value[:, :MOST_LINES].copy() for *_, rows in activations.head(output, order)
            ]
            found = output_lines("outputs", steps[order], np.concatenate(parts), index)
            return found | {"total": types[output].width}
        sources = activations.sources([output])
        first = next(value for value in sources if sources[value] == index)
        length = len(activations[first].value)
        ends = prefix_ends(length, self.affordable_runs(length))
        known = {
            value: activations.prefixes(value, ends + 1)
            if types[value].axis == types[first].axis
            else activations.copies(value, len(ends))
            for value in sources
        }
        return output_lines(
            "estimates", ends, Activations(self.executor, known)[output].value, index
        )

    def embeddings(self) -> dict[str, Any] | None:
        for index, value in enumerate(self.graph.inputs):
            if (embedding := self.embedding(index)) is not None:
                return embedding_map(self.table(embedding), str, self.activations[value].value)
        return None


def prefix_ends(steps: int, affordable: float) -> Array:
    """Where to stop reading and ask, for a network that has one answer for a whole sequence."""
    return evenly_spaced(steps, np.clip(affordable, 2, MOST_PREFIXES))


def output_lines(kind: str, steps: Array, values: Array, index: int = 0) -> dict[str, Any]:
    """The first few outputs: at each of these steps of an input, or had it ended there."""
    values = values.reshape(len(values), -1)
    names = [f"output {column}" for column in range(min(values.shape[1], MOST_LINES))]
    return lines(kind, steps, names, values[:, :MOST_LINES], values.shape[1]) | {"input": index}


def lines(kind: str, steps: Array, names: list[str], values: Array, total: int) -> dict[str, Any]:
    return {"kind": kind, "steps": steps.tolist(), "names": names, "values": values, "total": total}


def _columns(found: Type) -> int:
    return 1 if found.kind == "tokens" else found.width


def _ordinal(number: int) -> str:
    return {1: "first", 2: "second", 3: "third"}.get(number, f"#{number}")
