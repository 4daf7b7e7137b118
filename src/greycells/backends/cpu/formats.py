"""The number formats of a product's factors. Neighbours along the depth share a 32-bit word.

So one instruction multiplies one float32, two bfloat16 or four int8 in each lane, and the loop
around it is the same for all.

In int8, each block of a left row or a right column is quantised by its own largest magnitude. The
block starts with two words: its scale, and the value at which a sum of its products must start.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add, or_
from typing import TypeVar

from llvmlite import ir

from greycells.backends.cpu.code import Code
from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import BYTE, FLOAT, INT32, Value, call

BLOCK_WORDS = 96  # a block of a panel and one of a strip of rows fit in L1 together
SCALE, START = range(2)  # in a block's header
_ROUNDER = 1.5 * 2**23  # adding it to a small float leaves the nearest integer in the low bits
_FRACTION = 15  # bits below the point that stochastic rounding takes into account

Count = TypeVar("Count", int, Value)


@dataclass(frozen=True)
class Format:
    name: str
    per_word: int
    header: int = 0  # words before each block

    @property
    def block(self) -> int:
        """Elements in a block."""
        return BLOCK_WORDS * self.per_word

    def words(self, depth: Count) -> Count:
        """How many words hold so many elements."""
        words = (depth + (self.per_word - 1)) // self.per_word
        return words + (depth + (self.block - 1)) // self.block * self.header


FLOAT32, BFLOAT16, INT8 = Format("float32", 1), Format("bfloat16", 2), Format("int8", 4, header=2)
FORMATS = {format.name: format for format in (FLOAT32, BFLOAT16, INT8)}


def multiply_add(code: Code, format: Format, total: Value, left: Value, right: Value) -> Value:
    """To each lane of the total, add the dot product of the elements in that lane's two words."""
    if format is FLOAT32:
        return left.intrinsic("fmuladd", right, total)
    if format is BFLOAT16:
        return _dot_bfloat16(code, total, left, right)
    return _dot_int8(code, total, left.bits(), right.bits())


def paired(code: Code, low: Value, high: Value) -> Value:
    """Two floats rounded to the nearest bfloat16, ties to even, in the halves of one word."""
    if code.target.has("avx512bf16"):
        lanes = low.lanes
        name, kind = "llvm.x86.avx512bf16.cvtne2ps2bf16.512", ir.VectorType(_BFloat16(), 2 * lanes)
        halves = call(code.builder, name, kind, [high.ir, low.ir])
        shorts = low.new(code.builder.bitcast(halves, ir.VectorType(ir.IntType(16), 2 * lanes)))
        return _as(shorts.shuffle([i + j for i in range(lanes) for j in (0, lanes)]), FLOAT, lanes)
    a, b = (bits + 0x7FFF + (bits >> 16 & 1) for bits in (low.bits(), high.bits()))
    return (a >> 16 | b & -0x10000).bits()


def magnitude(values: Value) -> Value:
    """As an integer, which sorts as the float does and puts NaN on top, so that it spreads."""
    return values.bits() & 0x7FFF_FFFF


