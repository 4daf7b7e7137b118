"""Put a header together: its opening comment, the state, the stages' functions and the calls."""

import re
import textwrap
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from greycells.backends.cpu.stream_plan import whole_lines
from greycells.backends.protocol import Array
from greycells.backends.stages import AnyStage
from greycells.exports.c.context import StageContext
from greycells.exports.c.rules import rule_for
from greycells.exports.c.source import WIDTH, Source, identifier, quoted, wrapped
from greycells.exports.streamed import Streamed
from greycells.networks.operations import Softmax
from greycells.templating import rendered

LONGEST_BLOCK = 48  # steps
STACK_FLOATS = 16 * 1024  # that a block's rows may take
LONGEST_LABEL = 1000  # characters; C99 promises only strings of 4095 bytes
LISTED_LABELS = 256  # in the opening comment


class _State(NamedTuple):
    name: str
    width: int
    start: str | None  # the array that it starts as, unless that is zeros

    @property
    def length(self) -> int:
        """The widest padding, so that files compiled for different CPUs agree on the structure."""
        return whole_lines(self.width)


class _Function(NamedTuple):
    context: StageContext
    parameters: list[str]
    arguments: list[str]


class Header:
    """The file's `stem` gives the prefix of every name: "amp" for amp.h."""

    def __init__(self, model: Streamed, stem: str) -> None:
        name = identifier(stem)
        self.name = name if name[:1].isalpha() else f"model_{name}".rstrip("_")
        self._model, self._constants, stages = model, Source(), model.stages.stages
        self._widths = [model.stages.input_size, *(stage.output_size for stage in stages)]
        self._states: list[_State] = []
        if model.tokens:
            table, scales = model.rounded_table
            self._constants.array("model_table", table, pad=False)
            if scales is not None:
                self._constants.array("model_scales", scales.ravel(), pad=False)
        starts = iter(model.starts)
        self._functions = [
            self._function(number, stage, list(islice(starts, len(stage.state_widths))))
            for number, stage in enumerate(stages, 1)
        ]

        contexts = [function.context for function in self._functions]
        self.flash_bytes = self._constants.constant_bytes
        self.state_bytes = 4 * (1 + sum(state.length for state in self._states))
        self.stack_bytes = 4 * (sum(self._widths) + sum(each.floats for each in contexts))
        self.multiply_adds = sum(each.multiply_adds for each in contexts)
        self._strided = sum(
            each.multiply_adds for each, stage in zip(contexts, stages, strict=True) if stage.due
        )
        each_step = sum(whole_lines(width + 15) for width in self._widths)
        each_step += max(each.floats_for_each_step for each in contexts)
        self._block = max(1, min(LONGEST_BLOCK, STACK_FLOATS // each_step) // 4 * 4)
        self._block_bytes = 4 * self._block * each_step + self.stack_bytes

    def _function(self, number: int, stage: AnyStage, starts: list[Array]) -> _Function:
        name, states = f"model_stage{number}", []
        for index, start in enumerate(starts, 1):
            array = f"{name}_start{index}"
            first = self._constants.array(array, start, pad=False) if np.any(start) else None
            states.append(_State(f"stage{number}_state{index}", len(start), first))
        self._states += states
        sources = {source: f"rows{source}" for source in stage.reads}
        arrays = [f"s->{state.name}" for state in states]
        context = StageContext(name, self._model.weights, self._constants, sources, arrays)
        rule_for(stage)(context, stage)

        body = str(context.body)
        rows = {own: source for source, own in sources.items() if re.search(rf"\b{own}\b", body)}
        parameters = {"model_state *s": "s"} if "s->" in body else {}
        for own, source in (rows | {"out": number}).items():
            parameters[f"float {own}[][MODEL_ROW({self._widths[source]})]"] = f"rows{source}"
        return _Function(context, [*parameters, "int steps"], [*parameters.values(), "count"])

    def figures(self) -> dict[str, int | str]:
        return {
            "prefix": self.name,
            "flash_bytes": self.flash_bytes,
            "ram_bytes": self.state_bytes + self.stack_bytes,
            "multiply_adds": self.multiply_adds,
        }

    def text(self) -> str:
        code = rendered(
            Path(__file__).with_name("header.h.jinja"),
            model=self._model,
            input_type="int32_t" if self._model.tokens else "float",
            widths=self._widths,
            states=self._states,
            block=self._block,
            constants=self._constants,
            stages=self._functions,
        )
        # The labels go in last, since they are the user's text and may hold the prefix.
        labels = [quoted(label[:LONGEST_LABEL]) for label in self._model.labels]
        code = self._named(code).replace("@LABELS@", "\n".join(wrapped(labels, " " * 8)))
        return f"{self._comment(labels)}\n\n{code}\n"

    def _named(self, code: str) -> str:
        prefixes = {"model_": f"{self.name}_", "MODEL_": f"{self.name.upper()}_"}
        return re.sub(r"\bmodel_|MODEL_", lambda found: prefixes[found[0]], code)

    def _comment(self, labels: list[str]) -> str:
        model = self._model
        usage = f"""\
            A recurrent network as one C99 header, written by `greycells export`.

                model_state s;
                model_reset(&s);                    before the first step, and to start again
                model_step(&s, in, out);            MODEL_INPUTS in, MODEL_OUTPUTS out
                model_process(&s, in, out, steps);  the same for many steps, one after another

            Both return 0; or, if an input is {_refused(model)}, they write zeros, leave the
            state as it was and return -1. Nothing is allocated, and there is no global state.
            Define MODEL_PLAIN to use no compiler extensions for vectors.
            """
        facts = {
            "Inputs": _inputs(model),
            "Outputs": _outputs(model),
            "Flash": f"{self.flash_bytes:,} bytes of constants, with {model.weights} weights, "
            "beside the code. With vectors, their rows are padded.",
            "RAM": f"{self.state_bytes:,} bytes of state, and about {self.stack_bytes:,} bytes of "
            f"stack; with vectors, up to about {self._block_bytes:,} bytes of stack.",
            "Work": f"{self.multiply_adds:,} multiply-adds a step.",
        }
        if self._strided:
            facts["Work"] += (
                f" {self._strided:,} of them are skipped between one stride and the next."
            )
        lines = self._named(textwrap.dedent(usage)).split("\n")
        for name, fact in facts.items():
            lines += textwrap.wrap(f"{name + ':':9}{fact}", WIDTH - 3, subsequent_indent=" " * 9)
        channels = [quoted(name[:LONGEST_LABEL]) for name in model.metadata.get("channels", ())]
        for heading, names in {"Columns:": channels, "Labels:": labels}.items():
            if names:
                listed = names[:LISTED_LABELS] + ["..."] * (len(names) > LISTED_LABELS)
                first, *others = wrapped(listed, " " * 9)
                lines += [f"{heading:9}{first.lstrip()}", *others]
        return "/*\n" + "".join(f" * {line}".rstrip() + "\n" for line in lines) + " */"


def _refused(model: Streamed) -> str:
    return "out of range" if model.tokens else "infinite" + " or NaN" * (not model.takes_missing)


def _inputs(model: Streamed) -> str:
    if model.tokens:
        return f"1 int32_t a step: a token's id, from 0 to {model.tokens - 1}."
    text = _floats([port.width for port in model.inputs])
    if rate := model.metadata.get("sample_rate"):
        return f"{text}: sound at {rate:,} Hz."
    return f"{text}, unscaled, with NaN for a missing value." if model.takes_missing else f"{text}."


def _outputs(model: Streamed) -> str:
    graph, meaning = model.executor.graph, ""
    if len(graph.outputs) == 1:
        for _, softmax in graph.all(Softmax, graph.outputs):
            meaning = ": log probabilities" if softmax.log else ": probabilities"
    return f"{_floats([port.width for port in model.outputs])}{meaning}."


def _floats(widths: list[int]) -> str:
    parts = f" ({' + '.join(map(str, widths))}, side by side)" * (len(widths) > 1)
    return f"{sum(widths)} float{'s' * (sum(widths) > 1)} a step{parts}"
