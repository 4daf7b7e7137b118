"""Numbers, pointers and arrays inside a kernel. Using one writes the instruction that it names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

BIT, BYTE, INT32, INT64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))
FLOAT, POINTER, VOID = ir.FloatType(), ir.PointerType(), ir.VoidType()

Operator = Callable[["Value", "Value | float"], "Value"]


def _binary(for_floats: str, for_integers: str, swapped: bool = False) -> Operator:
    def operate(self: Value, other: Value | float) -> Value:
        a, b = self.matched(other)[:: -1 if swapped else 1]
        if a.is_float:  # "contract" lets a product and a sum fuse, and allows nothing else
            return a.new(getattr(a.builder, for_floats)(a.ir, b.ir, flags=["contract"]))
        return a.new(getattr(a.builder, for_integers)(a.ir, b.ir))

    return operate


def _comparison(symbol: str) -> Operator:
    def compare(self: Value, other: Value | float) -> Value:
        a, b = self.matched(other)
        emit = a.builder.fcmp_ordered if a.is_float else a.builder.icmp_signed
        return a.new(emit(symbol, a.ir, b.ir))

    return compare


class Value:
    """A scalar or a vector. A scalar or a Python number that meets a vector fills every lane."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.ir = builder, value
        self.lanes: int = getattr(value.type, "count", 0)
        self.element = value.type.element if self.lanes else value.type
        self.is_float = self.element == FLOAT

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swapped=True)
    __truediv__, __rtruediv__ = _binary("fdiv", ""), _binary("fdiv", "", swapped=True)
    __floordiv__, __mod__ = _binary("", "udiv"), _binary("", "urem")  # never of negative numbers
    __and__, __or__, __xor__ = _binary("", "and_"), _binary("", "or_"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]

    def __invert__(self) -> Value:
        return self.new(self.builder.not_(self.ir))

    def __bool__(self) -> bool:
        raise TypeError("A kernel's values are not known yet: branch with code.when or select.")

    def new(self, value: ir.Value) -> Value:
        return Value(self.builder, value)

    def like(self, element: ir.Type) -> ir.Type:
        """The type of this shape with other elements."""
        return ir.VectorType(element, self.lanes) if self.lanes else element

    def matched(self, other: Value | float) -> tuple[Value, Value]:
        """This value and the other, in one type."""
        if not isinstance(other, Value):
            other = self.new(self.element(other))
        lanes = max(self.lanes, other.lanes)
        return self.spread(lanes), other.spread(lanes)

    def spread(self, lanes: int) -> Value:
        if self.lanes == lanes:
            return self
        first = self.builder.insert_element(ir.VectorType(self.element, 1)(None), self.ir, INT32(0))
        return self.new(first).shuffle([0] * lanes)

    def shuffle(self, picks: list[int], other: Value | None = None) -> Value:
        """The given lanes of this vector, followed by the other."""
        order = ir.VectorType(INT32, len(picks))(picks)
        second = self if other is None else other
        return self.new(self.builder.shuffle_vector(self.ir, second.ir, order))

    def select(self, then: Value | float, otherwise: Value | float) -> Value:
        """`then` where this condition holds. Two Python numbers are taken as integers."""
        if isinstance(then, Value):
            a, b = then.matched(otherwise)
        elif isinstance(otherwise, Value):
            b, a = otherwise.matched(then)
        else:
            a, b = self.new(INT64(then)), self.new(INT64(otherwise))
        lanes = max(self.lanes, a.lanes)
        return self.new(self.builder.select(self.ir, a.spread(lanes).ir, b.spread(lanes).ir))

    def at_most(self, limit: Value | float) -> Value:
        """NaN stays NaN."""
        return (self > limit).select(limit, self)

    def at_least(self, limit: Value | float) -> Value:
        """NaN stays NaN."""
        return (self < limit).select(limit, self)

    def ceil_div(self, divisor: Value | int) -> Value:
        return (self + divisor - 1) // divisor

    def to(self, element: ir.Type) -> Value:
        """The same number in another type; integers are signed."""
        if element == self.element:
            return self
        if element == FLOAT:
            convert = self.builder.sitofp
        elif self.is_float:
            convert = self.builder.fptosi
        else:
            convert = (
                self.builder.sext if element.width > self.element.width else self.builder.trunc
            )
        return self.new(convert(self.ir, self.like(element)))

    def bits(self) -> Value:
        """A float's bits as an integer, or the other way round."""
        return self.new(self.builder.bitcast(self.ir, self.like(INT32 if self.is_float else FLOAT)))

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        """One of LLVM's functions whose arguments and result all have this value's type."""
        args = [self.ir, *(self.matched(other)[1].ir for other in others)]
        return self.new(
            call(self.builder, f"llvm.{name}.{suffix(self.ir.type)}", self.ir.type, args)
        )

    def fold(self, combine: Operator) -> Value:
        """Combine all the lanes into a scalar, by halves."""
        value = self
        while value.lanes > 1:
            half = list(range(value.lanes // 2))
            value = combine(value.shuffle(half), value.shuffle([len(half) + i for i in half]))
        return self.new(self.builder.extract_element(value.ir, INT32(0)))


@dataclass(frozen=True)
class Lanes:
    """`count` elements from `start` on, as an index. Those that `mask` leaves out are untouched."""

    start: Value | int
    count: int
    mask: Value | None = None

    def only(self, value: Value, otherwise: float) -> Value:
        """The value, with a neutral element in the lanes that are past the end."""
        value = value.spread(self.count)
        return value if self.mask is None else self.mask.select(value, otherwise)


class Pointer:
    """An address. Index it with an integer for one element, or with `Lanes` for a vector."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value, element: ir.Type = FLOAT) -> None:
        self.builder, self.ir, self.element = builder, value, element

    def of(self, element: ir.Type) -> Pointer:
        return Pointer(self.builder, self.ir, element)

    def __add__(self, count: Value | int) -> Pointer:
        offset = count.to(INT64).ir if isinstance(count, Value) else INT64(count)
        address = self.builder.gep(self.ir, [offset], source_etype=self.element)
        return Pointer(self.builder, address, self.element)

    def unless(self, condition: Value, other: Pointer) -> Pointer:
        chosen = self.builder.select(condition.ir, other.ir, self.ir)
        return Pointer(self.builder, chosen, self.element)

    def __getitem__(self, index: Value | int | Lanes) -> Any:
        if not isinstance(index, Lanes):
            loaded = self.builder.load((self + index).ir, typ=self.element)
            return (Pointer if self.element == POINTER else Value)(self.builder, loaded)
        address, kind = (self + index.start).ir, ir.VectorType(self.element, index.count)
        if index.mask is None:
            return Value(self.builder, self.builder.load(address, typ=kind, align=4))
        args = [address, INT32(4), index.mask.ir, kind(None)]
        name = f"llvm.masked.load.{suffix(kind)}.p0"
        return Value(self.builder, call(self.builder, name, kind, args))

    def __setitem__(self, index: Value | int | Lanes, value: Value | Pointer | float) -> None:
        if not isinstance(value, Value | Pointer):
            value = Value(self.builder, self.element(value))
        if not isinstance(index, Lanes):
            self.builder.store(value.ir, (self + index).ir)
            return
        assert isinstance(value, Value)
        address, vector = (self + index.start).ir, value.spread(index.count).ir
        if index.mask is None:
            self.builder.store(vector, address, align=4)
        else:
            name = f"llvm.masked.store.{suffix(vector.type)}.p0"
            call(self.builder, name, VOID, [vector, address, INT32(4), index.mask.ir])

    def prefetch(self, writing: bool = False) -> None:
        """Start fetching this line into L2; or for `writing`, take it from every other cache.

        Any address is harmless.
        """
        how = [INT32(int(writing)), INT32(3 if writing else 2), INT32(1)]
        call(self.builder, "llvm.prefetch.p0", VOID, [self.ir, *how])


class Array:
    """A NumPy array, read straight from the object's fields, as NumPy's C interface does.

    That spares Python from taking each array apart on every call. `array[i]` points at row i.
    """

    element: ir.Type = FLOAT

    def __init__(self, address: Pointer) -> None:
        fields = (address.of(BYTE) + object.__basicsize__).of(POINTER)
        self.data: Pointer = fields[0].of(self.element)
        self.ndim: Value = (fields + 1).of(INT32)[0].to(INT64)
        shape, strides = fields[2].of(INT64), fields[3].of(INT64)
        last = self.ndim - 1
        self.rows: Value = shape[0]
        self.columns: Value = shape[last]
        self.row_stride: Value = self._in_elements(strides[0])
        self.column_stride: Value = self._in_elements(strides[last])

    def _in_elements(self, size: Value) -> Value:
        return size.new(size.builder.ashr(size.ir, INT64(3 if self.element == INT64 else 2)))

    def __getitem__(self, row: Value | int) -> Pointer:
        return self.data + self.row_stride * (row.to(INT64) if isinstance(row, Value) else row)


class Int32Array(Array):
    element = INT32


class Int64Array(Array):
    element = INT64


class Int(Value):
    """Marks a kernel's argument as a whole number."""


class Float(Value):
    """Marks a kernel's argument as a float32."""


def suffix(kind: ir.Type) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{suffix(kind.element)}"
    return "f32" if kind == FLOAT else str(kind)


def call(builder: ir.IRBuilder, name: str, result: ir.Type, args: list[ir.Value]) -> ir.Value:
    """Call a function that LLVM provides, declaring it at first use."""
    if name not in builder.module.globals:
        kinds = [POINTER if isinstance(arg.type, ir.PointerType) else arg.type for arg in args]
        ir.Function(builder.module, ir.FunctionType(result, kinds), name)
    return builder.call(builder.module.globals[name], args)
