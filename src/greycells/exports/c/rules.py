"""What each kind of stage becomes in C. A rule writes the body of the stage's function."""

from collections.abc import Callable
from typing import Any

from greycells.backends.frames import FrameStage
from greycells.backends.stages import AnyStage, Fourier, Gather, HeadStage, Stage, Window
from greycells.errors import InputError
from greycells.exports.c.context import EACH_STEP, StageContext
from greycells.exports.c.frames import write_frame
from greycells.exports.c.heads import write_heads
from greycells.exports.c.programs import write_program


def _gather(at: StageContext, stage: Gather) -> None:
    at.summary, code, done = "Lay values side by side", at.body, 0
    with code.block(EACH_STEP):
        at.skip_unless(stage.due)
        code.line(f"model_clear(out[t], {stage.output_size});")
        for source, start, stop, times in stage.pieces:
            count, row = (stop - start) * times, f"{at.sources[source]}[t]"
            if times == 1:
                code.line(f"model_copy(&out[t][{done}], &{row}[{start}], {count});")
            else:
                with code.block(f"for (int i = 0; i < {count}; i++)"):
                    code.line(f"out[t][{done} + i] = {row}[{start} + i / {times}];")
            done += count


def _window(at: StageContext, stage: Window) -> None:
    at.summary = f"Keep the last {stage.depth} rows in a ring buffer, and "
    at.summary += f"take their {stage.pooling}" if stage.pooling else f"give {stage.taps} of them"
    code, (ring, earliest, *count), width, depth = at.body, at.states, stage.width, stage.depth

    def row(steps_back: str) -> str:
        return f"{ring} + (latest - {steps_back}) % {depth} * {width}"

    with code.block(EACH_STEP):
        with code.block("" if stage.tick is None else f"if ({at.sources[stage.tick]}[t][0] > 0)"):
            code.line(
                f"const int32_t place = (int32_t){earliest}[0];",
                f"model_copy({ring} + place * {width}, {at.sources[stage.source]}[t], {width});",
                f"{earliest}[0] = (float)((place + 1) % {depth});",
                *(f"if ({own}[0] < {depth}) {own}[0] += 1;" for own in count),
            )
        at.skip_unless(stage.due)
        code.line(
            f"const int32_t latest = (int32_t){earliest}[0] + {2 * depth - 1};",
            f"model_clear(out[t], {stage.output_size});",
        )
        if stage.pooling:
            _pool(at, stage, row)
            return
        lag = "" if stage.lag is None else f"(int32_t){at.sources[stage.lag]}[t][0] + "
        with code.block(f"for (int tap = 0; tap < {stage.taps}; tap++)"):
            code.line(
                f"const int32_t back = {lag}({stage.taps - 1} - tap) * {stage.dilation};",
                f"model_copy(out[t] + tap * {width}, {row('back')}, {width});",
            )


def _pool(at: StageContext, stage: Window, row: Callable[[str], str]) -> None:
    code, each_unit = at.body, f"for (int i = 0; i < {stage.width}; i++)"
    combined = "out[t][i] + row[i]" if stage.pooling == "mean" else "row[i]"
    condition = "" if stage.pooling == "mean" else "if (out[t][i] < row[i]) "
    code.line(
        f"const float count = {at.states[2]}[0] > 1 ? {at.states[2]}[0] : 1;",
        f"model_copy(out[t], {row('0')}, {stage.width});",
    )
    with code.block("for (int32_t back = 1; back < (int32_t)count; back++)"):
        code.line(f"const float *row = {row('back')};")
        code.line(f"{each_unit} {condition}out[t][i] = {combined};")
    if stage.pooling == "mean":
        code.line(f"{each_unit} out[t][i] /= count;")


def _fourier(at: StageContext, stage: Fourier) -> None:
    at.summary, code, size = f"An FFT of {stage.size} points", at.body, stage.size
    at.multiply_adds = 2 * size * (size.bit_length() - 1)
    with code.block(EACH_STEP):
        at.skip_unless(stage.due)
        code.line(
            f"float *re = out[t], *im = out[t] + {size};",
            f"model_clear(re, {2 * size});",
            f"memset(im, 0, {size} * sizeof *im);",
            f"model_copy(re, {at.sources[stage.source]}[t], {size});",
        )
        with (
            code.block(f"for (int half = {size // 2}; half > 0; half /= 2)"),
            code.block("for (int k = 0; k < half; k++)"),
        ):
            code.line(f"const float *w = {at.sources[stage.twiddles]}[t] + {size // 2} / half * k;")
            with code.block(f"for (int a = k; a < {size}; a += 2 * half)"):
                code.line(
                    "const int b = a + half;",
                    "const float x = re[a] - re[b], y = im[a] - im[b];",
                    "re[a] += re[b];",
                    "im[a] += im[b];",
                    f"re[b] = x * w[0] - y * w[{size // 2}];",
                    f"im[b] = x * w[{size // 2}] + y * w[0];",
                )


RULES: dict[type, Callable[[StageContext, Any], None]] = {
    Stage: write_program,
    HeadStage: write_heads,
    FrameStage: write_frame,
    Gather: _gather,
    Window: _window,
    Fourier: _fourier,
}


def rule_for(stage: AnyStage) -> Callable[[StageContext, Any], None]:
    if type(stage) not in RULES:
        raise InputError(
            f"This model cannot be exported as C, which has no rule for a {type(stage).__name__}. "
            "Export it as JavaScript (.mjs) or ONNX (.onnx)."
        )
    return RULES[type(stage)]
