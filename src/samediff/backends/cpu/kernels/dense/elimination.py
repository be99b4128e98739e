"""Gaussian elimination and substitution, on one small matrix in float64 on the stack.

Rows are padded with zeros to whole vectors, and a row operation takes whole vectors. So it spoils
elements left of the diagonal, which nothing reads again. Pivoting reorders a list of row numbers.

A multiplier is a quotient, and is not fused with its subtraction. Equal rows thus cancel exactly.
"""

from __future__ import annotations

import operator
from collections.abc import Callable

from samediff.backends.cpu.kernels.dense.registers import Cell, Memory, Registers
from samediff.backends.llvm.builder import Code, Int, IntLike
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.dense import MAX_MATRIX_SIZE
from samediff.compiler.loop_ir.expr import Expr
from samediff.core.dtypes import BOOL, FLOAT64

LANES = 4
MAX_SIDES = 64
_LEAST_DIVISOR = 1e-200
# Emits what happens if a condition says that a pivot is unusable.
Reject = Callable[[Expr], None]


class Tableau:
    """The augmented matrix [A | B]. Row i of the factorisation is row `order[i]` of the input."""

    def __init__(self, code: Code, rows: Int, columns: Int, sides: Int) -> None:
        self.code, self.rows, self.columns = code, rows, columns
        self.scalar, self.vector = Registers(code, 1), Registers(code, LANES)
        # The column at which B starts.
        self.split = columns.ceil_div(LANES) * LANES
        self._pitch = self.split + sides.ceil_div(LANES) * LANES
        capacity = MAX_MATRIX_SIZE * (MAX_MATRIX_SIZE + MAX_SIDES)
        self._elements = Memory.on_stack(code, FLOAT64, capacity)
        self._order = code.stack("i64", MAX_MATRIX_SIZE)
        with code.range(0, rows) as i:
            code.set_word(self._order, i, i)

    def order(self, i: Int) -> Int:
        return self.code.word(self._order, i)

    def row(self, i: Int) -> Memory:
        return self._elements + self.order(i) * self._pitch

    def fill(self, start: IntLike, count: Int, elements: Callable[[Int, Int, str], Expr]) -> None:
        """Set `count` columns from `start` on to `elements(row, column, mask)`, before pivoting."""
        code = self.code
        with code.range(0, count, LANES) as j:
            mask = self.vector.first_lanes(count - j)
            with code.range(0, self.rows) as i:
                place = self._elements + (i * self._pitch + start + j)
                self.vector.write(place, elements(i, j, mask))

    def eliminate(self, reject: Reject | None, multipliers: Memory | None = None) -> Expr:
        """Reduce A to U with partial pivoting, and return the sign of the rows' permutation.

        `multipliers` gets L, in the input's order of rows.
        """
        code, scalar = self.code, self.scalar
        sign = Cell(scalar, ir.literal(1.0, FLOAT64))
        with code.range(0, self.rows.minimum(self.columns)) as k:
            chosen = self._largest_in_column(k)
            first, second = self.order(k), self.order(chosen)
            code.set_word(self._order, chosen, first)
            code.set_word(self._order, k, second)
            stays = scalar.holding(chosen.equals(k), BOOL)
            sign.set(ir.select(stays, sign.get(), -sign.get()))
            top = self.row(k)
            pivot = scalar.read(top + k)
            if reject:
                reject(pivot.equals(0))
            else:
                # All below a pivot of 0 is 0 already.
                pivot = scalar.computed(ir.select(pivot.equals(0), 1, pivot))
            with code.range(k + 1, self.rows) as i:
                row = self.row(i)
                factor = scalar.read(row + k) / pivot
                if multipliers:
                    scalar.write(multipliers + (self.order(i) * self.columns + k), factor)
                self._subtract(row, factor, top, k + 1)
        return sign.get()

    def substitute(self, reject: Reject | None, *, lower: bool) -> None:
        """Replace B by the solution, given that A is triangular."""
        code, scalar = self.code, self.scalar
        with code.range(0, self.rows) as step:
            k = step if lower else self.rows - 1 - step
            solved = self.row(k)
            pivot = scalar.read(solved + k)
            if reject:
                reject(pivot.equals(0))
            self._apply(operator.truediv, solved, pivot, self.split)
            with code.range(k + 1, self.rows) if lower else code.range(0, k) as i:
                row = self.row(i)
                self._subtract(row, scalar.read(row + k), solved, self.split)

    def substitute_without_failing(self) -> None:
        """Replace B by inverse(U) @ B times those pivots that are too small to divide by.

        That has a limit at a singular U: the other rows are multiplied by such a pivot. The pivot
        is then replaced by 1.
        """
        code, scalar = self.code, self.scalar
        with code.range(0, self.rows) as step:
            solved = self.row(k := self.rows - 1 - step)
            pivot = scalar.read(solved + k)
            is_tiny = abs(pivot) < _LEAST_DIVISOR
            divisor = scalar.computed(ir.select(is_tiny, 1, pivot))
            scalar.write(solved + k, divisor)
            self._apply(operator.truediv, solved, divisor, self.split)
            scaled_rows = code.choose(scalar.value(is_tiny), self.rows, 0)
            with code.range(0, scaled_rows) as i, code.when(i.differs(k)):
                self._apply(operator.mul, self.row(i), pivot, self.split)
            with code.range(0, k) as i:
                row = self.row(i)
                self._subtract(row, scalar.read(row + k), solved, self.split)

    def factor_symmetric(self, reject: Reject) -> None:
        """Put the transpose of the lower triangle's Cholesky factor into the upper triangle."""
        code, scalar = self.code, self.scalar
        with code.range(1, self.rows) as i, code.range(0, i) as j:
            scalar.write(self.row(j) + i, scalar.read(self.row(i) + j))
        with code.range(0, self.rows) as k:
            top = self.row(k)
            pivot = scalar.read(top + k)
            reject(~(pivot > 0))
            root = scalar.computed(ir.sqrt(pivot))
            self._apply(operator.truediv, top, root, k + 1)
            with code.range(k + 1, self.rows) as i:
                self._subtract(self.row(i), scalar.read(top + i), top, i)
            scalar.write(top + k, root)

    def _largest_in_column(self, k: Int) -> Int:
        """The first row from k on with the largest magnitude in column k."""
        code, scalar = self.code, self.scalar
        best, largest = code.variable("i64", k), Cell(scalar, abs(scalar.read(self.row(k) + k)))
        with code.range(k + 1, self.rows) as i:
            size, so_far = abs(scalar.read(self.row(i) + k)), largest.get()
            is_larger = size > so_far
            best.set(code.choose(scalar.value(is_larger), i, code.int(best.get())))
            largest.set(ir.select(is_larger, size, so_far))
        return code.int(best.get())

    def _subtract(self, row: Memory, factor: Expr, other: Memory, start: Int) -> None:
        vector = self.vector
        factors = vector.repeat(self.scalar.value(factor), FLOAT64)
        with self.code.range(start & -LANES, self._pitch, LANES) as j:
            vector.write(row + j, vector.read(row + j) - factors * vector.read(other + j))

    def _apply(
        self, operation: Callable[[Expr, Expr], Expr], row: Memory, number: Expr, start: Int
    ) -> None:
        vector = self.vector
        numbers = vector.repeat(self.scalar.value(number), FLOAT64)
        with self.code.range(start & -LANES, self._pitch, LANES) as j:
            vector.write(row + j, operation(vector.read(row + j), numbers))
