"""How matrix primitives are written."""

from __future__ import annotations

from samediff import primitives as p
from samediff.formats.export import decompositions
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.linalg import matmul
from samediff.formats.flatgraph.rules.table import DECOMPOSITIONS, RULES, rule
from samediff.ops.linalg.systems import solve
from samediff.ops.reductions import reduce_sum
from samediff.primitives import Value

RULES["matmul"] = lambda out, value, a, b: matmul(out, a, b)


def _matmul(a: Value, b: Value) -> Value | None:
    if a.shape[-1] == 0:
        # ND4J's fails on a sum of no terms.
        rows = p.reshape(a, (*a.shape, 1))
        columns = p.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
        return reduce_sum(rows * columns, -2, dtype=a.dtype)
    return None if a.ndim == b.ndim else decompositions.matmul_by_rows(a, b)


def _inverse(a: Value) -> Value:
    """ND4J's inverse fails at a small determinant, and its gradient is wrong."""
    places = p.iota(a.shape[-1])
    identity = p.equal(p.reshape(places, (a.shape[-1], 1)), places)
    return solve(a, p.broadcast_to(p.cast(identity, a.dtype), a.shape))


DECOMPOSITIONS.update(matmul=_matmul, inverse=_inverse)

_ONE_OP = {
    "solve": "solve",
    "cholesky": "cholesky",
    "determinant": "matrix_determinant",
}


@rule(*_ONE_OP)
def _one_op(out: Emitter, value: Value, *inputs: Ref) -> Ref:
    return out.op(_ONE_OP[value.primitive.name], inputs, value.dtype)


@rule("triangular_solve")
def _triangular_solve(out: Emitter, value: Value, a: Ref, b: Ref, lower: bool) -> Ref:
    return out.op("triangular_solve", [a, b], value.dtype, bools=[lower, False])
