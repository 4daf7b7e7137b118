"""Take a stream's samples in, call each stage on them, and hand the results out."""

import math

from greycells.backends.cpu.code import Code, Kernel
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.threads import subnormals_flushed
from greycells.backends.cpu.values import (
    BYTE,
    INT32,
    INT64,
    POINTER,
    Array,
    Int,
    Int64Array,
    Lanes,
    Pointer,
    Value,
)

READABLE, WRITABLE = 0x101, 0x501  # NumPy's flags: in C order and aligned; and writeable too


def advance(
    code: Code | Kernel,
    x: Array,
    out: Array,
    steps: Int,
    calls: Int64Array,  # for each stage, its function and then its addresses
    first: Array,  # the rows that the first stage reads
    last: Array,  # and those that the last one writes
    table: Array,
    *,
    tokens: bool,
) -> None:
    for top in code.range(0, steps, first.rows):
        count = (steps - top).at_most(first.rows)
        for i in code.range(0, count):
            step = top + i
            row = table[x.data.of(INT32)[step]] if tokens else x.data + step * first.columns
            for lanes in code.vectors(0, first.columns):
                whole = Lanes(lanes.start, lanes.count)  # an unmasked store can be read sooner
                first[i][whole] = row[lanes]
        for stage in code.range(0, calls.rows):
            code.call(calls[stage][0], calls[stage] + 1, count)
        for i in code.range(0, count):
            for lanes in code.vectors(0, last.columns):
                (out.data + (top + i) * last.columns)[lanes] = last[i][lanes]


def shortcut_code(target: Target, axes: int) -> Code:
    """`advance` on any two Python objects, if they are what it needs: Python checks too slowly.

    Its words are whether it ran, the type of arrays, float32's dtype, and `advance`'s arrays.
    """
    code = Code(target, [POINTER, POINTER, POINTER])
    words, x_object, out_object = code.parameters
    words, objects = words.of(INT64), words.of(POINTER)
    calls, (first, last, table) = Int64Array(objects[3]), (Array(objects[i]) for i in (4, 5, 6))

    def require(condition: Value) -> None:
        with code.when(~condition):
            code.builder.ret_void()

    def checked(address: Pointer, flags: int, columns: Value) -> Array:
        fields = (address.of(BYTE) + object.__basicsize__).of(INT64)
        require(fields[-1] == words[1])
        require((fields[5] == words[2]) & (fields[6] & flags == flags))
        require((fields + 1).of(INT32)[0] == axes)
        array = Array(address)
        require(array.columns == columns)
        return array

    words[0] = 0
    x, out = checked(x_object, READABLE, first.columns), checked(out_object, WRITABLE, last.columns)
    steps = code.integer(1) if axes == 1 else x.rows
    if axes == 2:
        require(out.rows == steps)
    zeros = code.variable(code.number(0, target.lanes))
    for lanes in code.vectors(0, steps * first.columns):
        zeros.value += x.data[lanes] * 0  # or NaN, for what is not finite
    require(zeros.value.fold(Value.__add__) < math.inf)
    with subnormals_flushed(code):
        advance(code, x, out, steps, calls, first, last, table, tokens=False)  # type: ignore[arg-type]
    words[0] = 1
    return code
