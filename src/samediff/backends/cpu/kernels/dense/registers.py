"""Lets a hand-written kernel do its arithmetic in the loop IR, and its own loads and stores."""

from __future__ import annotations

from samediff.backends.llvm.builder import Code, IntLike
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir.expr import Expr
from samediff.core.dtypes import DType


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

    def computed(self, expr: Expr) -> Expr:
        return self.holding(self.value(expr), expr.dtype)

    def read(self, memory: Memory, mask: str | None = None) -> Expr:
        return self.holding(self.load(memory.address, memory.dtype, mask), memory.dtype)

    def write(self, memory: Memory, expr: Expr, mask: str | None = None) -> None:
        self.store(self.value(expr.to(memory.dtype)), memory.address, memory.dtype, mask)

    def repeat(self, scalar: str, dtype: DType) -> Expr:
        """A scalar register in every lane."""
        return self.holding(self.splat(scalar, scalar_type(dtype)), dtype)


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
