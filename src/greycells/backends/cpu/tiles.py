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
from greycells.backends.cpu.wishes import LINE, STEPS_PER_FETCH, WishList

STRIP = 48  # rows of a transposed left factor that lie side by side


@dataclass(frozen=True)
class PanelProduct:
    """The arguments of one call: out = left @ panel + addend.

    `left`, `addend` and `out` are lists of `rows` pointers, so the rows may lie anywhere. In the
    *transposed* function, the left factor is instead one (depth, STRIP) array.
    """

    left: Pointer
    left_offset: Value | int
    rows: Value
    depth: Value
    panel: Pointer
    panel_step: Value | int  # from one depth to the next; only the transposed function reads it
    columns: Value
    out: Pointer
    out_offset: Value
    adds: Value | int  # 0 to leave the addend out
    addend: Pointer
    addend_offset: Value
    ahead: Pointer  # the panel that comes next, which the tiles fetch as they go
    wishes: Pointer  # a `WishList`

    def run(self, code: Code, function: Value) -> None:
        words = code.local(INT64, len(fields(self)))
        for place, field in enumerate(fields(self)):
            value = getattr(self, field.name)
            words[place] = value if isinstance(value, Pointer) else code.integer(value)
        code.call(function, words)

    @classmethod
    def at(cls, words: Pointer) -> "PanelProduct":
        kinds = [POINTER if field.type is Pointer else INT64 for field in fields(cls)]
        return cls(*(words.of(kind)[place] for place, kind in enumerate(kinds)))


@cache
def panel_function(target: Target, bfloat16: bool, transposed: bool = False) -> int:
    identity = f"panel {bfloat16} {transposed}"
    return native_function(target, identity, lambda: panel_code(target, bfloat16, transposed))


def panel_code(target: Target, bfloat16: bool, transposed: bool) -> Code:
    """Cover the rows with tiles. There is a tile of every smaller size too, for the edges."""
    code = Code(target, [POINTER])
    p = PanelProduct.at(code.parameters[0])
    most_rows, most_vectors = target.tile
    pace = code.variable(LINE)  # at which the tiles fetch, between them, all of the next panel
    with code.when(p.rows > most_rows * target.panel // LINE):
        pace.value = code.integer(target.panel).ceil_div(p.rows.ceil_div(most_rows))
    done, fetched = code.variable(0), code.variable(0)
    with code.while_(lambda: done.value < p.rows):
        # The last three tiles share their rows evenly, since a thin tile waits for memory.
        remaining, height = p.rows - done.value, code.integer(most_rows)
        for count in (3, 2, 1):
            height = (remaining <= count * most_rows).select(remaining.ceil_div(count), height)
        for vectors in code.cases(p.columns.ceil_div(target.lanes), range(1, most_vectors + 1)):
            for rows in code.cases(height, range(1, most_rows + 1)):
                tile = _tile_code(code, rows, vectors, bfloat16, transposed)
                code.call(tile, code.parameters[0], done.value, fetched.value, pace.value)
        done.value += height
        fetched.value += p.depth * pace.value
    return code


def _tile_code(within: Code, rows: int, vectors: int, bfloat16: bool, transposed: bool) -> Code:
    """Each tile is a function of its own, or the set-up of them all is hoisted before any."""
    code = Code(within.target, [POINTER, INT64, INT64, INT64], within)
    words, first, fetched, pace = code.parameters
    p = PanelProduct.at(words)
    sums = _Tile(code, p, first, rows, vectors, bfloat16, transposed).multiply(
        p.ahead + fetched, pace
    )
    _store(code, PanelProduct.at(words), first, sums)  # loaded again, to spare the loop registers
    return code


class _Tile:
    def __init__(
        self,
        code: Code,
        p: PanelProduct,
        first: Value,
        rows: int,
        vectors: int,
        bfloat16: bool,
        transposed: bool,
    ) -> None:
        self.code, self.p, self.bfloat16, self.transposed = code, p, bfloat16, transposed
        if transposed:
            self.left = [p.left + first + row for row in range(rows)]
        else:
            self.left = [p.left.of(POINTER)[first + row] + p.left_offset for row in range(rows)]
        # Only a big tile is bound by arithmetic, and so has time to fetch what others will need.
        self.fetches = rows > 2 and vectors == code.target.tile[1]
        # Eight independent sums keep two multipliers busy. A small tile gets them by taking turns.
        self.turns = 4 if rows * vectors <= 2 else 2 if rows * vectors <= 6 else 1
        zero = code.number(0, code.target.lanes)
        self.sums = [
            [[code.variable(zero) for _ in range(self.turns)] for _ in range(vectors)]
            for _ in range(rows)
        ]

    def multiply(self, ahead: Pointer, pace: Value) -> list[list[Value]]:
        code, depth = self.code, self.p.depth
        unrolled = STEPS_PER_FETCH if self.fetches else max(self.turns, 2)
        whole = depth - depth % unrolled
        with WishList(self.p.wishes).fetching(code) as fetch_wish:
            for k in code.range(0, whole, unrolled):
                if self.fetches:
                    fetch_wish()
                for i in range(unrolled):
                    if self.fetches and not self.transposed:
                        (ahead + (k + i) * pace).prefetch()
                    self.step(k + i, i % self.turns)
        for k in code.range(whole, depth):
            self.step(k, 0)
        return [[reduce(add, (turn.value for turn in total)) for total in row] for row in self.sums]

    def step(self, k: Value, turn: int) -> None:
        lanes, width = self.code.target.lanes, self.code.target.panel
        left_step, panel_step = (STRIP, self.p.panel_step) if self.transposed else (1, width)
        line = self.p.panel + k * panel_step
        weights = [line[Lanes(v * lanes, lanes)] for v in range(len(self.sums[0]))]
        for row, totals in zip(self.left, self.sums, strict=True):
            number = row[k * left_step].spread(lanes)
            for weight, total in zip(weights, totals, strict=True):
                before = total[turn].value
                total[turn].value = multiply_add(self.code, before, number, weight, self.bfloat16)


def _store(code: Code, p: PanelProduct, first: Value, sums: list[list[Value]]) -> None:
    lanes, vectors = code.target.lanes, len(sums[0])
    whole = [Lanes(v * lanes, lanes) for v in range(vectors)]
    ragged = [*whole[:-1], code.first((vectors - 1) * lanes, p.columns)]
    # Only AVX-512 masks for free; elsewhere a whole last vector gets code of its own.
    choices = range(2, 4) if code.target.has("avx512f") else range(4)
    is_masked = (p.columns % lanes != 0).select(1, choices[0] // 2)
    for choice in code.cases(is_masked * 2 + p.adds, choices):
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


def multiply_add(code: Code, total: Value, a: Value, b: Value, pairs: bool) -> Value:
    """total + a * b; or, of pairs, total + a.low * b.low + a.high * b.high."""
    if not pairs:
        return a.intrinsic("fmuladd", b, total)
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
