"""The inner loop of every matrix product: a tile of sums that stays in vector registers.

For each step down the depth, a tile loads a few vectors of weights and one number from each of
a few rows, and multiplies every pair. The weights are a *panel*: all the depth of a few vectors'
worth of columns. The depth counts in 32-bit words, each of which may hold several elements.
"""

from dataclasses import dataclass, fields
from functools import cache, reduce
from operator import add

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.compiler import native_function
from greycells.backends.cpu.formats import INT8, SCALE, START, Format, multiply_add
from greycells.backends.cpu.prefetching import LINE, PrefetchQueue, steps_per_fetch
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import FLOAT, INT64, POINTER, Lanes, Pointer, Value

STRIP = 48  # rows of a transposed left factor that lie side by side


@dataclass(frozen=True)
class PanelProduct:
    """The arguments of one call: out = left @ panel + addend.

    `left`, `addend` and `out` are lists of `rows` pointers, so the rows may lie anywhere. In the
    *transposed* function, the left factor is instead one (depth, STRIP) array. In int8, the depth
    is one block, with its header.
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
    queue: Pointer  # a `PrefetchQueue`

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
def panel_function(target: Target, format: Format, transposed: bool = False) -> int:
    identity = f"panel {format} {transposed}"
    return native_function(target, identity, lambda: panel_code(target, format, transposed))


def panel_code(target: Target, format: Format, transposed: bool) -> Code:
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
                tile = _tile_code(code, rows, vectors, format, transposed)
                code.call(tile, code.parameters[0], done.value, fetched.value, pace.value)
        done.value += height
        fetched.value += p.depth * pace.value
    return code


def _tile_code(within: Code, rows: int, vectors: int, format: Format, transposed: bool) -> Code:
    """Each tile is a function of its own, or the set-up of them all is hoisted before any."""
    code = Code(within.target, [POINTER, INT64, INT64, INT64], within)
    words, first, fetched, pace = code.parameters
    tile = _Tile(code, PanelProduct.at(words), first, rows, vectors, format, transposed)
    sums = tile.multiply(tile.p.ahead + fetched, pace)
    tile.p = PanelProduct.at(words)  # loaded again, to spare the loop registers
    _store(code, tile.p, first, tile.scaled(sums) if format is INT8 else sums)
    return code


@dataclass
class _Tile:
    code: Code
    p: PanelProduct
    first: Value
    rows: int
    vectors: int
    format: Format
    transposed: bool

    def multiply(self, ahead: Pointer, pace: Value) -> list[list[Value]]:
        """For each row, its vectors of sums."""
        code, format, lefts = self.code, self.format, self._lefts()
        # Only a big tile is bound by arithmetic, and so has time to fetch what others will need.
        fetches = self.rows > 2 and self.vectors == code.target.tile[1]
        # Eight independent sums keep two multipliers busy. A small tile gets them by taking turns.
        size = self.rows * self.vectors
        turns = 4 if size <= 2 else 2 if size <= 6 else 1
        zero = code.number(0, code.target.lanes)
        starts = [zero] * self.vectors
        if format is INT8:
            zero, starts = zero.bits(), [start.bits() for start in self._weights(START)]
        sums = [
            [[code.variable(zero if turn else start) for turn in range(turns)] for start in starts]
            for _ in lefts
        ]

        def step(k: Value, turn: int) -> None:
            weights = self._weights(k)
            for left, totals in zip(lefts, sums, strict=True):
                number = self._number(left, k)
                for weight, total in zip(weights, totals, strict=True):
                    before = total[turn].value
                    total[turn].value = multiply_add(code, format, before, number, weight)

        unrolled = steps_per_fetch(format) if fetches else max(turns, 2)
        whole = self.p.depth - (self.p.depth - format.header) % unrolled
        with PrefetchQueue(self.p.queue, format).fetching(code) as fetch_queued:
            for k in code.range(format.header, whole, unrolled):
                if fetches:
                    fetch_queued()
                for i in range(unrolled):
                    if fetches and not self.transposed:
                        (ahead + (k + i) * pace).prefetch()
                    step(k + i, i % turns)
        for k in code.range(whole, self.p.depth):
            step(k, 0)
        return [[reduce(add, (turn.value for turn in total)) for total in row] for row in sums]

    def scaled(self, sums: list[list[Value]]) -> list[list[Value]]:
        """Sums of int8 products, as floats."""
        scales = self._weights(SCALE)
        return [
            [
                total.to(FLOAT) * scale * self._number(left, SCALE)
                for total, scale in zip(totals, scales, strict=True)
            ]
            for left, totals in zip(self._lefts(), sums, strict=True)
        ]

    def _lefts(self) -> list[Pointer]:
        p, rows = self.p, [self.first + row for row in range(self.rows)]
        if self.transposed:
            return [p.left + row for row in rows]
        return [p.left.of(POINTER)[row] + p.left_offset for row in rows]

    def _number(self, left: Pointer, k: Value | int) -> Value:
        number: Value = left[k * (STRIP if self.transposed else 1)]
        return number.spread(self.code.target.lanes)

    def _weights(self, k: Value | int) -> list[Value]:
        lanes = self.code.target.lanes
        line = self.p.panel + k * (self.p.panel_step if self.transposed else self.code.target.panel)
        return [line[Lanes(v * lanes, lanes)] for v in range(self.vectors)]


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
