"""Gathers and scatters."""

from __future__ import annotations

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, FLOATS, INT64, UINT64
from samediff.core.errors import Failure
from samediff.formats.export.decompositions import is_nan
from samediff.formats.onnx.export.calls import like
from samediff.formats.onnx.export.rules.table import rule
from samediff.ir.value import Value
from samediff.primitives.scatters import scatter
from samediff.shapes.sizes import Size


@rule("checked")
def _checked(out: Value, x: Value, valid: Value, failure: Failure) -> Value:
    # ONNX has no assertion, but an index that is out of range is an error.
    return x + like(out, "Gather", p.full((1,), 0, x.dtype), p.cast(~valid, INT64))


def _unchecked_indices(indices: Value, length: Size) -> Value:
    """Undoes `valid_indices`, since Gather itself wraps negative indices and checks bounds."""
    if indices.primitive is not p.SELECT:
        return indices
    _, wrapped, checked = indices.inputs
    if checked.primitive is not p.CHECKED or wrapped.primitive is not p.add.primitive:
        return indices
    given, (same, limit) = checked.inputs[0], wrapped.inputs
    while limit.primitive in (p.BROADCAST, p.RESHAPE):
        (limit,) = limit.inputs
    was_unsigned = given.primitive is p.CAST and given.inputs[0].dtype == UINT64
    fits = limit.known_value is not None and all(size == length for size in limit.known_value.flat)
    return given if same is checked and fits and not was_unsigned else indices


@rule("gather")
def _gather(out: Value, x: Value, indices: Value, axis: int) -> Value:
    return like(out, "Gather", x, _unchecked_indices(indices, x.shape[axis]), axis=axis)


def _along_one_axis(x: Value, indices: Value, updates: Value, axis: int) -> tuple[Value, Value]:
    """The indices and the updates, both with the rank of x."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    column = p.reshape(indices, (indices.size, *[1] * len(after)))
    return column, p.reshape(updates, (*before, indices.size, *after))


@rule("scatter_add", "scatter_mul", "scatter_max", "scatter_min")
def _combine(out: Value, x: Value, indices: Value, updates: Value, axis: int) -> Value:
    # Not ScatterND, whose threads in onnxruntime race where indices repeat.
    reduction = out.primitive.name.removeprefix("scatter_")
    column, rows = _along_one_axis(x, indices, updates, axis)
    targets = p.broadcast_to(column, rows.shape)
    result = like(out, "ScatterElements", x, targets, rows, axis=axis, reduction=reduction)
    if x.dtype in FLOATS and reduction in ("max", "min"):
        return p.select(scatter("max", is_nan(x), indices, is_nan(updates), axis), np.nan, result)
    return result


@rule("scatter_div")
def _divide(out: Value, x: Value, indices: Value, updates: Value, axis: int) -> Value:
    divisors = scatter("prod", p.full(x.shape, 1, FLOAT64), indices, p.cast(updates, FLOAT64), axis)
    return p.cast(p.cast(x, FLOAT64) / divisors, x.dtype)


@rule("scatter_update")
def _update(out: Value, x: Value, indices: Value, updates: Value, axis: int) -> Value:
    # ONNX leaves the order of repeated indices undefined, so each index gathers its last update.
    length, count = x.shape[axis], indices.size
    update_positions = p.iota(count) + p.from_sizes(length)
    last = scatter("max", p.iota(length), p.reshape(indices, (count,)), update_positions, 0)
    return p.gather(p.concat([x, _along_one_axis(x, indices, updates, axis)[1]], axis), last, axis)
