"""Draws of positions: one of several categories, or an order."""

from __future__ import annotations

import math

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, INT64, INTEGERS
from samediff.core.errors import ShapeError
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_axis, read_shape
from samediff.ops.sampling.draws import (
    draw_bits,
    draw_unit,
    key_for,
    positions,
    result_shape,
    with_check,
)
from samediff.ops.searching import bisect
from samediff.primitives import Value
from samediff.primitives.cumulative import cumulate
from samediff.primitives.ordering import sorted_positions
from samediff.shapes import guards


@op("random_categorical", "categorical")
def categorical(logits: Value, shape: Sizes | None = None, *, seed: Value | None = None) -> Value:
    """Sample positions along the last axis, with the probabilities softmax(logits).

    Args:
        logits: The logarithms of the categories' weights, which need not sum to 1. A category with
            -inf is never drawn.
        shape: The shape of the result, to which the other axes of `logits` broadcast; by default
            their own.

    Returns:
        A tensor of independent int64 samples.

    Examples:
        >>> samediff.random.categorical(np.array([-np.inf, 0.0, -np.inf]), shape=4)
        array([1, 1, 1, 1])
    """
    if logits.ndim == 0 or guards.equal(logits.shape[-1], 0, assume=False):
        raise ShapeError("the logits need a last axis with at least one category")
    last, count = logits.ndim - 1, logits.shape[-1]
    logits = p.stop_gradient(p.cast(logits, FLOAT64))
    highest = p.reduce("max", logits, [last])
    totals = p.reshape(cumulate("sum", p.exp(logits - highest), last), (logits.size,))
    starts = positions(logits.shape[:-1]) * p.from_sizes(count)
    is_valid = p.absolute(p.reshape(highest, starts.shape)) < math.inf
    key = with_check(key_for(seed), is_valid, "the greatest logit must be finite, and none NaN")
    # Inversion: the number of running totals that a uniform draw has passed.
    counter = positions(result_shape(shape, starts))
    level = draw_unit(key, counter) * p.gather(totals, starts + p.from_sizes(count - 1), 0)
    return bisect(count, counter.shape, lambda at: p.gather(totals, starts + at, 0) <= level)


@op("random_permutation", "permutation")
@takes_complex
def permutation(x: Value, axis: Sizes = 0, *, seed: Value | None = None) -> Value:
    """Put the slices of x along an axis in a random order.

    Args:
        x: A tensor, or an integer n for the numbers 0 to n - 1.
        axis: The axis to shuffle.

    Returns:
        A tensor in the shape of x, or an int64 vector of n elements.
    """
    if x.ndim == 0 and x.dtype in INTEGERS:
        x = p.iota(*read_shape(x))
    along = read_axis(axis, x.ndim)
    # Two keys of 63 bits are almost never equal, so the stable sort favours no order.
    keys = p.floor_div(draw_bits(key_for(seed), p.iota(x.shape[along])), 2)
    return p.gather(x, sorted_positions(p.cast(keys, INT64), 0), along)
