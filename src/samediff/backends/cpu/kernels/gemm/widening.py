"""Loads narrow numbers as float32."""

from __future__ import annotations

from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors
from samediff.compiler.loop_ir.expr import Expr, storage_type
from samediff.compiler.lowering.maths.conversion import cast
from samediff.core.dtypes import FLOAT16, FLOAT32, DType


def load_as_float(vec: Vectors, address: str, dtype: DType, target: Target) -> str:
    stored = storage_type(dtype)
    x = vec.load(address, stored)
    # Without an instruction for it, LLVM would call a compiler runtime.
    if dtype == FLOAT16 and (target.has("f16c") or target.is_arm):
        halves = vec.code.let(f"bitcast {vec.type(stored)} {x} to {vec.of('half')}")
        return vec.code.let(f"fpext {vec.of('half')} {halves} to {vec.type(FLOAT32)}")
    element = Expr("argument", stored)
    return Vectors(vec.code, vec.lanes, {element: x}).value(cast(element, dtype, FLOAT32))
