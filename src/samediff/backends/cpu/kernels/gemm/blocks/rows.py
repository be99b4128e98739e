"""Multiplies one row by a panel, straight from its codes.

A run adds scale * (sum(a * code) - zero * sum(a)) + minimum * sum(a).
"""

from __future__ import annotations

from dataclasses import dataclass

from samediff.backends.cpu.kernels.gemm.blocks.decoding import PARAMETERS, Planes
from samediff.backends.cpu.kernels.gemm.blocks.factors import Form
from samediff.backends.llvm.builder import Module
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir import expr as ir
from samediff.core.dtypes import FLOAT32
from samediff.primitives.blocks.interleaving import PANEL_ROWS


@dataclass(frozen=True)
class RowProduct:
    """c = a @ panel.T, or c += that, for one prepared row a."""

    planes: Planes
    form: Form

    @property
    def name(self) -> str:
        return f"samediff_row_{self.planes.name}_{self.form.name}"

    def module(self) -> Module:
        module, runs, form = Module(), self.planes.runs, self.form
        code = module.function(
            self.name, f"{PARAMETERS}, ptr %factors, ptr %sums, ptr %c, i1 %adds"
        )
        totals, whole = code.stack("float", PANEL_ROWS), Vectors(code, PANEL_ROWS)
        whole.store("zeroinitializer", totals, FLOAT32)
        for block, number, rows in self.planes.walk(code, form.lanes):
            run, position = runs[number], block * len(runs) + number
            dot = form.sum(rows, run, code.at("float", "%factors", position * len(run.codes)))
            address, a_sum = code.at("float", totals, rows.first), rows.number_at("%sums", position)
            total = rows.given(rows.load(address, FLOAT32), FLOAT32)
            dot = dot if run.zero is None else ir.mad(a_sum, -run.zero, dot)
            total = total if run.minimum is None else ir.mad(a_sum, run.minimum, total)
            # As a volatile store, it keeps a run's arithmetic on its own side of the fence.
            result = rows.value(ir.mad(dot, run.scale, total))
            code.do(f"store volatile {rows.type(FLOAT32)} {result}, ptr {address}")
        sums = code.variable(whole.type(FLOAT32), whole.load(totals, FLOAT32))
        with code.when("%adds"):
            sums.set(whole.operation("add", FLOAT32, sums.get(), whole.load("%c", FLOAT32)))
        whole.store(sums.get(), "%c", FLOAT32)
        return module
