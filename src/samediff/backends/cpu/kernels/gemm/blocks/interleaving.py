"""Code for the step that interleaves a plane's rows."""

from __future__ import annotations

import itertools

from samediff.backends.cpu.kernels.elements import ACCESS_COST, KernelCode, define_kernel
from samediff.backends.llvm.builder import Int, Module
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.compiler.loop_ir.steps import InterleaveKernel
from samediff.primitives.blocks.interleaving import PANEL_ROWS


def interleave_module(
    name: str, kernel: InterleaveKernel, signature: Signature, target: Target
) -> Module:
    panels, size = -(-kernel.rows // PANEL_ROWS), sum(kernel.units)
    starts = itertools.accumulate(kernel.units, initial=0)
    units = list(zip(starts, kernel.units, strict=False))
    bits = 8 * kernel.source.buffer.dtype.itemsize

    def estimate(context: KernelCode) -> tuple[Int, Int]:
        work = kernel.rows * kernel.blocks * len(units) * 2 * ACCESS_COST
        return context.code.int(panels), context.code.int(work)

    def task(context: KernelCode) -> None:
        code, point = context.code, Point(context, {})
        with (
            code.range(*context.task_range(code.int(panels))) as panel,
            code.range(0, kernel.blocks) as block,
            code.range(0, PANEL_ROWS) as lane,
        ):
            row = (panel * PANEL_ROWS + lane).minimum(kernel.rows - 1)
            for start, length in units:
                source = point.address(kernel.source, (row * kernel.blocks + block) * size + start)
                first = ((panel * kernel.blocks + block) * size + start) * PANEL_ROWS
                place, kind = (
                    point.address(kernel.packed, first + lane * length),
                    f"i{bits * length}",
                )
                unit = code.let(f"load {kind}, ptr {source}, align 1")
                code.do(f"store {kind} {unit}, ptr {place}, align 1")

    return define_kernel(name, signature, target, estimate, task)
