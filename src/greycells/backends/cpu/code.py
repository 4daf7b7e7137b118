"""Control flow inside a kernel. A `for` loop here runs its body once, to write a loop."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from greycells.backends.cpu.target import Target
from greycells.backends.cpu.values import (
    FLOAT,
    INT32,
    INT64,
    POINTER,
    VOID,
    Array,
    Float,
    Int,
    Lanes,
    Pointer,
    Value,
)

ENTRY = "entry"


class Variable:
    """A value that changes as a loop goes round. It ends up in a register."""

    def __init__(self, code: Code, initial: Value) -> None:
        self._cell = code.local(initial.ir.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._cell[0]

    @value.setter
    def value(self, value: Value) -> None:
        self._cell[0] = value


class Code:
    """One function, as it is being written."""

    def __init__(self, target: Target, kinds: list[ir.Type], within: Code | None = None) -> None:
        """A module's entry point; or a function for another to call, which is never inlined."""
        self.target = target
        self.module: ir.Module = within.module if within else ir.Module()
        self.module.triple = target.triple
        name = self.module.get_unique_name("helper") if within else ENTRY
        function = ir.Function(self.module, ir.FunctionType(VOID, kinds), name)
        function.attributes.add("nounwind")
        # Or a loop that copies becomes a call of memcpy, which the loader may not find.
        set.add(function.attributes, '"no-builtins"')
        if within:
            function.attributes.add("noinline")
            function.linkage = "internal"
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.parameters: list[Any] = [
            (Pointer if arg.type == POINTER else Value)(self.builder, arg) for arg in function.args
        ]

    def integer(self, value: Value | int) -> Value:
        return value if isinstance(value, Value) else Value(self.builder, INT64(value))

    def number(self, value: float, lanes: int = 0) -> Value:
        return Value(self.builder, FLOAT(value)).spread(lanes)

    def lane_numbers(self, lanes: int) -> Value:
        return Value(self.builder, ir.VectorType(INT32, lanes)(list(range(lanes))))

    def variable(self, initial: Value | int) -> Variable:
        return Variable(self, self.integer(initial))

    def local(self, element: ir.Type, count: int = 1) -> Pointer:
        """Room on the stack."""
        here = self.builder.block
        self.builder.position_at_start(self.builder.function.entry_basic_block)
        address = self.builder.alloca(element, count)
        address.type = POINTER
        self.builder.position_at_end(here)
        return Pointer(self.builder, address, element)

    def call(self, function: Value | Code, *args: Value | Pointer | int) -> None:
        """Call the native function at an address, or one that was written within this one."""
        values = [(a if isinstance(a, Pointer) else self.integer(a)).ir for a in args]
        if isinstance(function, Code):
            function.builder.ret_void()
            self.builder.call(function.builder.function, values)
        else:
            kind = ir.FunctionType(VOID, [value.type for value in values])
            self.builder.call(self.builder.inttoptr(function.ir, kind.as_pointer()), values)

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.builder.if_then(condition.ir):
            yield

    def cases(self, choice: Value, options: range) -> Iterator[int]:
        """Write the body once for each option, and run the one chosen."""
        after = self.builder.append_basic_block()
        switch = self.builder.switch(choice.ir, after)
        for option in options:
            block = self.builder.append_basic_block()
            switch.add_case(option, block)
            self.builder.position_at_end(block)
            yield option
            self.builder.branch(after)
        self.builder.position_at_end(after)

    @contextmanager
    def while_(self, condition: Any) -> Iterator[None]:
        """Repeat the body as long as `condition()` holds."""
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().ir, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    def range(
        self, start: Value | int, stop: Value | int, step: Value | int = 1
    ) -> Iterator[Value]:
        index = self.variable(start)
        with self.while_(lambda: index.value < stop):
            yield index.value
            index.value += step

    def first(self, start: Value | int, stop: Value, lanes: int = 0) -> Lanes:
        """One vector from `start`, masked from `stop` on."""
        lanes = lanes or self.target.lanes
        return Lanes(start, lanes, self.lane_numbers(lanes) < (stop - start).to(INT32))

    def vectors(self, start: Value | int, stop: Value, together: int = 1) -> Iterator[Lanes]:
        """Cover a range with vectors. The body is written twice: whole, and masked for the rest.

        Taking several vectors `together` interleaves their instructions, which hides the latency
        of a long chain such as an activation.
        """
        whole = self.target.lanes * together
        rest = stop - (stop - start) % whole
        for index in self.range(start, rest, whole):
            yield Lanes(index, whole)
        for index in self.range(rest, stop, self.target.lanes):
            yield self.first(index, stop)


class Kernel(Code):
    """A function that threads run: each does its `part` of `parts`, for one `stage` at a time."""

    def __init__(self, target: Target) -> None:
        super().__init__(target, [POINTER, INT64, INT64, INT64])
        words, self.stage, self.part, self.parts = self.parameters
        self._words: Pointer = words.of(INT64)
        self._taken = 0

    def argument(self, kind: type[Any]) -> Any:
        """The next argument: an `Int`, a `Float` or a kind of `Array`."""
        word = self._words + self._taken
        self._taken += 1
        if issubclass(kind, Array):
            return kind(word.of(POINTER)[0])
        return word.of({Int: INT64, Float: FLOAT}[kind])[0]

    def share(
        self,
        count: Value,
        multiple: Value | int = 1,
        when: Value | None = None,
        among: Value | None = None,
    ) -> tuple[Value, Value]:
        """This part's share of a range, cut at a multiple; or all of it, unless `when` holds.

        With `among`, each group of so many neighbouring parts shares the whole range.
        """
        first, last = self.variable(0), self.variable(count)
        parts = self.parts if among is None else among
        with self.when(parts > 1 if when is None else when):
            first.value, last.value = share_of(count, multiple, self.part % parts, parts)
        return first.value, last.value


def share_of(count: Value, multiple: Value | int, part: Value, parts: Value) -> tuple[Value, Value]:
    """The bounds of one of so many equal parts of a range, cut at a multiple."""
    pieces = count.ceil_div(multiple)
    first, last = ((pieces * end // parts * multiple).at_most(count) for end in (part, part + 1))
    return first, last
