"""The microkernel: the register-tiled inner loop that all matmul kernels share.

A is never packed. Element (i, k) is at `a + row_offsets[i] + depth_offsets[k]`, which covers both
transposes and the windows of a convolution.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.prefetching import K_PER_PREFETCH, prefetcher
from samediff.backends.llvm.builder import Code, Int, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.core.dtypes import DType
from samediff.shapes.sizes import Size

TILE_M = 6


@dataclass(frozen=True)
class Microkernel:
    """c = a @ b, or c += a @ b, for one packed panel `b` of this width.

    While it computes, the microkernel prefetches `prefetch_bytes` at each address in a
    `PrefetchQueue`. That is the length of a row of the widest panel.
    """

    dtype: DType
    lanes: int
    width: int
    prefetch_bytes: int

    @property
    def name(self) -> str:
        return f"samediff_tile_{self.dtype.name}_{self.lanes}_{self.width}"

    def module(self) -> Module:
        module = Module()
        code = module.function(
            self.name,
            "ptr %a, ptr %row_offsets, ptr %depth_offsets, i64 %rows, i64 %depth, ptr %c, "
            "i64 %c_row, i1 %adds, ptr %b, ptr %queue, i64 %queued",
        )
        m, done = code.int("%rows"), code.variable("i64", 0)
        calls = m.ceil_div(TILE_M) * code.int("%depth").ceil_div(K_PER_PREFETCH)
        prefetch = prefetcher(code, "%queue", code.int("%queued"), self.prefetch_bytes, calls)
        for height in (TILE_M, 4, 2, 1):
            with code.loop(lambda height=height: m - code.int(done.get()) > height - 1):  # type: ignore[misc]
                first = code.int(done.get())
                self._multiply_rows(code, first, height, prefetch)
                done.set(first + height)
        return module

    def _multiply_rows(
        self, code: Code, first: Int, height: int, prefetch: Callable[[], None]
    ) -> None:
        dtype, kind = self.dtype, scalar_type(self.dtype)
        parts = {
            start: Vectors(code, min(self.lanes, self.width - start))
            for start in range(0, self.width, self.lanes)
        }
        sums = [
            {at: code.variable(part.type(dtype), "zeroinitializer") for at, part in parts.items()}
            for _ in range(height)
        ]
        a_starts = [
            code.at(kind, "%a", code.word("%row_offsets", first + i)) for i in range(height)
        ]

        def step(k: Int) -> None:
            b = {
                at: part.load(code.at(kind, "%b", k * self.width + at), dtype)
                for at, part in parts.items()
            }
            k_offset = code.word("%depth_offsets", k)
            for a_row, row_sums in zip(a_starts, sums, strict=True):
                a = code.let(f"load {kind}, ptr {code.at(kind, a_row, k_offset)}")
                for at, part in parts.items():
                    total = row_sums[at]
                    total.set(part.multiply_add(dtype, part.splat(a, kind), b[at], total.get()))

        k_size = code.int("%depth")
        with code.range(0, k_size, K_PER_PREFETCH) as start:
            prefetch()
            with code.range(start, (start + K_PER_PREFETCH).minimum(k_size)) as k:
                step(k)

        outputs = [
            (parts[at], total, code.at(kind, "%c", (first + row) * code.int("%c_row") + at))
            for row, row_sums in enumerate(sums)
            for at, total in row_sums.items()
        ]
        with code.when("%adds"):
            for part, total, address in outputs:
                total.set(part.operation("add", dtype, total.get(), part.load(address, dtype)))
        for part, total, address in outputs:
            part.store(total.get(), address, dtype)


def lanes_of(dtype: DType, target: Target) -> int:
    return target.vector_bytes // max(dtype.itemsize, 4)


def panel_width(dtype: DType, target: Target) -> int:
    """The widest panel whose accumulators fit in registers with a row of B and a splat of A."""
    return lanes_of(dtype, target) * ((target.vector_registers - 1) // (TILE_M + 1))


def panel_padding(dtype: DType, columns: Size, target: Target) -> int:
    """The last panel is padded to a multiple of this: half a vector, where those are wide."""
    lanes = lanes_of(dtype, target)
    return lanes // 2 if isinstance(columns, int) and target.has_mask_registers else lanes


def microkernels_for(dtype: DType, columns: Size, target: Target) -> list[Microkernel]:
    """A microkernel for each panel width that a matrix with this many columns can have."""
    full, unit = panel_width(dtype, target), panel_padding(dtype, columns, target)
    widths = set(range(unit, full + 1, unit))
    if isinstance(columns, int):
        widths &= {full * (columns >= full), -(-(columns % full) // unit) * unit}
    return [
        Microkernel(dtype, lanes_of(dtype, target), x, full * dtype.itemsize)
        for x in sorted(widths)
    ]
