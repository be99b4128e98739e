"""Moments and entropies.

Returns:
    One floating value for each position along the axes that are not reduced.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64
from samediff.graph_api.promotion import promote_to_float, to_float, widen
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Axes, read_axes
from samediff.ops.euclidean import direction
from samediff.ops.reductions import (
    average,
    count_along,
    detached_max,
    reduce_mean,
    reduce_sum,
    variance,
)
from samediff.primitives import Value


@op("moments")
@takes_complex
def moments(x: Value, axis: Axes = None, *, keepdims: bool = False) -> tuple[Value, Value]:
    """The mean and the variance of x.

    Returns:
        (mean, variance), where the variance has no Bessel's correction.
    """
    return reduce_mean(x, axis, keepdims=keepdims), variance(x, axis, keepdims=keepdims)


@op("normalize_moments")
def normalize_moments(
    count: Value, total: Value, total_of_squares: Value, shift: Value | None = None
) -> tuple[Value, Value]:
    """The mean and the variance of some values x, from their sufficient statistics.

    Args:
        count: The number of values.
        total: The sum of x - shift.
        total_of_squares: The sum of (x - shift)**2.
        shift: What was subtracted from the values; by default 0.

    Returns:
        (mean, variance), in the broadcast shape of the inputs.
    """
    given = [count, total, total_of_squares, p.number(0) if shift is None else shift]
    dtype = promote_to_float(*given)[0].dtype
    count, total, total_of_squares, shift = p.broadcast(*(p.cast(x, FLOAT64) for x in given))
    mean = total / count
    return p.cast(mean + shift, dtype), p.cast(total_of_squares / count - mean * mean, dtype)


@op("standardize")
def standardize(x: Value, axis: Axes = None) -> Value:
    """(x - mean) / standard deviation. Where all elements are equal, it and its gradient are 0.

    Args:
        axis: The axis or axes over which the statistics are taken; None for all.

    Returns:
        A floating tensor in the shape of x.
    """
    x = to_float(x)
    axes, wide = read_axes(axis, x.ndim), p.cast(x, FLOAT64)
    # The mean of equal elements may be rounded away from them, unless they are all 0.
    shifted = wide - detached_max(wide, axes)
    unit = direction(shifted - average(shifted, axes), axes)
    return p.cast(unit * p.sqrt(count_along(x, axes)), x.dtype)


def _entropy(x: Value, axis: Axes, keepdims: bool, finish: Callable[[Value], Value]) -> Value:
    x = to_float(x)
    is_zero = p.equal(x, 0)
    safe = p.select(is_zero, 1, widen(x))
    total = reduce_sum(safe * p.log(safe), axis, keepdims=keepdims)
    return p.cast(finish(0 - total), x.dtype)


@op("entropy")
def entropy(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """-sum(x * log(x)). An element that is 0 adds nothing, and its gradient is taken as 0."""
    return _entropy(x, axis, keepdims, lambda nats: nats)


@op("shannonentropy", "shannon_entropy", tensorflow="entropy_shannon")
def shannon_entropy(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """`entropy` in bits: -sum(x * log2(x))."""
    return _entropy(x, axis, keepdims, lambda nats: nats / math.log(2))


@op("logentropy", "log_entropy")
def log_entropy(x: Value, axis: Axes = None, *, keepdims: bool = False) -> Value:
    """log(entropy(x))."""
    return _entropy(x, axis, keepdims, p.log)
