"""Routines that pack some columns of B into a panel: panel[k * width + j] = b[k, j].

Element (k, j) is at `b + depth_offsets[k] + j * column_stride`. The padding holds arbitrary finite
values.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from samediff.backends.cpu.kernels.gemm.microkernel import lanes_of
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.core.dtypes import INT64, DType

# Which axis of B is contiguous in memory: N ("columns"), K ("depth") or neither.
ContiguousAxis: TypeAlias = Literal["columns", "depth", "neither"]


@dataclass(frozen=True)
class Packer:
    dtype: DType
    contiguous: ContiguousAxis
    target: Target

    @property
    def name(self) -> str:
        return f"samediff_pack_{self.dtype.name}_{self.contiguous}"

    def module(self) -> Module:
        module = Module()
        code = module.function(
            self.name,
            "ptr %b, ptr %depth_offsets, i64 %column_stride, i64 %columns, i64 %depth, "
            "ptr %panel, i64 %width",
        )
        vec = Vectors(code, lanes_of(self.dtype, self.target))
        (self._transpose if self.contiguous == "depth" else self._copy_rows)(code, vec)
        return module

    def _copy_rows(self, code: Code, vec: Vectors) -> None:
        kind, n = scalar_type(self.dtype), code.int("%columns")
        end = n // vec.lanes * vec.lanes
        tail, fits = (vec.first_lanes(n - end), self._store_mask(vec, end))
        stride = vec.splat("%column_stride", "i64")
        ramp = vec.operation("mul", INT64, vec.lane_numbers("i64"), stride)

        def read(row: str, start: Int, mask: str | None) -> str:
            if self.contiguous == "columns":
                return vec.load(code.at(kind, row, start), self.dtype, mask)
            first = code.at(kind, row, start * code.int("%column_stride"))
            if mask is None:
                return vec.strided_load(first, code.int("%column_stride"), self.dtype)
            addresses = code.let(f"getelementptr {kind}, ptr {first}, {vec.type(INT64)} {ramp}")
            return vec.gather(addresses, self.dtype, mask)

        with code.range(0, code.int("%depth")) as k:
            row = code.at(kind, "%b", code.word("%depth_offsets", k))
            with code.range(0, end, vec.lanes) as start:
                vec.store(read(row, start, None), self._address(code, k, start), self.dtype)
            with code.when(end < n):
                vec.store(read(row, end, tail), self._address(code, k, end), self.dtype, fits)

    def _transpose(self, code: Code, vec: Vectors) -> None:
        """Load square tiles along the contiguous K axis, and transpose them in registers."""
        kind, lanes = scalar_type(self.dtype), vec.lanes
        n, k_size = code.int("%columns"), code.int("%depth")
        top = code.at(kind, "%b", code.word("%depth_offsets", 0))
        end = k_size // lanes * lanes
        with code.range(0, n, lanes) as start:
            fits = self._store_mask(vec, start)
            sources = [
                code.at(kind, top, (start + j).minimum(n - 1) * code.int("%column_stride"))
                for j in range(lanes)
            ]
            with code.range(0, end, lanes) as k:
                square = [vec.load(code.at(kind, x, k), self.dtype) for x in sources]
                for step, row in enumerate(vec.transposed(square, self.dtype)):
                    vec.store(row, self._address(code, k + step, start), self.dtype, fits)
        with code.range(end, k_size) as k, code.range(0, code.int("%width")) as j:
            source = code.at(kind, top, j.minimum(n - 1) * code.int("%column_stride") + k)
            element = code.let(f"load {kind}, ptr {source}")
            code.do(f"store {kind} {element}, ptr {self._address(code, k, j)}")

    def _store_mask(self, vec: Vectors, start: Int) -> str | None:
        """The mask of the lanes that lie within the panel, if one is needed.

        See `panel_padding`.
        """
        left = vec.code.int("%width") - start
        return vec.first_lanes(left) if self.target.has_mask_registers else None

    def _address(self, code: Code, k: Int, column: Int) -> str:
        return code.at(scalar_type(self.dtype), "%panel", k * code.int("%width") + column)
