"""Code for small systems and factorisations.

A unit of work is one matrix, with up to `MAX_SIDES` of its right-hand sides. For more of those, the
matrix is factorised again, which costs little beside them.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

from samediff.backends.cpu.kernels.dense.elimination import MAX_SIDES, Tableau
from samediff.backends.cpu.kernels.dense.registers import Cell, Memory
from samediff.backends.cpu.kernels.elements import KernelCode, define_kernel
from samediff.backends.llvm.builder import Int, IntLike, Module
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.dense import MAX_MATRIX_SIZE, MatrixKernel
from samediff.compiler.loop_ir.expr import Access, Check, Expr
from samediff.compiler.lowering.maths.exponential import exp, log
from samediff.core.dtypes import BOOL, FLOAT64, INT64

# What a row operation costs besides its elements, in simple operations.
_ROW_COST = 48


def matrix_module(name: str, kernel: MatrixKernel, signature: Signature, target: Target) -> Module:
    def estimate(context: KernelCode) -> tuple[Int, Int]:
        count, rows = context.size(kernel.count), context.size(kernel.rows)
        length = context.size(kernel.columns) + context.size(kernel.sides).minimum(MAX_SIDES)
        units = count * _chunks(kernel, context)
        return units, units * (rows * rows + 1) * (length + _ROW_COST)

    def task(context: KernelCode) -> None:
        extents = [context.size(kernel.count), _chunks(kernel, context)]
        with context.code.grid(extents, *context.task_range(extents[0] * extents[1])) as unit:
            _Unit(kernel, context, *unit).run()

    return define_kernel(name, signature, target, estimate, task)


def _chunks(kernel: MatrixKernel, context: KernelCode) -> Int:
    is_system = kernel.task.endswith("solve")
    return context.size(kernel.sides).ceil_div(MAX_SIDES) if is_system else context.code.int(1)


class _Unit:
    def __init__(self, kernel: MatrixKernel, context: KernelCode, number: Int, chunk: Int) -> None:
        self.kernel, self.context, self.code, self.number = kernel, context, context.code, number
        self.rows, self.columns = context.size(kernel.rows), context.size(kernel.columns)
        self.all_sides = context.size(kernel.sides)
        self.first_side = (
            self.code.int(0) if _chunks(kernel, context).value == 1 else chunk * MAX_SIDES
        )
        self.sides = (self.all_sides - self.first_side).minimum(MAX_SIDES)
        self.tableau = Tableau(self.code, self.rows, self.columns, self.sides)
        self.scalar, self.vector = self.tableau.scalar, self.tableau.vector
        # This unit's part of the result: its numbers of rows and columns, and its rows' distance.
        self.height, self.width, self.pitch = self._result_block()
        self.result = self._block(kernel.output, self.height * self.pitch) + self.first_side
        self._no_result = self.code.new_label()

    def _result_block(self) -> tuple[Int, Int, Int]:
        one = self.code.int(1)
        match self.kernel.task:
            case "cholesky":
                return self.rows, self.rows, self.rows
            case "lu":
                length = self.rows * self.columns + self.rows
            case "det":
                length = one
            case "slogdet" | "logdet":
                length = one + 1
            case _:
                return self.rows, self.sides, self.all_sides
        return one, length, length

    def _block(self, array: Access, length: Int) -> Memory:
        start = Memory(self.code, self.context.addresses[array.buffer], array.buffer.dtype)
        return start + self.number * length

    def run(self) -> None:
        code, done = self.code, self.code.new_label()
        self._load_matrix()
        match self.kernel.task:
            case "cholesky":
                self._cholesky()
            case "lu":
                self._lu()
            case "det":
                self._determinant()
            case "cofactors":
                self._cofactors()
            case "slogdet" | "logdet":
                self._log_determinant()
            case _:
                self._solve()
        code.go_to(done)
        code.place(self._no_result)
        self._store(lambda i, j: ir.literal(math.nan, FLOAT64))
        code.place(done)

    def _load_matrix(self) -> None:
        matrix, vector = self._block(self.kernel.inputs[0], self.rows * self.columns), self.vector
        is_finite = Cell(vector, ir.literal(True, BOOL))

        def elements(i: Int, j: Int, mask: str) -> Expr:
            x = vector.read(matrix + (i * self.columns + j), mask)
            is_finite.set(is_finite.get() & (abs(x) < math.inf))
            return x

        self.tableau.fill(0, self.columns, elements)
        with self.code.when(vector.any(vector.value(~is_finite.get())), is_rare=True):
            self.code.go_to(self._no_result)

    def _fail_if(self, condition: Expr, check: Check | None) -> None:
        with self.code.when(self.scalar.value(condition), is_rare=True):
            if check:
                self.context.fail(self.context.signature.checks[check] + 1, self.number)
            else:
                self.code.go_to(self._no_result)

    def _reject(self, condition: Expr) -> None:
        self._fail_if(condition, self.kernel.bad_pivot)

    def _store(self, element: Callable[[Int, Int], Expr]) -> None:
        with self.code.range(0, self.height) as i, self.code.range(0, self.width) as j:
            self._put(i * self.pitch + j, element(i, j))

    def _put(self, position: IntLike, element: Expr) -> None:
        self.scalar.write(self.result + position, element)

    def _identity(self, i: Int, j: Int, mask: str) -> Expr:
        lanes = self.vector.holding(self.vector.lane_numbers("i64"), INT64)
        return lanes.equals(self.vector.integer(i - j))

    def _solve(self) -> None:
        task, tableau, vector = self.kernel.task, self.tableau, self.vector

        def given(i: Int, j: Int, mask: str) -> Expr:
            sides = self._block(self.kernel.inputs[1], self.rows * self.all_sides)
            return vector.read(sides + (i * self.all_sides + self.first_side + j), mask)

        tableau.fill(tableau.split, self.sides, self._identity if task == "inverse" else given)
        if task in ("solve", "inverse"):
            tableau.eliminate(self._reject)
            tableau.substitute(None, lower=False)
        else:
            tableau.substitute(self._reject, lower=task == "lower solve")
        self._store(lambda i, j: self.scalar.read(tableau.row(i) + (tableau.split + j)))

    def _cholesky(self) -> None:
        def element(i: Int, j: Int) -> Expr:
            is_above = self.scalar.holding(j > i, BOOL)
            return ir.select(is_above, 0, self.scalar.read(self.tableau.row(j) + i))

        self.tableau.factor_symmetric(self._reject)
        self._store(element)

    def _lu(self) -> None:
        code, tableau, scalar = self.code, self.tableau, self.scalar
        multipliers = Memory.on_stack(code, FLOAT64, MAX_MATRIX_SIZE**2)
        tableau.eliminate(None, multipliers)
        with code.range(0, self.rows) as i:
            source, start = tableau.order(i), i * self.columns
            with code.range(0, i.minimum(self.columns)) as j:
                self._put(start + j, scalar.read(multipliers + (source * self.columns + j)))
            with code.range(i, self.columns) as j:
                self._put(start + j, scalar.read(tableau.row(i) + j))
            self._put(self.rows * self.columns + i, scalar.integer(source))

    def _times_pivots(self, parity: Expr) -> Callable[[Expr], Expr]:
        """Multiplies by the signed product of the pivots, even if that itself is out of range."""
        code, scalar = self.code, self.scalar
        first, second = Cell(scalar, parity), Cell(scalar, ir.literal(1.0, FLOAT64))
        is_normal = Cell(scalar, ir.literal(True, BOOL))
        with code.range(0, self.rows) as k:
            first.set(so_far := first.get() * scalar.read(self.tableau.row(k) + k))
            size = abs(so_far)
            is_normal.set(is_normal.get() & (size >= sys.float_info.min) & (size < math.inf))
        with code.when(scalar.value(~is_normal.get()), is_rare=True):
            sign, logarithm = self._sign_and_logarithm(parity)
            root = ir.call(exp, logarithm * 0.5)
            root = ir.select(root > sys.float_info.max, sys.float_info.max, root)
            first.set(sign * root)
            second.set(root)
        return lambda x: x * first.get() * second.get()

    def _determinant(self) -> None:
        self._put(0, self._times_pivots(self.tableau.eliminate(None))(ir.literal(1.0, FLOAT64)))

    def _cofactors(self) -> None:
        """The determinant times the transposed inverse, in which small pivots cancel."""
        tableau = self.tableau
        tableau.fill(tableau.split, self.sides, self._identity)
        parity = tableau.eliminate(None)
        tableau.substitute_without_failing()
        scaled = self._times_pivots(parity)
        self._store(lambda i, j: scaled(self.scalar.read(tableau.row(j) + (tableau.split + i))))

    def _log_determinant(self) -> None:
        is_strict = self.kernel.task == "logdet"
        parity = self.tableau.eliminate(self._reject if is_strict else None)
        sign, logarithm = self._sign_and_logarithm(parity)
        if is_strict:
            self._fail_if(sign < 0, self.kernel.bad_sign)
        self._put(0, sign)
        self._put(1, logarithm)

    def _sign_and_logarithm(self, parity: Expr) -> tuple[Expr, Expr]:
        scalar = self.scalar
        sign, total = Cell(scalar, parity), Cell(scalar, ir.literal(0.0, FLOAT64))
        with self.code.range(0, self.rows) as k:
            pivot, so_far = scalar.read(self.tableau.row(k) + k), sign.get()
            sign.set(ir.select(pivot.equals(0), 0, ir.select(pivot < 0, 0 - so_far, so_far)))
            total.set(total.get() + ir.call(log, abs(pivot)))
        return sign.get(), total.get()
