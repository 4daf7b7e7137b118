"""A graph as a network whose step is one call of it, with the state that it passes in and out."""

import logging
import math
from collections.abc import Mapping

from greycells.errors import InputError, spelled
from greycells.exports.limits import Budget
from greycells.interop.from_onnx.interpreter import Interpreter
from greycells.interop.from_onnx.ports import Ports, written
from greycells.interop.symbolic.assembly import Assembled, frame_model
from greycells.interop.symbolic.symbol import Value
from greycells.interop.symbolic.tracer import Tracer

logger = logging.getLogger("greycells")


def missing_options(ports: Ports) -> list[str]:
    """What the user has yet to say, before a frame has fixed shapes and only inputs of numbers.

    One free axis is the batch's, which is 1, if it is the first; or else if it is a state's.
    """
    missing, first = [], next(iter(ports.shapes), None)
    for name, shape in ports.shapes.items():
        is_batch = shape.count(0) == 1 and (not shape[0] or (name != first and shape[-1]))
        if ports.dtype(name).kind in "iu" and name not in ports.tokens:
            missing.append(f"Give the value of its input {name!r} with {spelled('fix')}.")
        elif name in ports.shapeless or (0 in shape and not is_batch):
            known = "has no shape" if name in ports.shapeless else f"is {written(shape)}"
            missing.append(f"Its input {name!r} {known}: give one frame's with {spelled('shape')}.")
    return missing


def as_frame(ports: Ports) -> Assembled:
    tracer, inputs = Tracer(Budget(ports.file.size)), {}
    for name, declared in ports.shapes.items():
        shape = [size or 1 for size in declared]
        if name in ports.tokens and math.prod(shape) > 1:
            raise InputError(
                f"A frame reads one token, but its input {name!r} is {written(shape)}."
            )
        own = tracer.tokens(name) if name in ports.tokens else tracer.input(name, math.prod(shape))
        inputs[name] = own.reshape(shape)
    results = Interpreter(ports.file, tracer).run(ports.file.model.graph, inputs | ports.fixed)
    outputs = dict(zip(ports.outputs, results, strict=True))
    state = ports.state
    if state is None:
        state = _pairing(
            {n: x for n, x in inputs.items() if n not in ports.tokens}, outputs, inputs
        )
        for old, new in state.items():
            logger.info("The input %r is a state, whose next value is the output %r.", old, new)
    for old, new in state.items():
        if inputs[old].size != outputs[new].size or old in ports.tokens:
            raise InputError(
                f"The output {new!r}, of the shape {outputs[new].shape}, cannot be the next value "
                f"of the input {old!r}, of the shape {inputs[old].shape}."
            )
    given = [y for name, y in outputs.items() if name not in state.values()] or results[:1]
    return frame_model(
        tracer, given, [(inputs[n], outputs[state[n]]) for n in inputs if n in state]
    )


def _pairing(
    numbers: Mapping[str, Value], outputs: Mapping[str, Value], inputs: Mapping[str, Value]
) -> dict[str, str]:
    """Inputs and outputs of the same shape. The first input is a sample, whatever its shape."""
    state, doubts = {}, []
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
            doubts.append(f"the inputs {olds} and the outputs {news} are all {written(shape)}")
    if doubts:
        raise InputError(
            f"Its states could be paired in several ways: {'; '.join(doubts)}. Give each input "
            f"and the output that is its next value with {spelled('state')}."
        )
    return state
