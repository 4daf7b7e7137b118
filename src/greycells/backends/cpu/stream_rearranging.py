"""The stages of a stream that are no programs: they gather values, keep them, or take an FFT."""

from collections.abc import Callable, Sequence
from itertools import accumulate

from greycells.backends.cpu.code import Code, Kernel
from greycells.backends.cpu.stream_plan import whole_lines
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import INT64, POINTER, Array, Int, Pointer, Value
from greycells.backends.stages import Fourier, Gather, Window

Rearranging = Gather | Window | Fourier


def rearranging_code(target: Target, stage: Rearranging, strides: Sequence[int]) -> Code:
    """For one stream, called as `stage_code` is. `strides` are those of the sources' rows."""
    code = Code(target, [POINTER, INT64])
    addresses, steps = code.parameters[0].of(POINTER), code.parameters[1]
    states = [addresses[1] + start for start in accumulate([0, *stage.state_widths])]
    for step in code.range(0, steps):
        sources = [addresses[3 + i] + step * stride for i, stride in enumerate(strides)]
        due = code.number(1) if stage.due is None else sources[-1][0]
        _take_in(code, stage, sources, states)
        with code.when(due > 0):
            out = addresses[2] + step * whole_lines(stage.output_size)
            _give(code, stage, out, sources, states)
    return code


def rearrange_rows(code: Kernel, batch: Int, steps: Int, out: Array, *, stage: Rearranging) -> None:
    """For a batch of streams. The sources follow among the arguments, and then the states."""
    sources, states = (
        [code.argument(Array) for _ in each] for each in (stage.reads, stage.state_widths)
    )
    for stream in code.range(*code.share(batch)):
        for row in code.range(stream * steps, (stream + 1) * steps):
            own = [a[row] for a in sources], [a[stream] for a in states]
            _take_in(code, stage, *own)
            _give(code, stage, out[row], *own)


def _take_in(code: Code, stage: Rearranging, sources: list[Pointer], states: list[Pointer]) -> None:
    if not isinstance(stage, Window):
        return
    (ring, earliest, *count), width, depth = states, stage.width, stage.depth
    with code.when((code.number(1) if stage.tick is None else sources[1][0]) > 0):
        place = _index(earliest[0], depth - 1)
        _copy(code, ring + place * width, sources[0], width)
        earliest[0] = (place == depth - 1).select(0.0, earliest[0] + 1)
        if stage.pooling:
            count[0][0] = (count[0][0] + 1).at_most(depth)


def _give(
    code: Code, stage: Rearranging, out: Pointer, sources: list[Pointer], states: list[Pointer]
) -> None:
    sources = sources if stage.due is None else sources[:-1]
    if isinstance(stage, Fourier):
        return _fourier(code, stage.size, out, *sources)
    if isinstance(stage, Window):
        return _window(code, stage, out, sources, states)
    for (_, start, stop, times), source in zip(stage.pieces, sources, strict=True):
        if times == 1:
            _copy(code, out, source + start, stop - start)
        else:
            for i in code.range(0, stop - start):
                for lanes in code.vectors(0, code.integer(times)):
                    (out + i * times)[lanes] = source[i + start]
        out += (stop - start) * times
    return None


def _window(
    code: Code, stage: Window, out: Pointer, sources: list[Pointer], states: list[Pointer]
) -> None:
    (ring, earliest, *count), width, depth = states, stage.width, stage.depth
    latest = _index(earliest[0], depth - 1) + (2 * depth - 1)

    def row(steps_back: Value | int) -> Pointer:
        return ring + (latest - steps_back) % depth * width

    if stage.pooling:
        return _pool(code, stage, out, row, _index(count[0][0], depth).at_least(1))
    reach = (stage.taps - 1) * stage.dilation
    lag = code.integer(0) if stage.lag is None else _index(sources[-1][0], depth - 1 - reach)
    for tap in code.range(0, stage.taps):
        _copy(code, out + tap * width, row(lag + reach - tap * stage.dilation), width)
    return None


def _pool(
    code: Code, stage: Window, out: Pointer, row: Callable[[Value | int], Pointer], count: Value
) -> None:
    """Summed afresh at each step, since a running sum would drift."""
    width = code.integer(stage.width)
    _copy(code, out, row(0), stage.width)
    for steps_back in code.range(1, count):
        other = row(steps_back)
        for lanes in code.vectors(0, width):
            a, b = out[lanes], other[lanes]
            out[lanes] = a + b if stage.pooling == "mean" else a.at_least(b)
    for lanes in code.vectors(0, width) if stage.pooling == "mean" else ():
        out[lanes] /= count.to(out.element)


def _fourier(code: Code, size: int, real: Pointer, x: Pointer, twiddles: Pointer) -> None:
    imaginary = real + size
    _copy(code, real, x, size)
    for lanes in code.vectors(0, code.integer(size)):
        imaginary[lanes] = code.number(0, lanes.count)
    for half in (size >> shift for shift in range(1, size.bit_length())):
        for k in code.range(0, half):
            turn = twiddles + k * (size // half // 2)
            cos, sin = turn[0], turn[size // 2]
            for a in code.range(k, size, 2 * half):
                b = a + half
                re, im = real[a] - real[b], imaginary[a] - imaginary[b]
                real[a], imaginary[a] = real[a] + real[b], imaginary[a] + imaginary[b]
                real[b], imaginary[b] = re * cos - im * sin, re * sin + im * cos


def _copy(code: Code, out: Pointer, source: Pointer, count: int) -> None:
    for lanes in code.vectors(0, code.integer(count)):
        out[lanes] = source[lanes]


def _index(number: Value, most: int) -> Value:
    """A count that a state holds, in range whatever the user has set it to."""
    return (number > 0).select(number.at_most(most), 0.0).to(INT64)
