"""A builder of LLVM IR as text, with structured control flow.

Mutable variables live in stack slots, which LLVM promotes to registers.
"""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

_RARE = ', !prof !{!"branch_weights", i32 1, i32 1000}'


class Module:
    def __init__(self) -> None:
        self._declarations: dict[str, None] = {}
        self._functions: list[Code] = []

    def function(
        self,
        name: str,
        parameters: str,
        *,
        returns: str = "void",
        export: bool = True,
        convention: str = "",
    ) -> Code:
        linkage = ("" if export else "internal ") + (convention and f"{convention} ")
        self._functions.append(
            Code(self, f"define {linkage}{returns} @{name}({parameters}) nounwind")
        )
        return self._functions[-1]

    def declare(self, returns: str, name: str, types: Sequence[str]) -> None:
        if not any(f" @{name}(" in code.header for code in self._functions):
            self._declarations[f"declare {returns} @{name}({', '.join(types)})"] = None

    def array(self, kind: str, count: int, *, address_space: int) -> str:
        """Declare an uninitialised global array, and return its name."""
        name, where = f"@g{len(self._declarations)}", f"addrspace({address_space})"
        self._declarations[f"{name} = internal {where} global [{count} x {kind}] undef"] = None
        return name

    def constant(self, contents: bytes) -> str:
        """Declare read-only data, and return its name."""
        name, escaped = f"@g{len(self._declarations)}", contents.hex("\\")
        kind = f"[{len(contents)} x i8]"
        self._declarations[f'{name} = internal constant {kind} c"\\{escaped}", align 64'] = None
        return name

    def text(self, lines_of: Callable[[Code], Iterable[str]]) -> str:
        """The module's text, with these lines as the body of each function."""
        functions = (code.text(lines_of(code)) for code in self._functions)
        return "\n".join([*self._declarations, *functions, ""])

    def __str__(self) -> str:
        return self.text(lambda code: code.lines)


