"""Reductions and cumulative ops."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOATS, INT32, INT64, INTEGERS, UINT64, working_type
from samediff.formats.export.decompositions import ScanResults, is_nan, recurrence
from samediff.formats.onnx.export.calls import like, opset
from samediff.formats.onnx.export.rules.table import rule
from samediff.ir.value import Value
from samediff.primitives.cumulative import Cumulation, cumulate
from samediff.primitives.loops import scan
from samediff.primitives.reductions import Reduction, accumulator_type, neutral_element
from samediff.primitives.views import move_axis

_SMALL = {BOOL, *(dtype for dtype in INTEGERS if dtype.itemsize <= 2)}
# Up to this many integers, such as the sizes of a shape, are combined one by one.
_UNROLLED_LENGTH = 6


def in_signed_order(x: Value) -> Value:
    """Maps uint64 to int64, or back, preserving order."""
    flipped = p.cast(x, UINT64) + 2**63
    return p.cast(flipped, INT64) if x.dtype == UINT64 else flipped


def _is_widened(x: Value) -> bool:
    """Whether x is int64 with small elements, as in a count."""
    return x.dtype == INT64 and x.primitive is p.CAST and x.inputs[0].dtype in _SMALL


def _exact_total(kind: Cumulation, x: Value, axis: int) -> Value:
    """An integer sum or product along one axis, without ReduceSum or ReduceProd."""
    length = x.shape[axis]
    if isinstance(length, int) and 0 < length <= _UNROLLED_LENGTH:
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
        # onnxruntime sums and multiplies integers in float64, which rounds and does not wrap.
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


@rule("cumulate")
def _cumulate(
    out: Value, x: Value, kind: Reduction, axis: int, exclusive: bool, reverse: bool
) -> Value:
    wide = p.cast(x, accumulator_type(kind, x.dtype))
    if kind == "sum":
        flags = {"exclusive": int(exclusive), "reverse": int(reverse)}
        return p.cast(like(wide, "CumSum", wide, p.from_sizes(axis), **flags), x.dtype)

    def body(carries: list[Value], slices: list[Value]) -> ScanResults:
        total = carries[0] * slices[0]
        return [total], carries if exclusive else [total]

    rows = move_axis(wide, axis, 0)
    _, (totals,) = scan(body, [p.full(rows.shape[1:], 1, wide.dtype)], [rows], reverse=reverse)
    return p.cast(move_axis(totals, 0, axis), x.dtype)


@rule("recurrence")
def _recurrence(out: Value, *inputs: Value, **attributes: Any) -> Value:
    return recurrence(*inputs, **attributes)
