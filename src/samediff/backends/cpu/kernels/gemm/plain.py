"""The product of a block, for floats and for integers of the result's own type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from samediff.backends.cpu.kernels.elements import KernelCode
from samediff.backends.cpu.kernels.gemm.blocking import BLOCK_K, TINY_B_BYTES, Blocking
from samediff.backends.cpu.kernels.gemm.gemv import GEMV_K, GEMV_M, Gemv
from samediff.backends.cpu.kernels.gemm.macrokernel import Macrokernel
from samediff.backends.cpu.kernels.gemm.microkernel import (
    RUN_K,
    lanes_of,
    microkernels_for,
    panel_padding,
    panel_width,
)
from samediff.backends.cpu.kernels.gemm.offsets import (
    Offsets,
    Span,
    fill_offsets,
    fill_table,
    layout_of,
    offset_table,
)
from samediff.backends.cpu.kernels.gemm.panels import ContiguousAxis, Packer
from samediff.backends.cpu.kernels.gemm.prefetching import PrefetchQueue
from samediff.backends.cpu.kernels.gemm.product import Product, Routine
from samediff.backends.llvm.builder import Int, product
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import scalar_type
from samediff.compiler.loop_ir.expr import Access, Index
from samediff.compiler.loop_ir.steps import BLOCK_AXIS, Axis, MatmulKernel, loads, store_expressions
from samediff.core.cpus import CACHE_LINE
from samediff.shapes import sizes

Arguments: TypeAlias = list[tuple[str, object]]

# A slice of a panel that is one cache line wide then stays in an L1 cache of 32 KiB.
_L1_BLOCK_K = 384
# With fewer columns, a copy of a transposed A costs more than it saves.
_MIN_COLUMNS_TO_TRANSPOSE = 256
_MAX_PREFETCHED_OPERANDS = 8
# Below this many multiply-adds, the operands are assumed to be in cache already.
_MIN_PREFETCHED_WORK = 1 << 20
# A larger A is taken not to fit in the L2 caches.
_MAX_CACHED_A_BYTES = 1 << 20


def contiguous_axis(index: Index, k_axes: Sequence[Axis], columns: Axis) -> ContiguousAxis:
    if index.stride(columns.number) == 1:
        return "columns"
    return "depth" if [index.stride(axis.number) for axis in k_axes] == [1] else "neither"


class _Routines:
    """The shared routines that a kernel calls. Those that it never needs are None."""

    def __init__(self, kernel: MatmulKernel, target: Target) -> None:
        dtype, packed = kernel.product.dtype, kernel.is_packed
        b = None if packed else contiguous_axis(kernel.b.index, kernel.b_k_axes, kernel.columns)
        fewest, most = sizes.bounds(sizes.product(axis.size for axis in kernel.rows))
        is_tiled, panel = packed or most > GEMV_M, panel_width(dtype, target)
        self.has_narrow_panels = panel * dtype.itemsize <= CACHE_LINE
        transposes = is_tiled and self.has_narrow_panels and _is_worth_transposing(kernel)
        self.offsets, stored = Offsets(target), kernel.b.buffer.dtype
        columns = kernel.columns.size
        streams = stored != dtype and isinstance(columns, int) and columns % panel == 0
        has_gemv = (b or streams) and fewest <= GEMV_M
        self.gemv = Gemv(dtype, stored, b, target) if has_gemv else None
        self.macrokernel = Macrokernel(dtype, stored, b, target) if is_tiled else None
        self.a_packer = Packer(dtype, "depth", target) if transposes else None
        self.b_packer = Packer(dtype, b, target) if b and is_tiled else None
        has_runs = transposes or _has_runs(kernel)
        self.microkernels = (
            microkernels_for(dtype, stored, kernel.columns.size, has_runs, target) * is_tiled
        )
        is_wide = packed and has_memory_bound_epilogue(kernel)
        transposed_rows = lanes_of(dtype, target) * transposes
        self.blocking = Blocking(
            dtype.itemsize, panel, packed, is_wide, self.gemv is not None, transposed_rows
        )


def _is_worth_transposing(kernel: MatmulKernel) -> bool:
    """Whether A is a transposed matrix, in which a tile would touch a cache line for each k."""
    strides = [kernel.a.index.stride(x.number) for x in (*kernel.a_m_axes, *kernel.a_k_axes)]
    is_transposed = len(kernel.a_m_axes) == len(kernel.a_k_axes) == 1 == strides[0] != strides[1]
    return is_transposed and sizes.bounds(kernel.columns.size)[1] >= _MIN_COLUMNS_TO_TRANSPOSE


def _has_runs(kernel: MatmulKernel) -> bool:
    """Whether every slice of A is contiguous along K in runs of `RUN_K`."""
    if not kernel.a_k_axes or kernel.a.index.stride(kernel.a_k_axes[-1].number) != 1:
        return False
    run = kernel.a_k_axes[-1].size
    is_aligned = isinstance(run, int) and run % RUN_K == 0 and not kernel.is_split_k
    return len(kernel.a_k_axes) == 1 or is_aligned


def _epilogue_operands(kernel: MatmulKernel) -> list[Access]:
    """The epilogue's loads and stores that are contiguous along N and also vary along M."""
    used = [*loads(store_expressions(kernel.stores)), *(store.access for store in kernel.stores)]
    return [
        x
        for x in dict.fromkeys(used)
        if x.index.stride(kernel.columns.number) == 1
        and any(x.index.stride(axis.number) != 0 for axis in kernel.rows)
        and not x.index.computed
    ][:_MAX_PREFETCHED_OPERANDS]