class Quantiser:
    """Turns the floats of a block into int8, given the largest `magnitude` among them.

    A left factor is rounded stochastically. It is often a gradient, such as a softmax's, in which
    many small values balance one large one; rounding to nearest would make them all zero.
    """

    def __init__(self, code: Code, largest: Value, is_left: bool) -> None:
        self.code, self.is_left, self.offset = code, is_left, _left_offset(code.target)
        # Without VNNI, x86 adds pairs of products in 16 bits, which 7 bits on the right can fill.
        levels = 126.99 if is_left or code.target.has_int8_dot else 63.0
        self.scale = largest.bits().at_least(1e-30) * (1 / levels)
        self._inverse = (2.0**_FRACTION if is_left else 1.0) / self.scale

    def integers(self, values: Value) -> Value:
        """Each value's int8, in the low byte of its lane."""
        if not self.is_left:
            return values.intrinsic("fmuladd", self._inverse, _ROUNDER).bits()
        # The random bits are the value's own last ones, so no result depends on the threads.
        one = 2**_FRACTION
        noise = (values.bits() & (one - 1)) ^ (one // 2)  # a round number is rounded to nearest
        fixed = values.intrinsic("fmuladd", self._inverse, _ROUNDER).bits()  # with 128 added
        return (fixed + noise + (self.offset - 128) * one) >> _FRACTION

    def word(self, four: Sequence[Value]) -> Value:
        """From four vectors, a word for each lane."""
        return reduce(or_, ((self.integers(v) & 0xFF) << 8 * i for i, v in enumerate(four))).bits()

    def words(self, values: Value) -> Value:
        """From one long vector, a word for each four neighbours."""
        return _as(self.integers(values).to(BYTE), FLOAT, values.lanes // 4)

    def excess(self, total: Value, words: Value) -> Value:
        """Add what these words of a right factor would gain from the left factor's offset."""
        if self.is_left or not self.offset:
            return total
        offsets = self.code.integer(-0x7F7F_7F80).to(INT32).spread(words.lanes)
        return _dot_int8(self.code, total, offsets, words.bits())


def _left_offset(target: Target) -> int:
    """x86 multiplies unsigned bytes by signed ones."""
    return 128 * target.is_x86


def _dot_int8(code: Code, total: Value, left: Value, right: Value) -> Value:
    target, lanes, builder = code.target, total.lanes, code.builder
    if target.is_arm and target.has_int8_dot:
        factors = (_as(words, BYTE, 16).ir for words in (left, right))
        name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
        return total.new(call(builder, name, total.ir.type, [total.ir, *factors]))
    if target.has_int8_dot:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}"
        return total.new(call(builder, name, total.ir.type, [total.ir, left.ir, right.ir]))
    if target.int8_pays:
        family = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[lanes]
        shorts = ir.VectorType(ir.IntType(16), 2 * lanes)
        factors = (_as(words, BYTE, 4 * lanes).ir for words in (left, right))
        pairs = call(builder, f"llvm.x86.{family}", shorts, list(factors))
        family = {8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[lanes]
        ones = shorts([1] * 2 * lanes)
        return total + total.new(call(builder, f"llvm.x86.{family}", total.ir.type, [pairs, ones]))

    def byte(words: Value, place: int, offset: int) -> Value:
        sign = 128 - offset
        return ((words >> (8 * place)) & 0xFF ^ sign) - sign

    terms = (byte(left, i, _left_offset(target)) * byte(right, i, 0) for i in range(4))
    return reduce(add, terms, total)


def _dot_bfloat16(code: Code, total: Value, left: Value, right: Value) -> Value:
    if code.target.has_bfloat16:
        x86, arm = "x86.avx512bf16.dpbf16ps.512", "aarch64.neon.bfdot.v4f32.v8bf16"
        kind = ir.VectorType(_BFloat16(), 2 * total.lanes)
        halves = [code.builder.bitcast(words.ir, kind) for words in (left, right)]
        name = f"llvm.{x86 if code.target.is_x86 else arm}"
        return total.new(call(code.builder, name, total.ir.type, [total.ir, *halves]))
    total += (left.bits() << 16).bits() * (right.bits() << 16).bits()
    return total + (left.bits() & -0x10000).bits() * (right.bits() & -0x10000).bits()


def _as(vector: Value, element: ir.Type, count: int) -> Value:
    return vector.new(vector.builder.bitcast(vector.ir, ir.VectorType(element, count)))


class _BFloat16(ir.Type):  # type: ignore[misc]  # llvmlite has no name for it
    def _to_string(self) -> str:
        return "bfloat"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _BFloat16)

    def __hash__(self) -> int:
        return hash(_BFloat16)
