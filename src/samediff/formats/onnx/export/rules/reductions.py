"""Reductions, products and running totals."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import (
    BOOL,
    FLOATS,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT64,
    working_type,
)
from samediff.formats.onnx.export.calls import like, opset
from samediff.formats.onnx.export.rules.table import is_nan, moved, rule
from samediff.ir.value import Value
from samediff.primitives.control_flow import scan
from samediff.primitives.cumulative import Cumulation, cumulate
from samediff.primitives.reductions import Reduction, accumulator_type, neutral_element
from samediff.primitives.scatters import scatter
from samediff.shapes.sizes import Size

Step = tuple[list[Value], list[Value]]

_SMALL = (BOOL, INT8, INT16, UINT8, UINT16)
# Up to this many integers, such as the sizes of a shape, are combined one by one.
_FEW = 6


def in_signed_order(x: Value) -> Value:
    """uint64 as int64 in the same order, or the other way."""
    flipped = p.cast(x, UINT64) + 2**63
    return p.cast(flipped, INT64) if x.dtype == UINT64 else flipped


def _is_widened(x: Value) -> bool:
    """Whether x is int64 with small elements, as in a count."""
    return x.dtype == INT64 and x.primitive is p.CAST and x.inputs[0].dtype in _SMALL


def _exact_total(kind: Cumulation, x: Value, axis: int) -> Value:
    length = x.shape[axis]
    if isinstance(length, int) and 0 < length <= _FEW:
        parts = (p.narrow(x, axis, position, 1) for position in range(length))
        return functools.reduce(p.add if kind == "sum" else p.mul, parts)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    never_empty = p.concat([x, p.full(shape, neutral_element(kind, x.dtype), x.dtype)], axis)
    return p.narrow(cumulate(kind, never_empty, axis, reverse=True), axis, 0, 1)


@rule("reduce")
def _reduce(out: Value, x: Value, kind: Reduction, axes: Sequence[int]) -> Value:
    name, is_extreme = f"Reduce{kind.capitalize()}", kind in ("max", "min")
    if is_extreme and x.dtype == UINT64:
        return in_signed_order(p.reduce(kind, in_signed_order(x), axes))
    if is_extreme and x.dtype not in FLOATS and x.dtype not in (INT32, INT64):
        # Widened here, since an empty axis must give the narrow type's own extreme.
        wide = INT32 if x.dtype.itemsize < 4 else INT64
        bound = p.maximum if kind == "max" else p.minimum
        neutral = int(neutral_element(kind, x.dtype))
        return p.cast(bound(p.reduce(kind, p.cast(x, wide), axes), neutral), x.dtype)
    if x.dtype not in FLOATS and (kind == "prod" or (kind == "sum" and not _is_widened(x))):
        # onnxruntime sums and multiplies integers in float64, which neither wraps nor holds them.
        return functools.reduce(functools.partial(_exact_total, kind), axes, x)
    if x.dtype != working_type(x.dtype):
        return p.cast(p.reduce(kind, p.cast(x, working_type(x.dtype)), axes), x.dtype)
    if kind == "sum" or opset() >= 18:
        result = like(out, name, x, p.from_sizes(axes))
    else:
        result = like(out, name, x, axes=list(axes))
    if is_extreme and x.dtype in FLOATS:
        # onnxruntime skips a NaN or not, depending on where it lies.
        return p.select(p.reduce("max", is_nan(x), axes), np.nan, result)
    return result


@rule("matmul")
def _matmul(out: Value, a: Value, b: Value) -> Value:
    return like(out, "MatMul", a, b)


@rule("cumulate")
def _cumulate(
    out: Value, x: Value, kind: Reduction, axis: int, exclusive: bool, reverse: bool
) -> Value:
    wide = p.cast(x, accumulator_type(kind, x.dtype))
    if kind == "sum":
        flags = {"exclusive": int(exclusive), "reverse": int(reverse)}
        return p.cast(like(wide, "CumSum", wide, p.from_sizes(axis), **flags), x.dtype)

    def step(carries: list[Value], slices: list[Value]) -> Step:
        total = carries[0] * slices[0]
        return [total], carries if exclusive else [total]

    rows = moved(wide, axis, 0)
    _, (totals,) = scan(step, [p.full(rows.shape[1:], 1, wide.dtype)], [rows], reverse=reverse)
    return p.cast(moved(totals, 0, axis), x.dtype)


@rule("recurrence")
def _recurrence(
    out: Value,
    scale: Value,
    shift: Value,
    *keys: Value,
    axis: int,
    reverse: bool,
    start: int,
    key_count: Size | None,
) -> Value:
    def step(carries: list[Value], slices: list[Value]) -> Step:
        (states,), (scale, shift, *key) = carries, slices
        y = p.gather(states, key[0], 0) if key else states
        following = p.select(p.equal(y, 0), shift, scale * y + shift)
        return [scatter("update", states, key[0], following, 0) if key else following], [y]

    rows = [moved(scale, axis, 0), moved(shift, axis, 0), *keys]
    groups = () if key_count is None else (key_count,)
    first = p.full((*groups, *rows[0].shape[1:]), start, out.dtype)
    _, (result,) = scan(step, [first], rows, reverse=reverse)
    return moved(result, 0, axis)
