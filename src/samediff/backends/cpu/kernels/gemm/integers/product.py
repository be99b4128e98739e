"""The product of a block, for bytes. A is read in place if it is contiguous in whole quads."""

from __future__ import annotations

from dataclasses import dataclass

from samediff.backends.cpu.kernels.elements import KernelCode
from samediff.backends.cpu.kernels.gemm.blocking import Blocking
from samediff.backends.cpu.kernels.gemm.integers.instructions import dot_product_for
from samediff.backends.cpu.kernels.gemm.integers.microkernel import IntegerMicrokernel
from samediff.backends.cpu.kernels.gemm.integers.quads import QUAD, SLICE_K, SLICE_QUADS, Layout
from samediff.backends.cpu.kernels.gemm.offsets import (
    Offsets,
    Span,
    fill_offsets,
    fill_table,
    layout_of,
    offset_table,
)
from samediff.backends.cpu.kernels.gemm.product import Product, Routine
from samediff.backends.llvm.builder import Int, Module
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir.steps import NO_AXIS, MatmulKernel
from samediff.core.dtypes import UINT8
from samediff.shapes import sizes

_COPIED_BYTES = 16
_MAX_SHORT_K = 48


@dataclass(frozen=True)
class RowCopier:
    """copy[i * width + k] = a[row_offsets[i] + depth_offsets[k]]."""

    # A is contiguous in runs of this length.
    run: int

    @property
    def name(self) -> str:
        return f"samediff_copy_rows_{self.run}"

    def module(self) -> Module:
        module = Module()
        code = module.function(
            self.name,
            "ptr %a, ptr %row_offsets, ptr %depth_offsets, i64 %rows, i64 %depth, ptr %copy, "
            "i64 %width",
        )
        depth = code.int("%depth")
        end = depth // self.run * self.run
        with code.range(0, code.int("%rows")) as i:
            row = code.at("i8", "%a", code.word("%row_offsets", i))
            copy = code.at("i8", "%copy", i * code.int("%width"))
            for start, stop, length in (code.int(0), end, self.run), (end, depth, 1):
                with code.range(start, stop, length) as k:
                    vec, source = (
                        Vectors(code, length),
                        code.at("i8", row, code.word("%depth_offsets", k)),
                    )
                    vec.store(vec.load(source, UINT8), code.at("i8", copy, k), UINT8)
        return module


def _copier(kernel: MatmulKernel) -> RowCopier | None:
    *outer, last = kernel.a_k_axes or [NO_AXIS]
    if kernel.a.index.stride(last.number) != 1:
        return RowCopier(1)
    if last.size % QUAD == 0:
        return None
    if not outer:
        return RowCopier(_COPIED_BYTES)
    # As in the first convolution of an image. In a later slice, the runs would not be aligned.
    is_short = sizes.bounds(sizes.product(x.size for x in kernel.a_k_axes))[1] <= SLICE_K
    return RowCopier(last.size if is_short and isinstance(last.size, int) else 1)


def _microkernel(kernel: MatmulKernel, target: Target) -> IntegerMicrokernel:
    is_long = sizes.bounds(sizes.product(x.size for x in kernel.a_k_axes))[1] > _MAX_SHORT_K
    return IntegerMicrokernel(target, is_long and dot_product_for(target).saturates)


def _blocking(target: Target) -> Blocking:
    dot = dot_product_for(target)
    return Blocking(1, dot.panel_width(target), True, False, False, 0, dot.tile_rows(target))


class IntegerProduct(Product):
    def __init__(self, kernel: MatmulKernel, context: KernelCode) -> None:
        super().__init__(kernel, context, _blocking(context.target))
        self.copier = _copier(kernel)

    @classmethod
    def routines_of(cls, kernel: MatmulKernel, target: Target) -> list[Routine]:
        shared: list[Routine] = [Offsets(target), _blocking(target), _microkernel(kernel, target)]
        return [*shared, *filter(None, [_copier(kernel)])]

    def _multiply(self, point: Point, rows: Span, columns: Span) -> None:
        code, kernel, context = self.code, self.kernel, self.context
        layout, quad_offsets = (
            Layout(self.k, self.blocking.panel),
            offset_table(context, SLICE_QUADS),
        )
        height = rows[1] - rows[0]
        # Even K = 0 takes one pass, which writes the zeros.
        with code.range(0, self.k.maximum(1).ceil_div(SLICE_K)) as part:
            span = part * SLICE_K, (part * SLICE_K + SLICE_K).minimum(self.k)
            self._poll(span[0])
            count, a = (span[1] - span[0]).ceil_div(QUAD), point.address(kernel.a)
            if self.copier:
                a, row_offsets = self._copied(self.copier, a, height, span)
                fill_table(code, quad_offsets, [(count, QUAD)], (0, count))
            else:
                *outer, (run, _) = layout_of(context, kernel.a.index, kernel.a_k_axes)
                first, row_offsets = part * SLICE_QUADS, self.row_offsets
                in_quads = [*outer, (code.int(run) // QUAD, QUAD)]
                fill_table(code, quad_offsets, in_quads, (first, first + count))
            b = point.address(kernel.b, layout.offset(columns[0] // layout.width, part))
            code.call(
                "void",
                _microkernel(kernel, context.target).name,
                *(("ptr", x) for x in (a, row_offsets, quad_offsets)),
                *(("i64", x) for x in (height, count)),
                *(("ptr", self.block), ("i64", self.block_n), ("i1", part > 0)),
                ("ptr", code.let(f"select i1 {count > 0}, ptr {b}, ptr {self.block}")),
                *(("i64", x) for x in (layout.header, layout.panel, columns[1] - columns[0])),
            )

    def _copied(self, copier: RowCopier, a: str, height: Int, span: Span) -> tuple[str, str]:
        """A copy of this block and slice of A, and its rows' offsets. B is 0 beyond its end."""
        code, context, most = self.code, self.context, self.blocking.max_rows
        copy, length = code.stack("i8", most * SLICE_K), span[1] - span[0]
        width = length.ceil_div(QUAD) * QUAD
        depth_offsets, row_offsets = offset_table(context, SLICE_K), offset_table(context, most)
        fill_offsets(context, depth_offsets, self.kernel.a.index, self.kernel.a_k_axes, span)
        tables = (("ptr", x) for x in (a, self.row_offsets, depth_offsets))
        lengths = ("i64", height), ("i64", length)
        code.call("void", copier.name, *tables, *lengths, ("ptr", copy), ("i64", width))
        fill_table(code, row_offsets, [(height, width)], (0, height))
        return copy, row_offsets
