"""The inner loop of every matrix product: a tile of sums that stays in vector registers.

For each step down the depth, a tile loads a few vectors of weights and one number from each of
a few rows, and multiplies every pair. The weights are a *panel*: all the depth of a few vectors'
worth of columns. In bfloat16 each 32-bit element holds two neighbours along the depth, so the
loop is the same and only half as long.
"""

from dataclasses import dataclass, fields
from functools import cache, reduce
from operator import add

from llvmlite import ir

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.compiler import native_function
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import INT64, POINTER, Lanes, Pointer, Value, call


@dataclass(frozen=True)
class PanelProduct:
    """The arguments of one call: out = left @ panel + addend.

    `left`, `addend` and `out` are lists of `rows` pointers, so the rows may lie anywhere.
    """

    left: Pointer
    left_step: Value | int  # from one element of a row to the next
    rows: Value
    depth: Value
    panel: Pointer
    panel_step: Value | int  # from one depth to the next
    columns: Value
    out: Pointer
    out_offset: Value
    adds: Value | int  # 0 to leave the addend out
    addend: Pointer
    addend_offset: Value
    # Memory that will be wanted next, to be fetched a little at every step of the depth.
    ahead: Pointer
    ahead_step: Value | int
    ahead_per_tile: Value | int

    def run(self, code: Code, function: Value) -> None:
        code.call(function, *(getattr(self, field.name) for field in fields(self)))


@cache
def panel_function(target: Target, bfloat16: bool) -> int:
    return native_function(target, f"panel {bfloat16}", lambda: panel_code(target, bfloat16))


def panel_code(target: Target, bfloat16: bool) -> Code:
    code = Code(target, [POINTER if f.type is Pointer else INT64 for f in fields(PanelProduct)])
    product = PanelProduct(*code.parameters)
    most_rows, most_vectors = target.tile
    for vectors in code.cases(product.columns.ceil_div(target.lanes), range(1, most_vectors + 1)):
        done, tiles = code.variable(0), code.variable(0)
        with code.while_(lambda done=done: done.value < product.rows):
            # The last three tiles share their rows evenly, since a thin tile waits for memory.
            left = product.rows - done.value
            height = code.integer(most_rows)
            for count in (3, 2, 1):
                height = (left <= count * most_rows).select(left.ceil_div(count), height)
            ahead = product.ahead + tiles.value * product.ahead_per_tile
            for rows in code.cases(height, range(1, most_rows + 1)):
                sums = _multiply(code, product, done.value, rows, vectors, ahead, bfloat16)
                _store(code, product, done.value, sums)
            done.value += height
            tiles.value += 1
    return code


def _multiply(
    code: Code, p: PanelProduct, first: Value, rows: int, vectors: int, ahead: Pointer, pairs: bool
) -> list[list[Value]]:
    lanes = code.target.lanes
    left = [p.left.of(POINTER)[first + row] for row in range(rows)]
    # Eight independent sums keep two multipliers busy. A small tile gets them by taking turns.
    turns = 4 if rows * vectors <= 2 else 2 if rows * vectors <= 6 else 1
    sums = [
        [[code.variable(code.number(0, lanes)) for _ in range(turns)] for _ in range(vectors)]
        for _ in range(rows)
    ]

    def step(k: Value, turn: int) -> None:
        weights = [(p.panel + k * p.panel_step)[Lanes(v * lanes, lanes)] for v in range(vectors)]
        for row, totals in zip(left, sums, strict=True):
            number = row[k * p.left_step].spread(lanes)
            for weight, total in zip(weights, totals, strict=True):
                if pairs:
                    total[turn].value = _dot_pairs(code, total[turn].value, number, weight)
                else:
                    total[turn].value = number.intrinsic("fmuladd", weight, total[turn].value)

    whole = p.depth - p.depth % turns
    for k in code.range(0, whole, turns):
        if rows > 2:
            (ahead + k * p.ahead_step).prefetch()
        for turn in range(turns):
            step(k + turn, turn)
    if turns > 1:
        for k in code.range(whole, p.depth):
            step(k, 0)
    return [[reduce(add, (turn.value for turn in total)) for total in row] for row in sums]


def _store(code: Code, p: PanelProduct, first: Value, sums: list[list[Value]]) -> None:
    lanes, vectors = code.target.lanes, len(sums[0])
    whole = [Lanes(v * lanes, lanes) for v in range(vectors)]
    ragged = [*whole[:-1], code.first((vectors - 1) * lanes, p.columns)]
    # Only AVX-512 masks for free.
    is_ragged = (p.columns % lanes != 0).select(1, int(code.target.has("avx512f")))
    for choice in code.cases(is_ragged * 2 + p.adds, range(4)):
        masked, adds = divmod(choice, 2)
        for row, totals in enumerate(sums):
            out = p.out.of(POINTER)[first + row] + p.out_offset
            addend = p.addend.of(POINTER)[first + row] + p.addend_offset if adds else out
            for place, total in zip(ragged if masked else whole, totals, strict=True):
                out[place] = total + addend[place] if adds else total


class _BFloat16(ir.Type):  # type: ignore[misc]  # llvmlite has no name for it
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat16)

    def __hash__(self) -> int:
        return hash(_BFloat16)


def _dot_pairs(code: Code, total: Value, a: Value, b: Value) -> Value:
    """total + a.low * b.low + a.high * b.high, in one instruction where the CPU has it."""
    if code.target.has_bfloat16:
        name = (
            "x86.avx512bf16.dpbf16ps.512"
            if code.target.is_x86
            else "aarch64.neon.bfdot.v4f32.v8bf16"
        )
        halves = [
            code.builder.bitcast(v.ir, ir.VectorType(_BFloat16(), 2 * v.lanes)) for v in (a, b)
        ]
        return total.new(call(code.builder, f"llvm.{name}", total.ir.type, [total.ir, *halves]))
    total += (a.bits() << 16).bits() * (b.bits() << 16).bits()
    return total + (a.bits() & -0x10000).bits() * (b.bits() & -0x10000).bits()


def paired(low: Value, high: Value) -> Value:
    """Two floats rounded to the nearest bfloat16, ties to even, in the halves of one."""
    a, b = (bits + 0x7FFF + (bits >> 16 & 1) for bits in (low.bits(), high.bits()))
    return (a >> 16 | b & -0x10000).bits()
