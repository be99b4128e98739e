"""Small systems and factorisations. LAPACK, on the host, is faster for large ones."""

from __future__ import annotations

from samediff.compiler.loop_ir.dense import MAX_MATRIX_SIZE, MatrixKernel, MatrixTask
from samediff.compiler.loop_ir.expr import Check
from samediff.compiler.loop_ir.steps import Step, provenance_of
from samediff.compiler.lowering.dense.site import Site
from samediff.compiler.specialising import is_at_most
from samediff.core.dtypes import FLOAT32, FLOAT64
from samediff.core.errors import Failure, LinAlgError
from samediff.ir.value import Primitive
from samediff.primitives.linalg import determinants, solvers, triangular_factors
from samediff.primitives.linalg.host import INDEFINITE, NEGATIVE, SINGULAR
from samediff.shapes import sizes

# Each primitive's task, and the cause of the error that a bad pivot raises.
TASKS: dict[Primitive, tuple[MatrixTask, str | None]] = {
    solvers.SOLVE: ("solve", SINGULAR),
    solvers.TRY_SOLVE: ("solve", None),
    solvers.TRIANGULAR_SOLVE: ("upper solve", SINGULAR),
    solvers.INVERSE: ("inverse", SINGULAR),
    triangular_factors.CHOLESKY: ("cholesky", INDEFINITE),
    triangular_factors.TRY_CHOLESKY: ("cholesky", None),
    triangular_factors.LU: ("lu", None),
    determinants.DETERMINANT: ("det", None),
    determinants.LOG_DETERMINANT: ("slogdet", None),
    determinants.COFACTORS: ("cofactors", None),
}


def matrix_steps(site: Site) -> list[Step] | None:
    value = site.value
    *batch, rows, columns = value.inputs[0].shape
    if any(x.dtype not in (FLOAT32, FLOAT64) for x in value.inputs):
        return None
    # Cofactors with directions are the determinant's higher derivatives.
    if value.primitive is determinants.COFACTORS and len(value.inputs) > 1:
        return None
    if not (is_at_most(rows, MAX_MATRIX_SIZE) and is_at_most(columns, MAX_MATRIX_SIZE)):
        return None
    (task, bad_pivot), bad_sign = TASKS[value.primitive], None
    if value.attributes.get("lower"):
        task = "lower solve"
    elif value.attributes.get("positive"):
        task, bad_pivot, bad_sign = "logdet", SINGULAR, NEGATIVE

    def check(cause: str | None) -> Check | None:
        return Check(Failure(LinAlgError, cause), value.blame) if cause else None

    sides = value.shape[-1] if len(value.inputs) == 2 or task in ("inverse", "cofactors") else 0
    operands = provenance_of([value]), site.inputs, site.output
    extents = sizes.product(batch), rows, columns, sides
    return [MatrixKernel(*operands, task, *extents, check(bad_pivot), check(bad_sign))]
