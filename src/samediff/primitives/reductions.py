"""Reductions and the matrix product."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import BOOL, FLOAT64, FLOATS, Array, DType, Scalar
from samediff.core.errors import DTypeError, ShapeError
from samediff.ir.value import Gradients, Primitive, Value
from samediff.primitives.recurrence import product_of_others
from samediff.shapes import guards, sizes
from samediff.shapes.guards import show_shape

Reduction: TypeAlias = Literal["sum", "prod", "max", "min"]

UFUNCS: dict[Reduction, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def neutral_element(kind: Reduction, dtype: DType) -> Scalar:
    lowest, highest = dtypes.extremes(dtype)
    return {"sum": 0, "prod": 1, "max": lowest, "min": highest}[kind]


def accumulator_type(kind: Reduction, dtype: DType) -> DType:
    """Floats are summed and multiplied in float64, so a long run does not drift in any order."""
    return FLOAT64 if kind in ("sum", "prod") and dtype in FLOATS else dtypes.working_type(dtype)


def check_reducible(kind: Reduction, dtype: DType) -> None:
    if kind in ("sum", "prod") and dtype == BOOL:
        raise DTypeError(f"{kind} is not defined for bool")


def _reduce_reference(x: Array, kind: Reduction, axes: tuple[int, ...]) -> Any:
    wide = x.astype(accumulator_type(kind, x.dtype), copy=False)
    start = neutral_element(kind, x.dtype)
    return UFUNCS[kind].reduce(wide, axes, wide.dtype, keepdims=True, initial=start)


def _reduce_vjp(
    grad: Value, out: Value, x: Value, kind: Reduction, axes: tuple[int, ...]
) -> Gradients:
    if kind == "sum":
        return (p.broadcast_to(grad, x.shape),)
    if kind == "prod":
        slope, factors = p.cast(grad, FLOAT64), p.cast(x, FLOAT64)
        for axis in axes:
            slope = slope * product_of_others(factors, axis)
            factors = reduce("prod", factors, [axis])
        return (p.cast(slope, x.dtype),)
    # Ties share the gradient. They are counted in a type that holds the count.
    wins = p.equal(x, out)
    working = dtypes.working_type(x.dtype)
    ties = p.maximum(reduce("sum", p.cast(wins, working), axes), 1)
    return (p.select(wins, p.cast(p.cast(grad, working) / ties, x.dtype), 0),)


def _reduce_sizes(x: Array, kind: Reduction, axes: tuple[int, ...]) -> Any:
    return UFUNCS[kind].reduce(x, axes, keepdims=True) if kind in ("sum", "prod") else None


REDUCE = Primitive("reduce", "other", _reduce_reference, _reduce_vjp, on_sizes=_reduce_sizes)


def reduce(kind: Reduction, x: Value, axes: Iterable[int]) -> Value:
    """Reduce the given axes to size 1. An empty axis gives the neutral element."""
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    check_reducible(kind, x.dtype)
    if not axes:
        return x
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return REDUCE.apply((x,), x.dtype, shape, kind=kind, axes=axes)


def _matmul_reference(a: Array, b: Array) -> Any:
    wide = accumulator_type("sum", a.dtype)
    return np.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False))


def _matmul_vjp(grad: Value, out: Value, a: Value, b: Value) -> Gradients:
    da = _laid_out_like(a, grad, p.swap_last_axes(b))
    if b.ndim < a.ndim:
        rows = sizes.product(a.shape[:-1])
        a, grad = p.reshape(a, (rows, a.shape[-1])), p.reshape(grad, (rows, grad.shape[-1]))
    return da, _laid_out_like(b, p.swap_last_axes(a), grad)


def _laid_out_like(x: Value, a: Value, b: Value) -> Value:
    """a @ b. If x is a transpose, so is this, and the two cancel on the way to x's own source."""
    if x.primitive is p.TRANSPOSE and x.attributes["axes"][-2] == x.ndim - 1 and a.ndim == b.ndim:
        return p.swap_last_axes(matmul(p.swap_last_axes(b), p.swap_last_axes(a)))
    return matmul(a, b)


MATMUL = Primitive("matmul", "other", _matmul_reference, _matmul_vjp)


def matmul(a: Value, b: Value) -> Value:
    """(..., m, k) times either (..., k, n) with the same leading sizes, or one shared (k, n)."""
    if a.dtype != b.dtype or a.dtype == BOOL:
        raise DTypeError(f"cannot multiply matrices of {a.dtype} and {b.dtype}")
    if not guards.equal(a.shape[-1], b.shape[-2], assume=True):
        raise ShapeError(
            f"cannot multiply {show_shape(a.shape)} by {show_shape(b.shape)}: "
            f"the inner sizes {guards.show(a.shape[-1])} and {guards.show(b.shape[-2])} differ"
        )
    if a.dtype in dtypes.HALVES:
        working = dtypes.working_type(a.dtype)
        return p.cast(matmul(p.cast(a, working), p.cast(b, working)), a.dtype)
    return MATMUL.apply((a, b), a.dtype, (*a.shape[:-1], b.shape[-1]))
