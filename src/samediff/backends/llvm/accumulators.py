"""The accumulators of reductions: their initial value and their update."""

from __future__ import annotations

from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir.expr import Expr
from samediff.compiler.lowering import maths
from samediff.core.dtypes import DType
from samediff.primitives.reductions import Reduction, neutral_element


def emit_neutral(vectors: Vectors, kind: Reduction, dtype: DType) -> str:
    """The reduction's neutral element in every lane."""
    return vectors.literal(neutral_element(kind, dtype), dtype)


def emit_combine(vectors: Vectors, kind: str, dtype: DType, a: str, b: str) -> str:
    """Emit one step of the reduction, such as `a + b` for a sum."""
    left, right = Expr("argument", dtype), Expr("argument", dtype)
    bound = Vectors(vectors.code, vectors.lanes, {left: a, right: b})
    return bound.value(maths.combine(kind, left, right))
