"""Routines that copy some columns of a matrix into a panel: panel[k * width + j] = b[k, j].

Element (k, j) is at `b + depth_offsets[k] + j * column_stride`. The padding holds finite junk.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from samediff.backends.cpu.kernels.gemm.microkernel import lanes_of
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.core.dtypes import INT64, DType

# Which of a matrix's axes is contiguous in memory.
Order: TypeAlias = Literal["columns", "depth", "neither"]


@dataclass(frozen=True)
class Packer:
    dtype: DType
    order: Order
    target: Target

    @property
    def name(self) -> str:
        return f"samediff_pack_{self.dtype.name}_{self.order}"

    def module(self) -> Module:
        module = Module()
        code = module.function(
            self.name,
            "ptr %b, ptr %depth_offsets, i64 %column_stride, i64 %columns, i64 %depth, "
            "ptr %panel, i64 %width",
        )
        wide = Vectors(code, lanes_of(self.dtype, self.target))
        (self._transpose if self.order == "depth" else self._copy_rows)(code, wide)
        return module

    def _copy_rows(self, code: Code, wide: Vectors) -> None:
        kind, columns = scalar_type(self.dtype), code.int("%columns")
        whole = columns // wide.lanes * wide.lanes
        tail, room = wide.first_lanes(columns - whole), self._room(wide, whole)
        stride = wide.splat("%column_stride", "i64")
        spread = wide.operation("mul", INT64, wide.lane_numbers("i64"), stride)

        def read(row: str, start: Int, mask: str | None) -> str:
            if self.order == "columns":
                return wide.load(code.at(kind, row, start), self.dtype, mask)
            first = code.at(kind, row, start * code.int("%column_stride"))
            if mask is None:
                return wide.picked(first, code.int("%column_stride"), self.dtype)
            places = code.let(f"getelementptr {kind}, ptr {first}, {wide.type(INT64)} {spread}")
            return wide.gather(places, self.dtype, mask)

        with code.range(0, code.int("%depth")) as k:
            row = code.at(kind, "%b", code.word("%depth_offsets", k))
            with code.range(0, whole, wide.lanes) as start:
                wide.store(read(row, start, None), self._place(code, k, start), self.dtype)
            with code.when(whole < columns):
                wide.store(read(row, whole, tail), self._place(code, k, whole), self.dtype, room)

    def _transpose(self, code: Code, wide: Vectors) -> None:
        """Load squares along the contiguous depth, and transpose them in registers."""
        kind, lanes = scalar_type(self.dtype), wide.lanes
        columns, depth = code.int("%columns"), code.int("%depth")
        top = code.at(kind, "%b", code.word("%depth_offsets", 0))
        whole = depth // lanes * lanes
        with code.range(0, columns, lanes) as start:
            room = self._room(wide, start)
            sources = [
                code.at(kind, top, (start + j).minimum(columns - 1) * code.int("%column_stride"))
                for j in range(lanes)
            ]
            with code.range(0, whole, lanes) as k:
                square = [wide.load(code.at(kind, x, k), self.dtype) for x in sources]
                for step, row in enumerate(wide.transposed(square, self.dtype)):
                    wide.store(row, self._place(code, k + step, start), self.dtype, room)
        with code.range(whole, depth) as k, code.range(0, code.int("%width")) as j:
            source = code.at(kind, top, j.minimum(columns - 1) * code.int("%column_stride") + k)
            element = code.let(f"load {kind}, ptr {source}")
            code.do(f"store {kind} {element}, ptr {self._place(code, k, j)}")

    def _room(self, wide: Vectors, start: Int) -> str | None:
        """The lanes of a vector that lie within the panel. See `width_unit`."""
        left = wide.code.int("%width") - start
        return wide.first_lanes(left) if self.target.has_mask_registers else None

    def _place(self, code: Code, k: Int, column: Int) -> str:
        return code.at(scalar_type(self.dtype), "%panel", k * code.int("%width") + column)