class Code:
    """Builds the body of one function. Values are their LLVM names, such as `%v3`."""

    def __init__(self, module: Module, header: str) -> None:
        self.module, self.header = module, header
        self._slots: list[str] = []
        self.lines: list[str] = []
        # The numbers of each loop's lines. An inner loop comes before the one around it.
        self.loops: list[builtins.range] = []
        self._numbers = itertools.count()

    def do(self, instruction: str) -> None:
        """Emit an instruction that has no result."""
        self.lines.append("  " + instruction)

    def let(self, instruction: str) -> str:
        """Emit an instruction, and return the name of its result."""
        name = f"%v{next(self._numbers)}"
        self.do(f"{name} = {instruction}")
        return name

    def call(self, returns: str, function: str, *arguments: tuple[str, object]) -> str:
        """Call a function by name, or through a pointer if `function` is a value."""
        if not function.startswith("%"):
            self.module.declare(returns, function, [kind for kind, _ in arguments])
            function = "@" + function
        text = f"call {returns} {function}({', '.join(f'{k} {v}' for k, v in arguments)})"
        if returns == "void":
            self.do(text)
            return ""
        return self.let(text)

    def stack(self, kind: str, count: int = 1) -> str:
        name = f"%s{next(self._numbers)}"
        # LLVM would leave an array of one bool in memory.
        allocated = kind if count == 1 else f"[{count} x {kind}]"
        self._slots.append(f"  {name} = alloca {allocated}, align 64")
        return name

    def variable(self, kind: str, initial: object) -> Variable:
        variable = Variable(self, kind, self.stack(kind))
        variable.set(initial)
        return variable

    def int(self, value: IntLike | str) -> Int:
        return value if isinstance(value, Int) else Int(self, value)

    def at(self, kind: str, pointer: str, offset: IntLike) -> str:
        """The address of element `offset`."""
        return self.let(f"getelementptr {kind}, ptr {pointer}, i64 {offset}")

    def word(self, pointer: str, offset: IntLike) -> Int:
        """Load the i64 at `pointer[offset]`."""
        return Int(self, self.let(f"load i64, ptr {self.at('i64', pointer, offset)}"))

    def set_word(self, pointer: str, offset: IntLike, value: IntLike) -> None:
        self.do(f"store i64 {value}, ptr {self.at('i64', pointer, offset)}")

    def pointer(self, pointer: str, offset: IntLike) -> str:
        return self.let(f"load ptr, ptr {self.at('i64', pointer, offset)}")

    def prefetch(self, address: str) -> None:
        """Prefetch into the L2 cache. An invalid address is harmless."""
        self.call("void", "llvm.prefetch.p0", ("ptr", address), ("i32", 0), ("i32", 2), ("i32", 1))

    def leave(self, result: str = "void") -> None:
        """Emit a return."""
        self.do(f"ret {result}")
        self._start(self.new_label())

    def place(self, label: str) -> None:
        """Put a label here. The code before it falls through."""
        self.do(f"br label %{label}")
        self._start(label)

    def go_to(self, label: str) -> None:
        self.do(f"br label %{label}")
        self._start(self.new_label())

    @contextmanager
    def when(self, condition: str, *, is_rare: bool = False) -> Iterator[None]:
        inside, after = self.new_label(), self.new_label()
        self.do(f"br i1 {condition}, label %{inside}, label %{after}{_RARE * is_rare}")
        self._start(inside)
        yield
        self.do(f"br label %{after}")
        self._start(after)

    def switch(
        self,
        value: Int,
        cases: Mapping[builtins.int, Callable[[], None]],
        otherwise: Callable[[], None] = lambda: None,
    ) -> None:
        """Emit a multi-way branch. Each function emits the code of one case."""
        labels, default, after = (
            {x: self.new_label() for x in cases},
            self.new_label(),
            self.new_label(),
        )
        listed = " ".join(f"i64 {number}, label %{label}" for number, label in labels.items())
        self.do(f"switch i64 {value}, label %{default} [{listed}]")
        for label, emit in (
            *zip(labels.values(), cases.values(), strict=True),
            (default, otherwise),
        ):
            self._start(label)
            emit()
            self.do(f"br label %{after}")
        self._start(after)

    @contextmanager
    def loop(self, condition: Callable[[], str]) -> Iterator[None]:
        head = self.new_label()
        self.do(f"br label %{head}")
        first = len(self.lines)
        self._start(head)
        with self.when(condition()):
            yield
            self.do(f"br label %{head}")
            self._start(self.new_label())
        self.loops.append(range(first, len(self.lines)))

    @contextmanager
    def range(self, start: IntLike, stop: IntLike, step: IntLike = 1) -> Iterator[Int]:
        match [self.int(x).value for x in (start, stop, step)]:
            # LLVM would keep a loop of one iteration, and with it the stack slots that it indexes.
            case [int(first), int(end), int(stride)] if first < end <= first + stride:
                line = len(self.lines)
                yield self.int(first)
                self.loops.append(range(line, len(self.lines)))
                return
        counter = self.variable("i64", start)
        with self.loop(lambda: self.int(counter.get()) < stop):
            position = self.int(counter.get())
            yield position
            counter.set(position + step)

    @contextmanager
    def grid(self, extents: Sequence[Int], start: IntLike, stop: IntLike) -> Iterator[list[Int]]:
        """Loop over the row-major positions from `start` to `stop`, dividing only on entry."""
        moving = [axis for axis, extent in enumerate(extents) if extent.value != 1]
        counters: dict[int, Variable] = {}
        rest = self.int(start)
        for axis in reversed(moving):
            extent = extents[axis].maximum(1)
            counters[axis] = self.variable("i64", rest % extent)
            rest = rest // extent
        with self.range(start, stop):
            position = [
                self.int(counters[a].get() if a in counters else 0) for a in range(len(extents))
            ]
            yield position
            carry = self.int(1)
            for axis, counter in counters.items():
                incremented = position[axis] + carry
                wraps = incremented.equals(extents[axis])
                counter.set(self.choose(wraps, 0, incremented))
                carry = self.choose(wraps, 1, 0)

    def choose(self, condition: str, a: IntLike, b: IntLike) -> Int:
        return Int(self, self.let(f"select i1 {condition}, i64 {a}, i64 {b}"))

    def new_label(self) -> str:
        return f"b{next(self._numbers)}"

    def _start(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def text(self, lines: Iterable[str]) -> str:
        last = "  ret void" if " void @" in self.header else "  unreachable"
        return "\n".join([self.header + " {", "entry:", *self._slots, *lines, last, "}"])


class Variable:
    def __init__(self, code: Code, kind: str, address: str) -> None:
        self._code, self._kind, self._address = code, kind, address

    def get(self) -> str:
        return self._code.let(f"load {self._kind}, ptr {self._address}")

    def set(self, value: object) -> None:
        self._code.do(f"store {self._kind} {value}, ptr {self._address}")


class Int:
    """An i64. Arithmetic on constants is folded, and division is of non-negative numbers."""

    def __init__(self, code: Code, value: int | str) -> None:
        self.code, self.value = code, value

    def _binary(self, instruction: str, other: IntLike, fold: Callable[[int, int], int]) -> Int:
        right = self.code.int(other).value
        if isinstance(self.value, int) and isinstance(right, int):
            return Int(self.code, fold(self.value, right))
        if instruction.startswith("llvm."):
            return Int(self.code, self.code.call("i64", instruction, ("i64", self), ("i64", other)))
        return Int(self.code, self.code.let(f"{instruction} i64 {self}, {other}"))

    def __add__(self, other: IntLike) -> Int:
        return (
            self.code.int(other) if self.value == 0 else self._binary("add nsw", other, int.__add__)
        )

    def __sub__(self, other: IntLike) -> Int:
        return self._binary("sub nsw", other, int.__sub__)

    def __mul__(self, other: IntLike) -> Int:
        return self if self.value == 0 else self._binary("mul nsw", other, int.__mul__)

    def __floordiv__(self, other: IntLike) -> Int:
        return self._binary("udiv", other, int.__floordiv__)

    def __mod__(self, other: IntLike) -> Int:
        return self._binary("urem", other, int.__mod__)

    def __and__(self, other: IntLike) -> Int:
        return self._binary("and", other, int.__and__)

    def __lshift__(self, other: IntLike) -> Int:
        return self._binary("shl", other, int.__lshift__)

    def __rshift__(self, other: IntLike) -> Int:
        return self._binary("lshr", other, int.__rshift__)

    def ceil_div(self, other: IntLike) -> Int:
        return (self + other - 1) // other

    def minimum(self, other: IntLike) -> Int:
        return self._binary("llvm.smin.i64", other, min)

    def maximum(self, other: IntLike) -> Int:
        return self._binary("llvm.smax.i64", other, max)

    def __lt__(self, other: IntLike) -> str:
        return self.code.let(f"icmp slt i64 {self}, {other}")

    def __gt__(self, other: IntLike) -> str:
        return self.code.let(f"icmp sgt i64 {self}, {other}")

    def equals(self, other: IntLike) -> str:
        return self.code.let(f"icmp eq i64 {self}, {other}")

    def differs(self, other: IntLike) -> str:
        return self.code.let(f"icmp ne i64 {self}, {other}")

    def __str__(self) -> str:
        return str(self.value)


IntLike: TypeAlias = Int | int


def product(code: Code, factors: Sequence[Int]) -> Int:
    result = code.int(1)
    for factor in factors:
        result = result * factor
    return result
