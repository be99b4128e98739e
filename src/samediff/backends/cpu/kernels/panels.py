"""Code that copies, transposes and multiplies small matrices whose rows are two vectors wide.

The kernel of `online_softmax.py` is made of these.
"""

from __future__ import annotations

from collections.abc import Callable

from samediff.backends.cpu.kernels.elements import KernelCode, Strip, vector_loop
from samediff.backends.llvm.builder import Int, IntLike
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir.expr import Expr
from samediff.compiler.loop_ir.steps import Axis
from samediff.core.dtypes import DType

# The fewest rows that a product computes at once. It may so overrun its operand and its result.
LOW_TILE = 4


def panel_width(dtype: DType, target: Target) -> int:
    return 2 * target.vector_bytes // dtype.itemsize


def apply_ir(vec: Vectors, dtype: DType, function: Callable[..., Expr], *values: str) -> str:
    """Emit a function of the loop IR on LLVM values."""
    known = {Expr("argument", dtype): x for x in values}
    return Vectors(vec.code, vec.lanes, known).value(function(*known))


class PanelCode:
    def __init__(self, context: KernelCode, dtype: DType) -> None:
        self.context, self.code = context, context.code
        self.dtype, self.kind = dtype, scalar_type(dtype)
        self.width = panel_width(dtype, context.target)
        self.lanes = self.width // 2
        self.vec, self.wide = Vectors(self.code, self.lanes), Vectors(self.code, self.width)
        self.scalars, self.origin = Vectors(self.code, 1), Point(context, {})

    def multiply(
        self,
        a: str,
        strides: tuple[IntLike, IntLike],
        shape: tuple[Int, Int],
        b: str,
        c: str,
        decay: str | None = None,
    ) -> None:
        """c = a @ b, or c * decay + a @ b. `shape` and `strides` are a's; b and c are panels."""
        code, wide, dtype = self.code, self.wide, self.dtype
        (rows, depth), done = shape, code.variable("i64", 0)
        tall = 6 if self.context.target.vector_registers == 16 else 12

        def tile(height: int) -> None:
            first = code.int(done.get())
            sums = [code.variable(wide.type(dtype), "zeroinitializer") for _ in range(height)]
            top = self.at(a, first * strides[0])

            def step(k: Int) -> None:
                right, left = wide.load(self.row_of(b, k), dtype), self.at(top, k * strides[1])
                for row, total in enumerate(sums):
                    x = self.scalars.load(self.at(left, code.int(row) * strides[0]), dtype)
                    total.set(
                        wide.multiply_add(dtype, wide.splat(x, self.kind), right, total.get())
                    )

            even = depth // 2 * 2
            with code.range(0, even, 2) as k:
                step(k)
                step(k + 1)
            with code.when(even < depth):
                step(even)
            for row, total in enumerate(sums):
                address, result = self.row_of(c, first + row), total.get()
                if decay is not None:
                    result = wide.multiply_add(dtype, wide.load(address, dtype), decay, result)
                wide.store(result, address, dtype)
            done.set(first + height)

        def fits_tall() -> str:
            left = rows - code.int(done.get())
            # Two low tiles are better than a tall one and a remainder of two rows.
            return code.let(f"and i1 {left > tall - 2}, {left.differs(2 * LOW_TILE)}")

        with code.loop(fits_tall):
            tile(tall)
        with code.loop(lambda: code.int(done.get()) < rows):
            tile(LOW_TILE)

    def sweep(
        self,
        x: Expr,
        rows: Axis,
        span: tuple[IntLike, IntLike],
        columns: Axis,
        use: Callable[[Int, Strip, str], None],
    ) -> None:
        """Call `use` with each vector of these rows of an operand."""
        whole = self.code.int(0), self.context.size(columns.size)
        with self.code.range(*span) as row:

            def body(strip: Strip) -> None:
                use(row, strip, strip.value(x))

            vector_loop(self.origin.moved([rows], [row]), columns, whole, self.lanes, body, (), [x])

    def copy(
        self, x: Expr, rows: Axis, span: tuple[Int, Int], columns: Axis, block: str, stride: Int
    ) -> None:
        def store(row: Int, strip: Strip, value: str) -> None:
            strip.store(value, self.at(block, (row - span[0]) * stride + strip.start), self.dtype)

        self.sweep(x, rows, span, columns, store)

    def transpose(
        self, source: str, down: IntLike, to: str, across: IntLike, shape: tuple[IntLike, IntLike]
    ) -> None:
        """Transpose a matrix that is padded to whole vectors. `down` and `across` are strides."""
        code, vec, lanes = self.code, self.vec, self.lanes
        with code.range(0, shape[0], lanes) as i, code.range(0, shape[1], lanes) as j:
            corner, target = self.at(source, i * down + j), self.at(to, j * across + i)
            square = [
                vec.load(self.at(corner, code.int(n) * down), self.dtype) for n in range(lanes)
            ]
            for n, row in enumerate(vec.transposed(square, self.dtype)):
                vec.store(row, self.at(target, code.int(n) * across), self.dtype)

    def apply(self, function: Callable[..., Expr], *values: str) -> str:
        return apply_ir(self.wide, self.dtype, function, *values)

    def at(self, array: str, offset: IntLike) -> str:
        return self.code.at(self.kind, array, offset)

    def row_of(self, panel: str, row: IntLike) -> str:
        return self.at(panel, self.code.int(row) * self.width)
