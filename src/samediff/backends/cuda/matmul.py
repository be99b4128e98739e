"""Lowers matmul kernels to cuBLAS calls, and to loop kernels for what cuBLAS cannot do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index
from samediff.compiler.loop_ir.steps import (
    Axis,
    LoopKernel,
    MatmulKernel,
    Provenance,
    Stage,
    Step,
    Store,
    map_kernel,
    merge_axes,
)
from samediff.core.dtypes import FLOATS
from samediff.shapes import sizes
from samediff.shapes.sizes import Size


@dataclass(frozen=True)
class Matrices:
    """A batch of matrices with contiguous rows or, if transposed, contiguous columns."""

    buffer: Buffer
    offset: Size
    batch_stride: Size
    # The distance between those rows or columns, which is at least their length.
    leading_dimension: Size
    is_transposed: bool = False

    def at(self, batch: Index, row: Index, column: Index) -> Access:
        outer, inner = (column, row) if self.is_transposed else (row, column)
        index = (
            Index(self.offset) + batch * self.batch_stride + outer * self.leading_dimension + inner
        )
        return Access(self.buffer, index)


@dataclass(frozen=True, eq=False)
class Gemm(Step):
    """A cuBLAS call: `result = a @ b`, where `result` is dense."""

    batch: Size
    rows: Size
    depth: Size
    columns: Size
    a: Matrices
    b: Matrices
    result: Matrices

    def accesses(self) -> list[Access]:
        return [Access(x.buffer, Index()) for x in (self.a, self.b, self.result)]

    def sizes(self) -> list[Size]:
        layouts = [
            size
            for x in (self.a, self.b, self.result)
            for size in (x.offset, x.batch_stride, x.leading_dimension)
        ]
        return [self.batch, self.rows, self.depth, self.columns, *layouts]

    def written(self) -> list[Buffer]:
        return [self.result.buffer]

    def describe(self) -> str:
        shape = [*[self.batch] * (self.batch != 1), self.rows, self.columns]
        return f"cuBLAS [{', '.join(map(str, shape))}] over {self.depth}"


def matmul_steps(kernel: MatmulKernel) -> list[Step]:
    """The steps for a matmul kernel that has no epilogue, and stores its product densely."""
    ops, (store,) = kernel.ops, kernel.stores
    a, before_a = _operand(ops, kernel.a, kernel.batch, kernel.a_m_axes, kernel.a_k_axes)
    b, before_b = _operand(ops, kernel.b, kernel.batch, kernel.b_k_axes, [kernel.columns])
    batch, rows, depth = map(_count, (kernel.batch, kernel.rows, kernel.a_k_axes))
    columns = kernel.columns.size
    result = Matrices(store.access.buffer, 0, rows * columns, columns)
    gemm = Gemm(ops, batch, rows, depth, columns, a, b, result)
    return [*before_a, *before_b, gemm if result.buffer.dtype in FLOATS else _as_reduction(gemm)]


def _count(axes: Sequence[Axis]) -> Size:
    return sizes.product(axis.size for axis in axes)


def _operand(
    ops: Provenance, access: Access, *parts: Sequence[Axis]
) -> tuple[Matrices, list[LoopKernel]]:
    """An operand as cuBLAS reads it, and the kernel that copies it there, if one is needed.

    `parts` are the batch, row and column axes. A convolution's patches, for instance, need a copy.
    """
    if in_place := _in_place(access, *parts):
        return in_place, []
    batch, rows, columns = parts
    is_transposed = bool(rows) and access.index.stride(rows[-1].number) == 1
    outer, inner = (columns, rows) if is_transposed else (rows, columns)
    axes, index = [*batch, *outer, *inner], Index()
    for axis in axes:
        index = index * axis.size + Index.along(axis.number)
    copy = Buffer(access.buffer.dtype, _count(axes))
    matrices = Matrices(copy, 0, _count([*outer, *inner]), _count(inner), is_transposed)
    return matrices, [map_kernel(ops, axes, [Store(Access(copy, index), ir.load(access))])]


def _in_place(access: Access, *parts: Sequence[Axis]) -> Matrices | None:
    index = access.index
    merged = [merge_axes(axes, [index]) for axes in parts]
    if index.computed or any(len(axes) > 1 for axes in merged):
        return None
    batch, rows, columns = ([index.stride(axis.number) for axis in axes] for axes in merged)
    choices = (rows, columns, _count(parts[2]), False), (columns, rows, _count(parts[1]), True)
    for outer, inner, length, is_transposed in choices:
        leading_dimension, batch_stride = (*outer, length)[0], (*batch, 0)[0]
        if inner in ([], [1]) and _never_negative(leading_dimension - length, batch_stride):
            return Matrices(
                access.buffer, index.offset, batch_stride, leading_dimension, is_transposed
            )
    return None


def _never_negative(*numbers: Size) -> bool:
    return all(sizes.bounds(number)[0] >= 0 for number in numbers)


def _as_reduction(gemm: Gemm) -> LoopKernel:
    """The GEMM as a loop kernel, since cuBLAS has no integer GEMM that wraps around."""
    axes = list(map(Axis, range(4), (gemm.batch, gemm.rows, gemm.columns, gemm.depth)))
    batch, row, column, step = map(Index.along, range(4))
    term = ir.load(gemm.a.at(batch, row, step)) * ir.load(gemm.b.at(batch, step, column))
    total = Expr("reduce", term.dtype, (term,), "sum")
    results = [Store(gemm.result.at(batch, row, column), total)]
    return LoopKernel(gemm.ops, axes[:3], axes[3:], [Stage([], [total])], results)
