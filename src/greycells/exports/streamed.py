"""A model's stream as stages that need nothing around them, which C and JavaScript are made of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from greycells.backends.cpu.pipeline import make_pipeline
from greycells.backends.frames import FrameStage
from greycells.backends.protocol import Array
from greycells.backends.stages import Rounded, Stage, Stages
from greycells.errors import InputError
from greycells.exports.exportable import Exportable
from greycells.networks.executor import Executor
from greycells.networks.streaming.lowering import Port, lowered
from greycells.networks.streaming.ports import open_stream
from greycells.networks.streaming.stream import Stream

TRIAL_STEPS = 1024  # on which the error of int8 weights is measured
_USE_ONNX = "An ONNX export (.onnx) can hold this model."


@dataclass(frozen=True)
class Streamed:
    """The stages read raw inputs and give the final outputs, with several of either side by side.

    starts: the first value of each state of each stage, in order
    """

    executor: Executor
    metadata: Mapping[str, Any]
    weights: str
    stages: Stages
    starts: list[Array]
    inputs: list[Port]
    outputs: list[Port]

    @classmethod
    def of(cls, model: Exportable, weights: str, target: str) -> Streamed:
        """`target` names the format, for a refusal."""
        stream = _stream_of(model, target)
        network = lowered(stream.executor, centres_inside=True)
        table = network.inputs[0].table
        # A table of the first layer's products saves time, but may be many times as large.
        plain = Stages(network.builder.stages, network.builder.widths[0], table)
        stages = min(network.stages("float32"), plain, key=_size)
        if not all(np.isfinite(matrix).all() for matrix in _matrices(stages)):
            raise InputError("Some of this model's weights are NaN or infinite. Train it again.")
        starts = [np.array(state[0]) for state in stream.pipeline.states]
        return cls(
            network.executor,
            model.metadata,
            weights,
            stages,
            starts,
            network.inputs,
            network.outputs,
        )

    @property
    def tokens(self) -> int:
        """How many there are; 0 for a model of numbers."""
        return 0 if self.stages.table is None else len(self.stages.table)

    @property
    def input_size(self) -> int:
        return 1 if self.tokens else self.stages.input_size

    @property
    def output_size(self) -> int:
        return self.stages.stages[-1].output_size

    @property
    def weight_count(self) -> int:
        return self.executor.parameters.count

    @property
    def takes_missing(self) -> bool:
        """Whether an input may be NaN."""
        return self.inputs[0].centre is not None

    @property
    def labels(self) -> list[str]:
        """One for each output, or none."""
        labels = self.metadata.get("labels") or self.metadata.get("vocabulary") or []
        return list(map(str, labels)) if len(labels) == self.output_size else []

    @property
    def rounded_table(self) -> Rounded:
        """(tokens, features). In int8, each token has its own scale."""
        assert self.stages.table is not None
        stored, scales = Rounded.of(self.stages.table.T, self.weights)
        return Rounded(stored.T, None if scales is None else scales.T)

    def rounding_error(self) -> dict[str, float]:
        """How far the outputs move from those of float32 weights, on random inputs."""
        if self.weights == "float32":
            return {}
        rng, port = np.random.default_rng(0), self.inputs[0]
        if self.tokens:
            x: Array = rng.integers(self.tokens, size=(1, TRIAL_STEPS), dtype=np.int32)
        else:
            x = rng.standard_normal((1, TRIAL_STEPS, self.input_size))
            x = x * (1 if port.spread is None else port.spread)
            x = (x + (0 if port.centre is None else port.centre)).astype(np.float32)
        exact = replace(self, weights="float32")._outputs(x, self.starts)
        errors = np.abs(self._outputs(x, self.starts) - exact)
        return {
            "largest_error": float(errors.max()),
            "rms_error": float(np.sqrt(np.mean(errors**2))),
            "spread_of_outputs": float(np.sqrt(exact.var(axis=1).mean())),
        }

    def first_outputs(self, token: int) -> Array:
        """After one token, from the network's own start, where the stream's is a later state."""
        starts = [state[0] for state in open_stream(self.executor).pipeline.states]
        return self._outputs(np.full((1, 1), token, np.int32), starts)[0, 0]

    def _outputs(self, x: Array, starts: list[Array]) -> Array:
        table = self.rounded_table.restored() if self.tokens else None
        pipeline = make_pipeline(self.stages._replace(table=table), self.weights, True, 1)
        pipeline = pipeline.renewed(1)
        for state, start in zip(pipeline.states, starts, strict=True):
            state[...] = start
        outputs = np.empty((*x.shape[:2], self.output_size), np.float32)
        pipeline.run(x, outputs)
        return outputs.astype(np.float64)


def _stream_of(model: Exportable, target: str) -> Stream:
    graph = model.executor.graph
    kinds = [graph.types[value].kind for value in graph.inputs]
    refusal = f"This {model.name} cannot be exported as {target}"
    if "bags" in kinds:
        raise InputError(f"{refusal}: it reads text, not numbers or token ids. {_USE_ONNX}")
    if len({graph.types[value].axis for value in graph.inputs}) > 1:
        raise InputError(f"{refusal}: its inputs are not one sample for each step. {_USE_ONNX}")
    if "tokens" in kinds and len(kinds) > 1:
        raise InputError(f"{refusal}: it reads token ids beside other inputs. {_USE_ONNX}")
    try:
        stream = model.stream() if model.stream else open_stream(model.executor)
    except InputError as error:
        raise InputError(f"{refusal}, which runs a step at a time. {error} {_USE_ONNX}") from None
    if not isinstance(stream, Stream):
        raise InputError(f"{refusal}: its stream does more than run a network. {_USE_ONNX}")
    return stream


def _matrices(stages: Stages) -> list[Array]:
    programs = [stage for stage in stages.stages if isinstance(stage, Stage)]
    matrices = [matrix for stage in programs for matrix in stage.matrices.values()]
    matrices += [
        m for stage in stages.stages if isinstance(stage, FrameStage) for m in stage.matrices
    ]
    return matrices if stages.table is None else [stages.table, *matrices]


def _size(stages: Stages) -> int:
    return sum(matrix.size for matrix in _matrices(stages))
