"""Binary search in a sorted vector, and the ops that look something up with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import INT64, require_integers
from samediff.core.errors import ExecutionError, Failure, ShapeError
from samediff.graph_api.promotion import promote, promote_to_float, widen
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_shape, require_literal
from samediff.ops.ordering import flat_along
from samediff.primitives import Value
from samediff.primitives.cumulative import cumulate
from samediff.primitives.loops import while_loop
from samediff.shapes import guards
from samediff.shapes.guards import show_shape
from samediff.shapes.sizes import Shape, Size

Side: TypeAlias = Literal["left", "right"]

_NEGATIVE_COUNT = Failure(ExecutionError, "a number of repeats must not be negative, got {}")


def bisect(length: Size, shape: Shape, is_before: Callable[[Value], Value]) -> Value:
    """For each element of `shape`, how many of the positions 0 to length - 1 are before its own.

    `is_before` maps positions to bools, which are true up to some position and false from there on.
    """

    def halve(carries: Sequence[Value]) -> list[Value]:
        """The answer is one of `span` numbers from `start` on, before this step and after it."""
        start, span = carries
        half = p.floor_div(span, 2)
        return [p.select(is_before(start + half - 1), start + half, start), span - half]

    carries = [p.full(shape, 0, INT64), p.from_sizes(length + 1)]
    if not isinstance(length, int):
        return while_loop(lambda carries: carries[1] > 1, halve, carries)[0]
    for _ in range(length.bit_length()):
        carries = halve(carries)
    return carries[0]


def vector(x: Value, what: str, *, may_be_empty: bool = True) -> Value:
    if x.ndim != 1:
        raise ShapeError(f"{what} must be a vector, got shape {show_shape(x.shape)}")
    if not may_be_empty and guards.equal(x.size, 0, assume=False):
        raise ShapeError(f"{what} must not be empty")
    return x


@op("searchsorted")
def searchsorted(a: Value, values: Value, side: Side = "left") -> Value:
    """Where to insert values into a sorted vector, so that it stays sorted.

    Args:
        a: An ascending vector, with any NaN at its end.
        values: What to look for.
        side: Whether a value goes to the "left" or to the "right" of elements that equal it.

    Returns:
        The int64 positions, from 0 to the length of a, in the shape of `values`.

    Examples:
        >>> samediff.searchsorted(np.array([1, 3, 3, 7]), np.array([3, 4]))
        array([1, 3])
    """
    require_literal(side, Side, "side")
    a, values = map(p.stop_gradient, promote(vector(a, "a"), values))

    def is_before(positions: Value) -> Value:
        found, is_nan = p.gather(a, positions, 0), ~p.equal(values, values)
        if side == "right":
            return (found <= values) | is_nan
        return (found < values) | (is_nan & p.equal(found, found))

    return bisect(a.size, values.shape, is_before)


@op("interp")
def interp(
    x: Value, xp: Value, fp: Value, left: Value | None = None, right: Value | None = None
) -> Value:
    """Interpolate linearly in a table, as NumPy's `interp` does.

    At a point of the table, the derivative in x is the slope to its right, if there is one.

    Args:
        x: Where to interpolate.
        xp: The ascending vector of the table's points.
        fp: The vector of the values there.
        left: The result below the first point; by default the first value.
        right: The result above the last point; by default the last value.

    Returns:
        A floating tensor in the shape of x.

    Examples:
        >>> samediff.math.interp(np.array([0.5, 3.0]), np.array([0, 2]), np.array([10, 30]))
        array([15., 30.])
    """
    count = vector(xp, "xp", may_be_empty=False).size
    if not guards.same_shape(xp.shape, fp.shape):
        raise ShapeError(f"xp has shape {show_shape(xp.shape)}, but fp {show_shape(fp.shape)}")
    dtype = promote_to_float(x, xp, fp)[0].dtype
    x, xp, fp = map(widen, promote_to_float(x, xp, fp))
    passed, last = searchsorted(xp, x, "right"), p.from_sizes(count - 1)
    # The last point that is not above x, and the two ends of the segment that gives the slope.
    anchor = p.maximum(passed - 1, 0)
    upper = p.minimum(anchor + 1, last)
    lower = p.maximum(upper - 1, 0)
    start, base = p.gather(xp, anchor, 0), p.gather(fp, anchor, 0)
    run, rise = (p.gather(table, upper, 0) - p.gather(table, lower, 0) for table in (xp, fp))
    is_below, is_above = p.equal(passed, 0), (passed > last) & (x > start)
    is_sloped = ~is_below & ~is_above & (run > 0) & (p.absolute(rise) < math.inf)
    slope = p.select(is_sloped, rise, 0) / p.select(is_sloped, run, 1)
    result = base + slope * p.select(is_sloped, x - start, 0)
    # Inside a segment with an end that is not finite, that end decides.
    is_swamped = ~is_sloped & ~is_above & (x > start)
    result = p.select(is_swamped, base + p.gather(fp, upper, 0), result)
    for is_outside, filler in ((is_below, left), (is_above, right)):
        if filler is not None:
            result = p.select(is_outside, p.cast(filler, result.dtype), result)
    return p.cast(p.select(p.equal(x, x), result, math.nan), dtype)


@op("repeat")
@takes_complex
def repeat(x: Value, repeats: Value, axis: Sizes | None = None) -> Value:
    """Repeat each element of x along an axis, as NumPy's `repeat` does.

    Args:
        repeats: The number of copies: one integer, or one for each position along the axis.
        axis: The axis to repeat along; None for the flattened tensor.

    Returns:
        A tensor whose size along the axis is the total number of copies.

    Examples:
        >>> samediff.repeat(np.array([7, 8, 9]), np.array([2, 0, 1]))
        array([7, 7, 9])
    """
    require_integers(repeats.dtype, "repeats")
    x, along = flat_along(x, axis)
    before, length, after = x.shape[:along], x.shape[along], x.shape[along + 1 :]
    if repeats.ndim == 0:
        (count,) = read_shape(repeats)
        spaced = p.reshape(x, (*before, length, 1, *after))
        copies = p.broadcast_to(spaced, (*before, length, count, *after))
        return p.reshape(copies, (*before, length * count, *after))
    counts = p.broadcast_to(p.cast(repeats, INT64), (length,))
    counts = p.checked(counts, counts >= 0, _NEGATIVE_COUNT)
    total = p.size_from_data(p.reduce("sum", counts, [0]))
    sources = searchsorted(cumulate("sum", counts, 0), p.iota(total), "right")
    return p.gather(x, p.valid_indices(sources, length), along)
