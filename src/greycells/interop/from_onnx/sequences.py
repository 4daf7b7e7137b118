"""A graph as a model of sequences. It does not say which axis is time, so each layout is tried."""

import math
from typing import NamedTuple

import numpy as np

from greycells.errors import InputError
from greycells.interop.from_onnx.constants import Constants
from greycells.interop.from_onnx.interpreter import Interpreter
from greycells.interop.from_onnx.lengths import DEPENDS_ON_SIZE, LengthCheck
from greycells.interop.from_onnx.recurrent import OPERATORS
from greycells.interop.from_onnx.signature import Signature
from greycells.interop.limits import Budget
from greycells.interop.refusals import is_caused_by
from greycells.interop.symbolic.assembly import Assembled, sequence_model
from greycells.interop.symbolic.sources import TIME
from greycells.interop.symbolic.symbol import Symbol, Value
from greycells.interop.symbolic.tracer import Tracer
from greycells.interop.symbolic.windows import TooFewStepsError
from greycells.networks import operations as ops

# What an input's axes may be, by their number: batch, time and features.
_LAYOUTS = {
    1: ["t"],
    2: ["bt", "tb", "tf", "bf"],
    3: ["btf", "tbf", "bft"],
    4: ["btff", "bftf", "bfft", "tbff"],
}
# Free axes are tried at two sizes, so that the fifth step is not taken for the last.
_TRIALS = (2, 5), (3, 7)
_LENGTH_FACTORS = 1, 8, 64, 512, 4096  # of their lengths, until the widest window has room
_WINDOWS = {"Conv", "ConvTranspose", "MaxPool", "AveragePool"}
_NO_TIME = "No recurrent node runs over its input's time axis."


class Failure(NamedTuple):
    """Why a layout failed."""

    error: InputError
    progress: int
    is_over_free_time: bool  # whether a layer ran over an axis that the graph leaves free


def as_sequences(signature: Signature) -> Assembled | Failure | None:
    """The network, or the failure that got furthest; None if no layout could be tried."""
    operators = {node.op_type for node in signature.file.every_node}
    samples = [name for name in signature.shapes if name not in signature.state_inputs]
    if not samples or not operators & {*OPERATORS, *_WINDOWS}:
        return None
    failures, shape = [], signature.shapes[samples[0]]
    layouts = _LAYOUTS.get(len(shape), [])
    free = [layout for layout in layouts if "t" in layout and not shape[layout.index("t")]]
    fixed = [layout for layout in layouts if layout not in free and operators & {*OPERATORS}]
    for layout in free + fixed:
        is_free = layout in free
        for factor in _LENGTH_FACTORS if is_free else [1]:
            trials: list[_Trial] = []
            try:
                return _tried(signature, samples, layout, factor, trials)
            except InputError as error:
                is_too_short = is_caused_by(error, TooFewStepsError)
                if is_too_short and is_free and factor < _LENGTH_FACTORS[-1]:
                    continue
                first = trials[0]
                is_over_free_time = first.is_over_time and is_free
                failures.append(Failure(error, first.interpreter.progress, is_over_free_time))
                break
    return max(failures, key=lambda f: (f.is_over_free_time, f.progress), default=None)


def _tried(
    signature: Signature, samples: list[str], layout: str, factor: int, trials: list["_Trial"]
) -> Assembled:
    declared, found = dict(zip(layout, signature.shapes[samples[0]], strict=True)), []
    sizes = [(declared.get("b", 1) or b, declared.get("t", 1) or t * factor) for b, t in _TRIALS]
    for batch, steps in dict.fromkeys(sizes):
        check = LengthCheck(trials[0].interpreter.lengths if trials else None)
        trials.append(_Trial(signature, Tracer(Budget(signature.file.size), batch, steps), check))
        found.append(trials[-1].run(samples, layout))
    if found[1:] and not found[0].is_same(found[1]):
        raise InputError(DEPENDS_ON_SIZE)
    kinds = {type(operation) for _, operation, _ in found[0].graph}
    is_fixed = sizes[0][1] == sizes[1][1]
    if not (trials[0].interpreter.finals or (ops.Taps in kinds and not is_fixed)):
        raise InputError(_NO_TIME)
    has_caches = len(samples) > 1 and len(found[0].graph.outputs) > 1
    has_states = signature.state_inputs and not found[0].is_chain
    is_framed = has_states and (steps == 1 or ops.Taps in kinds)
    if is_fixed and (has_caches or is_framed):
        raise InputError("It is a graph for one frame.")
    return found[0]


