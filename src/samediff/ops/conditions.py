"""Ops that test elements, and count, find or replace those that pass.

Args:
    condition: "eq", "neq", "lt", "lte", "gt" or "gte" compares x with `value`, and with the prefix
        "abs_" compares |x|. "is_nan", "is_infinite", "is_finite" and "not_finite" take no value.
    value: What to compare with; by default 0. It broadcasts with x.

Returns:
    The counts, in int64.
"""

from __future__ import annotations

from collections.abc import Callable

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INT64, SIGNED, UINT64
from samediff.core.errors import ArgumentError
from samediff.graph_api.promotion import to_float
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Axes, Sizes, read_axis
from samediff.ops import logic
from samediff.ops.arithmetic import absolute
from samediff.ops.indexing import slice_axis
from samediff.ops.reductions import (
    argmax,
    reduce_all,
    reduce_max,
    reduce_mean,
    reduce_min,
    reduce_sum,
)
from samediff.primitives import Value
from samediff.shapes import guards

_COMPARISONS = {
    "eq": logic.eq,
    "neq": logic.neq,
    "lt": logic.lt,
    "lte": logic.lte,
    "gt": logic.gt,
    "gte": logic.gte,
}
_PROPERTIES: dict[str, Callable[[Value], Value]] = {
    "is_nan": logic.is_nan,
    "is_infinite": logic.is_infinite,
    "is_finite": logic.is_finite,
    "not_finite": lambda x: ~logic.is_finite(x),
}
_CONDITIONS = (*_COMPARISONS, *(f"abs_{name}" for name in _COMPARISONS), *_PROPERTIES)


@op("match_condition_transform", "match_condition")
def match_condition(x: Value, condition: str, value: Value | None = None) -> Value:
    """Whether each element meets a condition.

    Returns:
        Bools, in the broadcast shape of x and `value`.
    """
    if condition not in _CONDITIONS:
        raise ArgumentError(f"no condition {condition!r}; choose from {', '.join(_CONDITIONS)}")
    if condition in _PROPERTIES:
        if value is not None:
            raise ArgumentError(f"the condition {condition!r} takes no value")
        return _PROPERTIES[condition](x)
    if condition.startswith("abs_"):
        x = absolute(p.cast(x, INT64) if x.dtype in SIGNED else x)
    return _COMPARISONS[condition.removeprefix("abs_")](x, 0 if value is None else value)


@op("match_condition_count")
def match_condition_count(
    x: Value,
    condition: str,
    value: Value | None = None,
    axis: Axes = None,
    *,
    keepdims: bool = False,
) -> Value:
    """The number of elements that meet a condition."""
    return reduce_sum(match_condition(x, condition, value), axis, keepdims=keepdims)


@op("car", "cas", "replace_where")
def replace_where(
    x: Value, replacement: Value, condition: str, value: Value | None = None
) -> Value:
    """`replacement` where x meets a condition, and x elsewhere.

    Args:
        replacement: The new elements, which broadcast and promote with x.

    Returns:
        A tensor in the broadcast shape of the inputs.
    """
    return logic.where(match_condition(x, condition, value), replacement, x)


def _index_of(matches: Value, axis: Sizes | None, keepdims: bool, *, last: bool) -> Value:
    if axis is None:
        flat = _index_of(p.reshape(matches, (matches.size,)), 0, keepdims=False, last=last)
        return p.reshape(flat, (1,) * matches.ndim) if keepdims else flat
    along = read_axis(axis, matches.ndim)
    positions = p.positions_along(matches.shape[along], along, matches.ndim)
    # Read as unsigned, -1 is greater than every position, so it is the least only if alone.
    marked = p.cast(p.select(matches, positions, -1), INT64 if last else UINT64)
    found = (reduce_max if last else reduce_min)(marked, along, keepdims=keepdims)
    return p.maximum(p.cast(found, INT64), -1)


@op("first_index")
def first_index(
    x: Value,
    condition: str,
    value: Value | None = None,
    axis: Sizes | None = None,
    *,
    keepdims: bool = False,
) -> Value:
    """The position of the first element that meets a condition.

    Args:
        axis: The axis to search along; None for the flattened tensor.

    Returns:
        The int64 positions, with -1 where no element meets the condition.
    """
    return _index_of(match_condition(x, condition, value), axis, keepdims, last=False)


@op("last_index")
def last_index(
    x: Value,
    condition: str,
    value: Value | None = None,
    axis: Sizes | None = None,
    *,
    keepdims: bool = False,
) -> Value:
    """The position of the last element that meets a condition.

    Args:
        axis: The axis to search along; None for the flattened tensor.

    Returns:
        The int64 positions, with -1 where no element meets the condition.
    """
    return _index_of(match_condition(x, condition, value), axis, keepdims, last=True)


@op("countNonZero", "count_non_zero", "count_nonzero")
@takes_complex
def count_non_zero(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The number of elements that are not 0."""
    return reduce_sum(p.cast(x, BOOL), axis, keepdims=keepdims)


@op("countZero", "count_zero", tensorflow="count_zero")
@takes_complex
def count_zero(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The number of elements that are 0."""
    return reduce_sum(logic.logical_not(x), axis, keepdims=keepdims)


@op("zero_fraction")
def zero_fraction(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """The fraction of the elements that are 0.

    Returns:
        The fractions, which are float64 for integers, and NaN for an empty reduction.
    """
    return p.cast(reduce_mean(logic.logical_not(x), axis, keepdims=keepdims), to_float(x).dtype)


@op("step")
def step(x: Value, cutoff: Value | None = None) -> Value:
    """The step function: 1 where x is above the cutoff, and 0 elsewhere.

    Args:
        cutoff: The threshold; by default 0. It broadcasts with x.

    Returns:
        Zeros and ones, in the dtype of x.
    """
    return p.cast(match_condition(x, "gt", cutoff), x.dtype)


@op("ismax", "is_max")
def is_max(x: Value, axis: Sizes | None = None) -> Value:
    """Whether each element is the first maximum, to which `argmax` points.

    Args:
        axis: The axis to search along; None for the whole tensor.

    Returns:
        Bools in the shape of x.
    """
    if axis is None:
        return p.reshape(is_max(p.reshape(x, (x.size,)), 0), x.shape)
    along = read_axis(axis, x.ndim)
    if guards.equal(x.shape[along], 0, assume=False):
        return p.full(x.shape, False, BOOL)
    return p.equal(
        p.positions_along(x.shape[along], along, x.ndim), argmax(x, along, keepdims=True)
    )


def _neighbours(x: Value) -> tuple[Value, Value]:
    """Each element of the flattened array that has a successor, and that successor."""
    flat = p.reshape(x, (x.size,))
    return slice_axis(flat, 0, None, -1, 1), slice_axis(flat, 0, 1, None, 1)


@op("is_non_decreasing")
def is_non_decreasing(x: Value) -> Value:
    """Whether each element, in row-major order, is at least the one before.

    Returns:
        A bool scalar.
    """
    return reduce_all(p.less_equal(*_neighbours(x)))


@op("is_strictly_increasing")
def is_strictly_increasing(x: Value) -> Value:
    """Whether each element, in row-major order, is greater than the one before.

    Returns:
        A bool scalar.
    """
    return reduce_all(p.less(*_neighbours(x)))
