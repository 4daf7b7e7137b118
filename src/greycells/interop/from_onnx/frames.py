"""A graph as a network whose step is one call of it, with the state that it passes in and out."""

import logging
import math
from collections.abc import Mapping

from greycells.errors import InputError, spelled
from greycells.interop.from_onnx.interpreter import Interpreter
from greycells.interop.from_onnx.signature import Signature, shape_text
from greycells.interop.limits import Budget
from greycells.interop.symbolic.assembly import Assembled, frame_model
from greycells.interop.symbolic.symbol import Value
from greycells.interop.symbolic.tracer import Tracer

logger = logging.getLogger("greycells")


def missing_options(signature: Signature) -> list[str]:
    """The options that are still needed, for every input to have a fixed shape and be floats.

    A single free axis is taken for a batch of 1 if it comes first, or if it is within a state.
    """
    missing, first = [], next(iter(signature.shapes), None)
    for name, shape in signature.shapes.items():
        is_batch = shape.count(0) == 1 and (not shape[0] or (name != first and shape[-1]))
        if signature.dtype(name).kind in "iu" and name not in signature.tokens:
            missing.append(f"Give the value of its input {name!r} with {spelled('fix')}.")
        elif name in signature.shapeless or (0 in shape and not is_batch):
            known = "has no shape" if name in signature.shapeless else f"is {shape_text(shape)}"
            missing.append(f"Its input {name!r} {known}: give one frame's with {spelled('shape')}.")
    return missing


def as_frame(signature: Signature) -> Assembled:
    tracer, inputs = Tracer(Budget(signature.file.size)), {}
    for name, declared in signature.shapes.items():
        shape = [size or 1 for size in declared]
        if name in signature.tokens and math.prod(shape) > 1:
            raise InputError(
                f"A frame reads one token, but its input {name!r} is {shape_text(shape)}."
            )
        own = (
            tracer.tokens(name)
            if name in signature.tokens
            else tracer.input(name, math.prod(shape))
        )
        inputs[name] = own.reshape(shape)
    results = Interpreter(signature.file, tracer).run(
        signature.file.model.graph, inputs | signature.fixed
    )
    outputs = dict(zip(signature.outputs, results, strict=True))
    state = signature.state
    if state is None:
        state = _pairing(inputs, outputs, signature.tokens)
        for old, new in state.items():
            logger.info("The input %r is a state, whose next value is the output %r.", old, new)
    for old, new in state.items():
        if inputs[old].size != outputs[new].size or old in signature.tokens:
            raise InputError(
                f"The output {new!r}, of the shape {outputs[new].shape}, cannot be the next value "
                f"of the input {old!r}, of the shape {inputs[old].shape}."
            )
    given = [y for name, y in outputs.items() if name not in state.values()] or results[:1]
    return frame_model(
        tracer, given, [(inputs[n], outputs[state[n]]) for n in inputs if n in state]
    )


def _pairing(
    inputs: Mapping[str, Value], outputs: Mapping[str, Value], tokens: set[str]
) -> dict[str, str]:
    """Pair inputs and outputs of the same shape as states. The first input is never one."""
    numbers = {name: x for name, x in inputs.items() if name not in tokens}
    state, ambiguous = {}, []
    sample, result = next(iter(inputs), None), next(iter(outputs), None)
    for shape in dict.fromkeys(x.shape for x in numbers.values()) if len(outputs) > 1 else ():
        olds, news = (
            [n for n, x in side.items() if x.shape == shape] for side in (numbers, outputs)
        )
        if not news or olds == [sample] or (sample in olds and news == [result]):
            continue
        if len(olds) == len(news) == 1:
            state[olds[0]] = news[0]
        else:
            ambiguous.append(
                f"the inputs {olds} and the outputs {news} are all {shape_text(shape)}"
            )
    if ambiguous:
        raise InputError(
            f"Its states could be paired in several ways: {'; '.join(ambiguous)}. Give each input "
            f"and the output that is its next value with {spelled('state')}."
        )
    return state