class _Trial:
    """One run of the graph, on so many sequences of so many steps."""

    def __init__(self, signature: Signature, tracer: Tracer, check: LengthCheck) -> None:
        self.signature, self.tracer = signature, tracer
        self.interpreter = Interpreter(signature.file, tracer, check)

    @property
    def is_over_time(self) -> bool:
        return bool(self.interpreter.has_lengths) or any(
            isinstance(source.detail, ops.Taps) for source in self.tracer.sources
        )

    def run(self, samples: list[str], layout: str) -> Assembled:
        signature, tracer, interpreter = self.signature, self.tracer, self.interpreter
        inputs = {name: self._sample(name, layout) for name in samples}
        for name in (name for name in signature.shapes if name not in samples):
            shape = [size or tracer.batch for size in signature.shapes[name]]
            reason = f"It computes with {name!r}, which a network takes only as state or lengths."
            inputs[name] = tracer.opaque(reason, *shape)
            interpreter.state_ids.append(inputs[name].ids.flat[0])
        results = interpreter.run(signature.file.model.graph, inputs | signature.fixed)
        interpreter.progress += 2
        if not self.is_over_time:
            raise InputError(_NO_TIME)
        outputs = dict(zip(signature.outputs, results, strict=True))
        for old, new in (signature.state or {}).items():
            if old in samples or not self._is_state(outputs[new]):
                raise InputError(f"{old!r} and {new!r} are not the state of a recurrent node.")
        found = sequence_model(tracer, self._results(results))
        reads_padding = False in interpreter.has_lengths or any(
            source.name == "last step"
            or isinstance(source.detail, ops.Pool | ops.Taps | ops.Flip)
            or (isinstance(source.detail, ops.Recurrence) and not source.weights)
            for source in tracer.sources
        )
        if True in interpreter.has_lengths and reads_padding:
            raise InputError(
                "It reads outputs past each sequence's length, which greycells cannot reproduce. "
                "Export it without sequence_lens."
            )
        return found

    def _sample(self, name: str, layout: str) -> Symbol:
        tracer, declared = self.tracer, self.signature.shapes[name]
        is_token = self.signature.dtype(name).kind in "iu"
        if len(declared) != len(layout) or (is_token and name not in self.signature.tokens):
            raise InputError(f"Its input {name!r} is not (batch, time, features), nor token ids.")
        features = [
            n or self._input_size() for axis, n in zip(layout, declared, strict=True) if axis == "f"
        ]
        x = tracer.tokens(name) if is_token else tracer.input(name, math.prod(features))
        if x.size != tracer.batch * x.shape[1] * math.prod(features):
            raise InputError(f"Its input {name!r} has several tokens for each step.")
        x = x.reshape(*x.shape[:2], *features)
        own = iter(range(2, x.ndim))
        axes = [next(own) if axis == "f" else "bt".index(axis) for axis in layout]
        x = x.transpose(*axes, *(axis for axis in (0, 1) if axis not in axes))
        if any(size not in (0, found) for size, found in zip(declared, x.shape, strict=False)):
            raise InputError(f"Its input {name!r} does not have the steps of the first.")
        return x.reshape(x.shape[: len(layout)])

    def _input_size(self) -> int:
        """Where the graph leaves it free, it is what a first recurrent node reads."""
        file = self.signature.file
        first = next((node for node in file.nodes if node.op_type in {*OPERATORS, *_WINDOWS}), None)
        name = first.input[1] if first and first.op_type in OPERATORS else ""
        if (weight := Constants(file).find(name)) is None:
            raise InputError("It does not say how many features its input has.")
        return int(weight.shape[-1])

    def _is_state(self, y: Value) -> bool:
        finals = [state.ids.ravel() for states in self.interpreter.finals for state in states]
        self.tracer.budget.spend("An output", [y.size + sum(map(len, finals))])
        return bool(
            finals and isinstance(y, Symbol) and np.isin(y.ids, np.concatenate(finals)).all()
        )

    def _results(self, outputs: list[Value]) -> list[Value]:
        """A call returns the final states anyway. If there is no other output, it is the last h."""
        others, tracer = [y for y in outputs if not self._is_state(y)], self.tracer
        if tracer.steps[TIME] == 1 and [y.ndim for y in others] == [2]:
            # With one step, only its having no axis for time shows that it is the last.
            return [Symbol(tracer, tracer.last_steps(tracer.lifted(others[0]).ids))]
        if others:
            return others
        if len(outputs) == 1:
            return outputs
        h = self.interpreter.finals[-1][0]
        if not any(np.isin(h.ids, y.ids).all() for y in outputs):
            raise InputError("None of its outputs is its last layer's sequence or whole final h.")
        return [h]
