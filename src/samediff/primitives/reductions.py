"""Reductions and the matrix product."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from samediff.core import dtypes
from samediff.core.dtypes import BOOL, FLOAT64, Array, DType, Scalar
from samediff.core.errors import DTypeError, ShapeError
from samediff.ir.batching import BatchAxis, BatchRule
from samediff.ir.value import Gradients, Primitive, Value
from samediff.primitives.elementwise import cast, equal, maximum, select
from samediff.primitives.recurrence import product_of_others
from samediff.primitives.views import (
    BROADCAST,
    RESHAPE,
    TRANSPOSE,
    broadcast_to,
    repeated,
    reshape,
    respell,
    swap_last_axes,
)
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Shape, Size

Reduction: TypeAlias = Literal["sum", "prod", "max", "min"]

UFUNCS: dict[Reduction, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def neutral_element(kind: Reduction, dtype: DType) -> Scalar:
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    lowest, highest = dtypes.extremes(dtype)
    return lowest if kind == "max" else highest


def accumulator_type(kind: Reduction, dtype: DType) -> DType:
    """Floats are summed and multiplied in float64, so the order of the terms barely matters."""
    is_widened = kind in ("sum", "prod") and dtype in dtypes.DIFFERENTIABLE
    return dtypes.double_type(dtype) if is_widened else dtypes.working_type(dtype)


def check_reducible(kind: Reduction, dtype: DType) -> None:
    if kind in ("sum", "prod") and dtype == BOOL:
        raise DTypeError(f"{kind} is not defined for bool")
    if kind in ("max", "min") and dtype in dtypes.COMPLEX:
        raise DTypeError(f"{kind} is not defined for complex numbers")


def _reduce_reference(x: Array, kind: Reduction, axes: tuple[int, ...]) -> Any:
    wide = x.astype(accumulator_type(kind, x.dtype), copy=False)
    start = neutral_element(kind, x.dtype)
    return UFUNCS[kind].reduce(wide, axes, wide.dtype, keepdims=True, initial=start)


def _reduce_vjp(
    grad: Value, out: Value, x: Value, kind: Reduction, axes: tuple[int, ...]
) -> Gradients:
    if kind == "sum":
        return (broadcast_to(grad, x.shape),)
    if kind == "prod":
        cotangent, factors = cast(grad, FLOAT64), cast(x, FLOAT64)
        for axis in axes:
            cotangent = cotangent * product_of_others(factors, axis)
            factors = reduce("prod", factors, [axis])
        return (cast(cotangent, x.dtype),)
    # Ties split the cotangent evenly. They are counted in a type wide enough for the count.
    is_extreme = equal(x, out)
    working = dtypes.working_type(x.dtype)
    ties = maximum(reduce("sum", cast(is_extreme, working), axes), 1)
    return (select(is_extreme, cast(cast(grad, working) / ties, x.dtype), 0),)


def _reduce_sizes(x: Array, kind: Reduction, axes: tuple[int, ...]) -> Any:
    return UFUNCS[kind].reduce(x, axes, keepdims=True) if kind in ("sum", "prod") else None


def _reduce_batch_axes(value: Value) -> Iterator[BatchAxis]:
    reduced = value.attributes["axes"]
    return (BatchAxis((axis,), None if axis in reduced else axis) for axis in range(value.ndim))


REDUCE = Primitive(
    "reduce",
    "other",
    _reduce_reference,
    _reduce_vjp,
    symbolic_eval=_reduce_sizes,
    batching=BatchRule(_reduce_batch_axes),
)


def reduce(kind: Reduction, x: Value, axes: Iterable[int]) -> Value:
    """Reduce the given axes to size 1. An empty axis gives the neutral element."""
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    check_reducible(kind, x.dtype)
    if not axes:
        return x
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return REDUCE.apply((x,), x.dtype, shape, kind=kind, axes=axes)


def _broadcast_vjp(grad: Value, out: Value, x: Value, shape: Shape) -> Gradients:
    broadcast_axes = [axis for axis in range(x.ndim) if x.shape[axis] == 1 and shape[axis] != 1]
    grad = reduce("sum", grad, broadcast_axes)
    if shape_env.current().is_export:
        for axis in range(x.ndim):
            grad = _sum_to_size(grad, axis, x.shape[axis])
    return (grad,)


def _sum_to_size(x: Value, axis: int, size: Size) -> Value:
    """x, summed along an axis if `size` turns out to be 1 when an exported file runs."""
    if x.shape[axis] == size:
        return x
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    is_one = sizes.one_if_at_most(size, 1) * sizes.one_if_at_most(1, size)
    copies = is_one * (x.shape[axis] - 1) + 1
    split = (*before, copies, size, *after)
    total = reduce("sum", RESHAPE.apply((x,), x.dtype, split, shape=split), [axis])
    return reshape(total, (*before, size, *after))


# Broadcasting and summing are each other's transposes, so one rule has to be attached late.
BROADCAST.vjp = _broadcast_vjp


def _matmul_reference(a: Array, b: Array) -> Any:
    wide = accumulator_type("sum", a.dtype)
    return np.matmul(a.astype(wide, copy=False), b.astype(wide, copy=False))


def _matmul_vjp(grad: Value, out: Value, a: Value, b: Value) -> Gradients:
    da = _laid_out_like(a, grad, swap_last_axes(b))
    if b.ndim < a.ndim:
        rows = sizes.product(a.shape[:-1])
        a, grad = reshape(a, (rows, a.shape[-1])), reshape(grad, (rows, grad.shape[-1]))
    return da, _laid_out_like(b, swap_last_axes(a), grad)


def _laid_out_like(x: Value, a: Value, b: Value) -> Value:
    """a @ b as the cotangent of x. If x is a transpose, so is the result, and the two cancel."""
    if x.primitive is TRANSPOSE and x.attributes["axes"][-2] == x.ndim - 1 and a.ndim == b.ndim:
        return swap_last_axes(matmul(swap_last_axes(b), swap_last_axes(a)))
    return matmul(a, b)


def _matmul_jvp(tangents: Gradients, out: Value, a: Value, b: Value) -> Value:
    da, db = tangents
    terms = [matmul(x, y) for x, y in ((da, b), (a, db)) if x is not None and y is not None]
    return sum(terms[1:], terms[0])


def _matmul_batch_axes(value: Value) -> Iterator[BatchAxis]:
    a, b = (x.ndim for x in value.inputs)
    yield from (BatchAxis((axis, axis if a == b else None), axis) for axis in range(a - 2))
    yield BatchAxis((a - 2, None), a - 2)
    yield BatchAxis((None, b - 1), a - 1)
    yield BatchAxis((a - 1, b - 2), None)


def _vectorise_matmul(
    value: Value, count: Size, mapped: Sequence[bool], a: Value, b: Value
) -> Value:
    """An operand that all examples share becomes the right one, which is packed only once."""
    left, right = value.inputs
    if right.ndim > 2:
        a, b = (x if own else repeated(x, count) for x, own in zip((a, b), mapped, strict=True))
        return matmul(a, b)
    if not mapped[1]:
        return matmul(a, b)
    rows = sizes.product(left.shape[:-1]), left.shape[-1]
    if mapped[0]:
        product = matmul(respell(a, (count, *rows)), b)
    else:
        product = swap_last_axes(matmul(swap_last_axes(b), swap_last_axes(respell(a, rows))))
    return respell(product, (count, *value.shape))


MATMUL = Primitive(
    "matmul",
    "other",
    _matmul_reference,
    _matmul_vjp,
    jvp=_matmul_jvp,
    batching=BatchRule(_matmul_batch_axes, _vectorise_matmul),
)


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
        return cast(matmul(cast(a, working), cast(b, working)), a.dtype)
    return MATMUL.apply((a, b), a.dtype, (*a.shape[:-1], b.shape[-1]))
