"""Lowers a primitive to dense kernels, at the sizes where those beat a host step."""

from __future__ import annotations

from collections.abc import Callable

from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.dense import fourier, matrices, selection
from samediff.compiler.lowering.dense.site import Site
from samediff.ir.value import Primitive
from samediff.primitives.fourier import DFT
from samediff.primitives.ordering import ARGSORT, SORT

# Each gives None to leave the primitive to the host.
LOWERINGS: dict[Primitive, Callable[[Site], list[Step] | None]] = {
    **dict.fromkeys(matrices.TASKS, matrices.matrix_steps),
    ARGSORT: selection.selection_steps,
    SORT: selection.selection_steps,
    DFT: fourier.fourier_steps,
}


def lower_dense(site: Site) -> list[Step] | None:
    lowering = LOWERINGS.get(site.value.primitive)
    return lowering(site) if lowering else None
