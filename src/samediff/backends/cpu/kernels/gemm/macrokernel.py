"""The macrokernel: the loop over the panels of one block, for one slice of K.

It is the same for every epilogue, so that a matmul kernel has little code of its own to compile.
"""

from __future__ import annotations

from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.blocking import BLOCK_K
from samediff.backends.cpu.kernels.gemm.microkernel import panel_width
from samediff.backends.cpu.kernels.gemm.offsets import Layout, Offsets
from samediff.backends.cpu.kernels.gemm.panels import ContiguousAxis
from samediff.backends.cpu.kernels.gemm.prefetching import PrefetchQueue
from samediff.backends.llvm.builder import Code, Module, product
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import scalar_type
from samediff.core.dtypes import DType


@dataclass(frozen=True)
class Macrokernel:
    """c = a @ b, or c += a @ b. The arguments begin as those of `Gemv`, and go on with:

    top: the slice's first k.
    depth_stride: the distance between rows of B, or 0 for no prefetch of the next panel.
    following: where the panel after the last one starts.
    full, last, padding: the microkernels for a full and a last panel, and `panel_padding`.
    packer: the `Packer`, unless B is packed already. A packed B's column stride is K.
    is_cold: whether A is unlikely to be in the cache.
    operands, operands_end: a `PrefetchQueue`, which is divided among the panels.
    """

    dtype: DType
    # B's own, which is narrower only if B is packed already.
    stored: DType
    # None if B is packed already.
    contiguous: ContiguousAxis | None
    target: Target

    @property
    def name(self) -> str:
        return f"samediff_panels_{self.dtype.name}_{self.stored.name}_{self.contiguous or 'packed'}"

    def module(self) -> Module:
        module, kind = Module(), scalar_type(self.stored)
        Offsets(self.target).define(module, export=False)
        code = module.function(
            self.name,
            "ptr %a, ptr %row_offsets, ptr %depth_offsets, i64 %rows, i64 %depth, ptr %c, "
            "i64 %c_row, i1 %adds, ptr %b, ptr %b_offsets, "
            "i64 %column_stride, i64 %columns, i64 %top, i64 %depth_stride, ptr %following, "
            "ptr %full, ptr %last, i64 %padding, ptr %packer, i1 %is_cold, i64 %operands, "
            "i64 %operands_end",
        )
        full, n, top = panel_width(self.dtype, self.target), code.int("%columns"), code.int("%top")
        across, down = code.int("%column_stride"), code.int("%depth_stride")
        first, end = code.int("%operands"), code.int("%operands_end")
        share = code.variable("i64", 0)
        with code.when(first < end):
            share.set(((end - first) >> 3).ceil_div(n.ceil_div(full)) * 8)
        with code.range(0, n, full) as column:
            count = (n - column).minimum(full)
            width = (count + code.int("%padding") - 1) & (code.int("%padding") * -1)
            source = code.at(kind, "%b", column * across)
            if self.contiguous is None:
                panel = code.at(kind, source, top * width)
            else:
                panel = code.stack(kind, BLOCK_K * full)
                lengths = (("i64", x) for x in (across, count, "%depth"))
                b = ("ptr", source), ("ptr", "%b_offsets"), *lengths
                code.call("void", "%packer", *b, ("ptr", panel), ("i64", width))
            queue = PrefetchQueue(code, self.target, BLOCK_K + full)
            with code.when(down.differs(0)):
                beside = code.at(kind, source, across * full + top * down)
                address = code.let(f"select i1 {column + full < n}, ptr {beside}, ptr %following")
                layout = self._panel_layout(code, full)
                queue.add(address, layout, (0, product(code, [code.int(x) for x, _ in layout])))
            part = code.int(share.get())
            operands = (first + column // full * part).minimum(end)
            code.call(
                "void",
                code.let(f"select i1 {width.equals(full)}, ptr %full, ptr %last"),
                *(("ptr", x) for x in ("%a", "%row_offsets", "%depth_offsets")),
                *(("i64", x) for x in ("%rows", "%depth")),
                ("ptr", code.at(scalar_type(self.dtype), "%c", column)),
                ("i64", "%c_row"),
                ("i1", "%adds"),
                ("ptr", panel),
                ("i1", code.let(f"and i1 %is_cold, {column.equals(0)}")),
                *queue.bounds(),
                *(("i64", x) for x in (operands, (operands + part).minimum(end))),
            )
        return module

    def _panel_layout(self, code: Code, full: int) -> Layout:
        """Where the ranges of `full` elements lie that make up a panel, in bytes."""
        depth, size = code.int("%depth"), self.stored.itemsize
        if self.contiguous == "depth":
            return [(full, code.int("%column_stride") * size), (depth.ceil_div(full), full * size)]
        return [(depth, code.int("%depth_stride") * size)]
