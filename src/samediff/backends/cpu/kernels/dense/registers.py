"""Lets a hand-written kernel do its arithmetic in the loop IR, and its own loads and stores."""

from __future__ import annotations

from collections.abc import Sequence

from samediff.backends.llvm.builder import Code, Int, IntLike
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir.expr import Expr
from samediff.core.dtypes import INT64, DType


class Memory:
    """Elements of one dtype, from an address on."""

    def __init__(self, code: Code, address: str, dtype: DType) -> None:
        self.code, self.address, self.dtype = code, address, dtype

    @classmethod
    def on_stack(cls, code: Code, dtype: DType, count: int) -> Memory:
        return cls(code, code.stack(scalar_type(dtype), count), dtype)

    def __add__(self, offset: IntLike) -> Memory:
        address = self.code.at(scalar_type(self.dtype), self.address, offset)
        return Memory(self.code, address, self.dtype)


class Registers(Vectors):
    """A load is emitted at once, and arithmetic where its result is first used.

    So an expression that is used both inside a branch or a loop and after it must be `computed`
    before.
    """

    def holding(self, register: str, dtype: DType) -> Expr:
        expr = Expr("argument", dtype)
        self.known[expr] = register
        return expr

    def integer(self, number: Int) -> Expr:
        """An int64 in every lane."""
        return self.repeat(str(number), INT64)

    def computed(self, expr: Expr) -> Expr:
        return self.holding(self.value(expr), expr.dtype)

    def read(self, memory: Memory, mask: str | None = None) -> Expr:
        return self.holding(self.load(memory.address, memory.dtype, mask), memory.dtype)

    def write(self, memory: Memory, expr: Expr, mask: str | None = None) -> None:
        self.store(self.value(expr.to(memory.dtype)), memory.address, memory.dtype, mask)

    def repeat(self, scalar: str, dtype: DType) -> Expr:
        """A scalar register in every lane."""
        return self.holding(self.splat(scalar, scalar_type(dtype)), dtype)

    def reversed(self, expr: Expr) -> Expr:
        if self.lanes == 1:
            return expr
        kind, order = self.type(expr.dtype), range(self.lanes)[::-1]
        return self.holding(self.shuffle(kind, self.value(expr), "poison", order), expr.dtype)

    def read_pairs(self, memory: Memory, present: Int | None) -> list[Expr]:
        """The first and the second elements of pairs: one in each lane, or only `present`."""
        if self.lanes == 1:
            return [self.read(memory), self.read(memory + 1)]
        wide, dtype = Vectors(self.code, 2 * self.lanes), memory.dtype
        mask = None if present is None else wide.first_lanes(present * 2)
        pairs = wide.load(memory.address, dtype, mask)
        orders = (range(part, wide.lanes, 2) for part in range(2))
        return [
            self.holding(self.shuffle(wide.type(dtype), pairs, "poison", x), dtype) for x in orders
        ]

    def write_interleaved(
        self, memory: Memory, parts: Sequence[Expr], run: int, present: Int | None = None
    ) -> None:
        """Store `run` lanes of each part in turn, until all lanes, or the `present` ones, are."""
        vectors, lanes, count = list(map(self.value, parts)), self.lanes, len(parts)
        for start in range(0, count * lanes, lanes):
            places = (divmod(at, run) for at in range(start, start + lanes))
            picks = [(turn % count, turn // count * run + at) for turn, at in places]
            mixed = self.picked(vectors, picks, memory.dtype) if lanes > 1 else vectors[start]
            left = None if present is None else (present * count - start).maximum(0)
            mask = None if left is None else self.first_lanes(left)
            self.store(mixed, (memory + start).address, memory.dtype, mask)


class Cell:
    """A variable that holds an expression's value."""

    def __init__(self, registers: Registers, initial: Expr) -> None:
        self._registers, self._dtype = registers, initial.dtype
        kind = registers.type(initial.dtype)
        self._variable = registers.code.variable(kind, registers.value(initial))

    def get(self) -> Expr:
        return self._registers.holding(self._variable.get(), self._dtype)

    def set(self, expr: Expr) -> None:
        self._variable.set(self._registers.value(expr))
