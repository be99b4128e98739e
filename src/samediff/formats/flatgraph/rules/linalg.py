"""How matrix primitives are written."""

from __future__ import annotations

from samediff.formats.export import decompositions
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.linalg import matmul
from samediff.formats.flatgraph.rules.table import DECOMPOSITIONS, RULES, rule
from samediff.primitives import Value

RULES["matmul"] = lambda out, value, a, b: matmul(out, a, b)
DECOMPOSITIONS["matmul"] = lambda a, b: (
    None if a.ndim == b.ndim else decompositions.matmul_by_rows(a, b)
)

_ONE_OP = {
    "solve": "solve",
    "cholesky": "cholesky",
    "inverse": "matrix_inverse",
    "determinant": "matrix_determinant",
}


@rule(*_ONE_OP)
def _one_op(out: Emitter, value: Value, *inputs: Ref) -> Ref:
    return out.op(_ONE_OP[value.primitive.name], inputs, value.dtype)


@rule("triangular_solve")
def _triangular_solve(out: Emitter, value: Value, a: Ref, b: Ref, lower: bool) -> Ref:
    return out.op("triangular_solve", [a, b], value.dtype, bools=[lower, False])
