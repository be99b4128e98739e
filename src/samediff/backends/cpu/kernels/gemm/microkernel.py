"""The microkernel: the register-tiled inner loop that all matmul kernels share.

A is never packed. Element (i, k) is at `a + row_offsets[i] + depth_offsets[k]`, which covers both
transposes and the windows of a convolution.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.prefetching import prefetcher
from samediff.backends.cpu.kernels.gemm.widening import load_as_float
from samediff.backends.llvm.builder import Code, Int, IntLike, Module
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.core.dtypes import DType
from samediff.shapes.sizes import Size

TILE_M = 6
# Most tiles have one of these heights, whose loops are unrolled. Lower ones wait on their sums.
_FULL_HEIGHTS, _LOW_HEIGHTS = (TILE_M, TILE_M - 1), (4, 2, 1)
_LOW_K_PER_PREFETCH = 16
# A can be read with one look-up for this many steps of K, if it is contiguous in such runs.
RUN_K = 8


@dataclass(frozen=True)
class Microkernel:
    """c = a @ b, or c += a @ b, for one packed panel `b` of this width.

    While it computes, the microkernel prefetches `prefetch_bytes` at each address in two
    `PrefetchQueue`s. That is the length of a row of the widest panel. If `is_cold`, it also
    prefetches the next tile's rows of A.
    """

    dtype: DType
    # B's own. A narrower one is widened in registers.
    stored: DType
    lanes: int
    width: int
    prefetch_bytes: int
    # Whether A is contiguous along K, in runs of `RUN_K`.
    has_runs: bool
    target: Target

    @property
    def name(self) -> str:
        types = f"{self.dtype.name}_{self.stored.name}"
        return f"samediff_tile_{types}_{self.lanes}_{self.width}{'_runs' * self.has_runs}"

    @property
    def _unroll(self) -> int:
        """Enough steps of K to make the loop's own instructions negligible."""
        return RUN_K if self.width == 2 * self.lanes else RUN_K // 2

    def module(self) -> Module:
        module = Module()
        code = module.function(
            self.name,
            "ptr %a, ptr %row_offsets, ptr %depth_offsets, i64 %rows, i64 %depth, ptr %c, "
            "i64 %c_row, i1 %adds, ptr %b, i1 %is_cold, i64 %first, i64 %first_end, "
            "i64 %second, i64 %second_end",
        )
        m, done = code.int("%rows"), code.variable("i64", 0)
        depth = code.int("%depth")
        unrolled_calls = m.ceil_div(TILE_M) * (depth // self._unroll)
        calls = code.choose(m < min(_FULL_HEIGHTS), depth // _LOW_K_PER_PREFETCH, unrolled_calls)
        queues = "%first", "%first_end", "%second", "%second_end"
        prefetch = prefetcher(code, queues, self.prefetch_bytes, calls)
        # End with a few tiles of one row less, rather than with a low one: 32 = 6 + 6 + 4 * 5.
        shorter_rows = (m.ceil_div(TILE_M) * TILE_M - m) * (TILE_M - 1)
        full_end = code.choose(shorter_rows > m, m, m - shorter_rows)
        for height in (*_FULL_HEIGHTS, *_LOW_HEIGHTS):
            last = (full_end if height == TILE_M else m) - height
            with code.range(code.int(done.get()), last + 1, height) as first:
                self._multiply_rows(code, first, height, prefetch)
                done.set(first + height)
        return module

    def _load(self, vec: Vectors, address: str) -> str:
        if self.stored == self.dtype:
            return vec.load(address, self.dtype)
        return load_as_float(vec, address, self.stored, self.target)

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

        def step(k: Int, k_offset: Int) -> None:
            b = {
                at: self._load(part, code.at(scalar_type(self.stored), "%b", k * self.width + at))
                for at, part in parts.items()
            }
            for a_row, row_sums in zip(a_starts, sums, strict=True):
                a = code.let(f"load {kind}, ptr {code.at(kind, a_row, k_offset)}")
                for at, part in parts.items():
                    total = row_sums[at]
                    total.set(part.multiply_add(dtype, part.splat(a, kind), b[at], total.get()))

        def steps(start: IntLike, stop: Int) -> None:
            with code.range(start, stop) as k:
                step(k, code.word("%depth_offsets", k))

        k_size, unroll = code.int("%depth"), self._unroll
        if height in _FULL_HEIGHTS:
            following = (first + height).minimum(code.int("%rows") - 1)
            ahead = code.word("%row_offsets", following) - code.word("%row_offsets", first)
            with code.range(0, k_size - (unroll - 1), unroll) as k:
                prefetch()
                run = code.word("%depth_offsets", k)
                if self.has_runs:
                    with code.when("%is_cold"):
                        for a_row in a_starts:
                            code.prefetch(code.at(kind, a_row, run + ahead))
                for i in range(unroll):
                    step(k + i, run + i if self.has_runs else code.word("%depth_offsets", k + i))
            steps(k_size // unroll * unroll, k_size)
        else:
            with code.range(0, k_size, _LOW_K_PER_PREFETCH) as k:
                prefetch()
                steps(k, (k + _LOW_K_PER_PREFETCH).minimum(k_size))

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


def microkernels_for(
    dtype: DType, stored: DType, columns: Size, has_runs: bool, target: Target
) -> list[Microkernel]:
    """A microkernel for each panel width that a matrix with this many columns can have."""
    full, unit = panel_width(dtype, target), panel_padding(dtype, columns, target)
    widths = set(range(unit, full + 1, unit))
    if isinstance(columns, int):
        widths &= {full * (columns >= full), -(-(columns % full) // unit) * unit}
    return [
        Microkernel(
            dtype, stored, lanes_of(dtype, target), x, full * dtype.itemsize, has_runs, target
        )
        for x in sorted(widths)
    ]