def has_memory_bound_epilogue(kernel: MatmulKernel) -> bool:
    """Whether the epilogue is bound by memory, as a fused weight update is."""
    return len(_epilogue_operands(kernel)) > 4


class PlainProduct(Product):
    """Multiplies operands of the result's type, or a narrower B that the microkernel widens."""

    def __init__(self, kernel: MatmulKernel, context: KernelCode) -> None:
        self.routines = _Routines(kernel, context.target)
        super().__init__(kernel, context, self.routines.blocking)
        self.panel = panel_width(self.dtype, context.target)
        self.max_block_k = _L1_BLOCK_K if self.routines.has_narrow_panels else BLOCK_K
        self.b_kind = scalar_type(kernel.b.buffer.dtype)

    @classmethod
    def routines_of(cls, kernel: MatmulKernel, target: Target) -> list[Routine]:
        x = _Routines(kernel, target)
        optional: list[Routine | None] = [x.gemv, x.macrokernel, x.a_packer, x.b_packer]
        return [x.offsets, x.blocking, *x.microkernels, *filter(None, optional)]

    def _prepare(self) -> None:
        code = self.code
        self.is_large = product(code, [*self.batch, self.m, self.n, self.k]) > _MIN_PREFETCHED_WORK
        longest = GEMV_K if self.routines.gemv else self.max_block_k
        self.a_offsets, self.b_offsets = (offset_table(self.context, longest) for _ in range(2))
        self.offsets_k = code.variable("i64", -1)

    def _multiply(self, point: Point, rows: Span, columns: Span) -> None:
        code, kernel = self.code, self.kernel
        gemv = self.routines.gemv
        is_gemv = self.m < GEMV_M + 1 if gemv else "false"
        most = code.choose(is_gemv, GEMV_K, self.max_block_k) if gemv else self.max_block_k
        # Even K = 0 takes one pass, which writes the zeros.
        first, last = code.int(0), self.k
        if kernel.is_split_k:
            part = point.positions[BLOCK_AXIS]
            first, last = (self.k * x // self.batch[0] for x in (part, part + 1))
        length = (last - first).maximum(1)
        step = length.ceil_div(length.ceil_div(most)).ceil_div(16) * 16
        a, b = point.address(kernel.a), point.address(kernel.b)
        across = self.k
        if not kernel.is_packed:
            across = self.context.size(kernel.b.index.stride(kernel.columns.number))
        with code.range(first, first + length, step) as k:
            span = k, (k + step).minimum(last)
            self._poll(k - first)
            with code.when(k.differs(code.int(self.offsets_k.get()))):
                self.offsets_k.set(k)
                fill_offsets(self.context, self.a_offsets, kernel.a.index, kernel.a_k_axes, span)
                if not kernel.is_packed:
                    fill_offsets(
                        self.context, self.b_offsets, kernel.b.index, kernel.b_k_axes, span
                    )
            left: Arguments = [("ptr", x) for x in (a, self.row_offsets, self.a_offsets)]
            result: Arguments = [
                *(("i64", x[1] - x[0]) for x in (rows, span)),
                *(("ptr", self.block), ("i64", self.block_n), ("i1", k > first)),
            ]
            left_edge = code.at(self.b_kind, b, columns[0] * across)
            layout: Arguments = [
                ("ptr", self.b_offsets),
                *(("i64", x) for x in (across, columns[1] - columns[0])),
            ]
            if gemv:
                with code.when(is_gemv):
                    top = code.at(self.b_kind, left_edge, k * (self.panel * kernel.is_packed))
                    code.call("void", gemv.name, *left, *result, ("ptr", top), *layout)
            if macrokernel := self.routines.macrokernel:
                with code.when(code.let(f"xor i1 {is_gemv}, true")):
                    code.call(
                        "void",
                        macrokernel.name,
                        *self._transposed(a, rows, span) or left,
                        *result,
                        ("ptr", left_edge),
                        *layout,
                        *self._next_panel(b, across, span, columns),
                        *self._callees(),
                        ("i1", self._is_a_cold()),
                        *self._queue_operands(point, rows, span, columns),
                    )

    def _transposed(self, a: str, rows: Span, span: Span) -> Arguments:
        """A row-major copy of this block and slice of A, and its tables, if that pays."""
        if (packer := self.routines.a_packer) is None:
            return []
        code, most = self.code, self.routines.blocking.max_rows
        height, length = rows[1] - rows[0], span[1] - span[0]
        copy, width = code.stack(self.kind, most * self.max_block_k), length.ceil_div(16) * 16
        stride = self.context.size(self.kernel.a.index.stride(self.kernel.a_k_axes[0].number))
        source = ("ptr", code.at(self.kind, a, span[0] * stride)), ("ptr", self.row_offsets)
        lengths = (("i64", x) for x in (stride, length, height))
        code.call("void", packer.name, *source, *lengths, ("ptr", copy), ("i64", width))
        tables = [offset_table(self.context, x) for x in (most, self.max_block_k)]
        fill_table(code, tables[0], [(height, width)], (0, height))
        fill_table(code, tables[1], [(length, 1)], (0, length))
        return [("ptr", x) for x in (copy, *tables)]

    def _next_panel(self, b: str, across: Int, span: Span, columns: Span) -> Arguments:
        """What to prefetch after the block's last panel: the next K slice, or the next block."""
        code, kernel, (k, end) = self.code, self.kernel, span
        down = code.int(self.panel if kernel.is_packed else 0)
        if len(kernel.b_k_axes) == 1:
            down = self.context.size(kernel.b.index.stride(kernel.b_k_axes[0].number))
        beside = code.choose(columns[1] < self.n, columns[1], 0) * across
        first = code.choose(end < self.k, columns[0] * across + end * down, beside)
        is_tiny = self.k * self.n * self.dtype.itemsize < TINY_B_BYTES + 1
        stride = code.choose(is_tiny, 0, code.choose(self.is_large, down, 0))
        # Wide blocks keep B in cache, and need every prefetch for the epilogue operands.
        stride = code.int(0) if self.routines.blocking.is_wide else stride
        return [("i64", k), ("i64", stride), ("ptr", code.at(self.b_kind, b, first))]

    def _callees(self) -> Arguments:
        code, microkernels = self.code, self.routines.microkernels
        unit = panel_padding(self.dtype, self.kernel.columns.size, self.context.target)
        last_width = ((self.n - 1) % self.panel // unit + 1) * unit
        last = full = self._address(microkernels[-1] if microkernels else None)
        for each in microkernels[:-1]:
            matches = last_width.equals(each.width)
            last = code.let(f"select i1 {matches}, ptr {self._address(each)}, ptr {last}")
        packer = self._address(self.routines.b_packer)
        return [("ptr", full), ("ptr", last), ("i64", unit), ("ptr", packer)]

    def _address(self, routine: Routine | None) -> str:
        if routine is None:
            return "null"
        name = routine.name
        # The packer of A is called directly, and so is declared already.
        if routine != self.routines.a_packer:
            self.code.module.declare("void", name, [])
        return f"@{name}"

    def _is_a_cold(self) -> str:
        if self.routines.a_packer:
            return "false"
        row = product(self.code, self._extents(self.kernel.a_k_axes[-1:]))
        return self.m * row * self.dtype.itemsize > _MAX_CACHED_A_BYTES

    def _queue_operands(self, point: Point, rows: Span, span: Span, columns: Span) -> Arguments:
        """The block's part of the epilogue's operands, in the last slice of K."""
        code, blocking, operands = (
            self.code,
            self.routines.blocking,
            _epilogue_operands(self.kernel),
        )
        most = blocking.max_rows * blocking.max_columns // self.panel
        queue = PrefetchQueue(code, self.context.target, most * len(operands))
        with code.when(self.is_large), code.when(span[1].equals(self.k)):
            panels = (columns[1] - columns[0]).ceil_div(self.panel)
            for access in operands:
                size = access.buffer.dtype.itemsize
                layout = layout_of(self.context, access.index, self.kernel.rows, size)
                queue.add(
                    point.address(access, columns[0]), layout, rows, (panels, self.panel * size)
                )
        return [*queue.bounds()]
