"""Top-k, and sorts of short rows. NumPy's vectorised sort, on the host, is faster for long ones."""

from __future__ import annotations

from samediff.compiler.loop_ir.dense import MAX_SELECTED, SelectionKernel
from samediff.compiler.loop_ir.steps import Step, provenance_of
from samediff.compiler.lowering.dense.site import Site
from samediff.compiler.specialising import is_at_most
from samediff.core.dtypes import BOOL, NUMBERS
from samediff.primitives.ordering import SORT
from samediff.shapes import sizes

_FEW = 64
# More than a few are worth a heap only if they are at most one in this many.
_SPARSE = 64


def selection_steps(site: Site) -> list[Step] | None:
    value, axis = site.value, site.value.attributes["axis"]
    (x,), count, gives_values = value.inputs, value.shape[axis], value.primitive is SORT
    length = x.shape[axis]
    if x.dtype not in (*NUMBERS, BOOL) or (gives_values and not site.looped):
        return None
    if not is_at_most(count, _FEW):
        if count == length or not is_at_most(count, MAX_SELECTED):
            return None
        if not is_at_most(count * _SPARSE - length, 0):
            return None
    operands = provenance_of([value]), site.inputs, site.output
    extents = sizes.product(x.shape[:axis]), length, sizes.product(x.shape[axis + 1 :]), count
    return [SelectionKernel(*operands, *extents, value.attributes["descending"], gives_values)]
