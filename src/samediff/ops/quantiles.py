"""Sample quantiles, by the definitions of Hyndman and Fan (1996) under NumPy's names."""

from __future__ import annotations

import math
from collections.abc import Callable

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, FLOATS, INT64
from samediff.core.errors import ArgumentError, ExecutionError, Failure, ShapeError
from samediff.graph_api.promotion import to_float
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Axes, read_axes
from samediff.ops.lookups import take_along_axis
from samediff.ops.ordering import sort
from samediff.primitives import Value
from samediff.shapes import guards, sizes

# The position of quantile q among n sorted elements, counted from 0.
_Position = Callable[[Value, Value], Value]

_OUT_OF_RANGE = Failure(ExecutionError, "a quantile must be from 0 to 1")


def _plotting_position(alpha: float, beta: float) -> _Position:
    return lambda q, n: n * q + (alpha + q * (1 - alpha - beta)) - 1


# These interpolate between the two elements on either side of the position.
_CONTINUOUS: dict[str, _Position] = {
    "linear": lambda q, n: (n - 1) * q,
    "midpoint": lambda q, n: (p.floor((n - 1) * q) + p.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda q, n: (p.ceil(n * q - 1) + p.floor(n * q)) / 2,
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
# These give an element of the sample.
_DISCRETE: dict[str, _Position] = {
    "lower": lambda q, n: p.floor((n - 1) * q),
    "higher": lambda q, n: p.ceil((n - 1) * q),
    "nearest": lambda q, n: p.rint((n - 1) * q),
    "inverted_cdf": lambda q, n: p.ceil(n * q - 1),
    "closest_observation": lambda q, n: p.rint(n * q) - 1,
}


def _between(low: Value, high: Value, fraction: Value) -> Value:
    """Linear interpolation from the nearer end, which is exact at both."""
    is_finite = p.absolute(high - low) < math.inf
    gap = p.select(is_finite, high - low, 0)
    regular = p.select(fraction < 0.5, low + gap * fraction, high - gap * (1 - fraction))
    weight = p.stop_gradient(fraction)
    extreme = p.select(weight > 0, low * (1 - weight) + high * weight, low)
    return p.select(is_finite, regular, extreme)


@op("quantile")
def quantile(
    x: Value,
    q: Value,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    skip_nan: bool = False,
) -> Value:
    """The values below which the fractions q of the elements lie, as NumPy's `quantile` gives.

    Args:
        q: The fractions, from 0 to 1.
        method: Any of NumPy's, such as "linear", "lower", "higher", "nearest" or "midpoint".
        skip_nan: Whether NaN is left out. Otherwise it makes the result NaN.

    Returns:
        A tensor with the axes of q, followed by those of x that are not reduced. Integers give
        float64, unless the method picks an element.

    Examples:
        >>> samediff.math.quantile(np.array([4, 1, 3, 2]), np.array([0.5, 1.0]))
        array([2.5, 4. ])
    """
    if method not in (methods := _CONTINUOUS | _DISCRETE):
        raise ArgumentError(f"method must be one of {tuple(methods)}, got {method!r}")
    axes = read_axes(axis, x.ndim)
    kept = [each for each in range(x.ndim) if each not in axes]
    length = sizes.product(x.shape[each] for each in axes)
    if guards.equal(length, 0, assume=False):
        raise ShapeError("there is no quantile of no elements")
    width = sizes.product(x.shape[each] for each in kept)
    columns = sort(p.reshape(p.transpose(x, axes + kept), (length, width)), 0)
    numbers = p.reduce("sum", p.cast(p.equal(columns, columns), INT64), [0])

    fractions = p.reshape(p.cast(q, FLOAT64), (q.size, 1))
    last = p.maximum(numbers - 1, 0)
    position = methods[method](fractions, p.cast(numbers, FLOAT64))
    position = p.select(position < 0, 0, position)
    below = p.minimum(p.cast(position, INT64), last)
    below = p.checked(below, (fractions >= 0) & (fractions <= 1), _OUT_OF_RANGE)
    result = take_along_axis(columns, below, 0)
    if method in _CONTINUOUS:
        above = take_along_axis(columns, p.minimum(below + 1, last), 0)
        low, high = p.cast(result, FLOAT64), p.cast(above, FLOAT64)
        result = p.cast(_between(low, high, position - p.floor(position)), to_float(x).dtype)
    if x.dtype in FLOATS and not skip_nan:
        result = p.select(numbers < p.from_sizes(length), math.nan, result)
    shape = [1 if each in axes else n for each, n in enumerate(x.shape) if keepdims or each in kept]
    return p.reshape(result, (*q.shape, *shape))
