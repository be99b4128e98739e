"""The running totals of reductions."""

from __future__ import annotations

from samediff.backends.codegen.vectors import Vectors
from samediff.compiler import maths
from samediff.compiler.loop_ir import Expr
from samediff.core.dtypes import DType
from samediff.primitives.reductions import Reduction, neutral_element


def neutral(vectors: Vectors, kind: Reduction, dtype: DType) -> str:
    return vectors.literal(neutral_element(kind, dtype), dtype)


def combined(vectors: Vectors, kind: str, dtype: DType, a: str, b: str) -> str:
    left, right = Expr("argument", dtype), Expr("argument", dtype)
    bound = Vectors(vectors.code, vectors.lanes, {left: a, right: b})
    return bound.value(maths.combine(kind, left, right))
