"""Distributions that are a differentiable function of their parameters and a fixed draw.

Args:
    mean: The mean of the underlying normal distribution.
    stddev: Its standard deviation, which must not be negative.
    rate: The rate, which must be positive.
    dtype: The dtype of the result; by default the parameters' floating dtype, or float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import (
    FLOAT64,
    FLOATS,
    INT64,
    INTEGERS,
    UINT64,
    DType,
    as_dtype,
    extremes,
    working_type,
)
from samediff.core.errors import DTypeError
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Sizes
from samediff.ops.families import OpFunction, defined_by
from samediff.ops.sampling.draws import (
    draw_below,
    draw_open_unit,
    draw_unit,
    key_for,
    positions,
    result_float,
    result_shape,
    with_check,
)
from samediff.primitives import Value
from samediff.primitives.incomplete import igamma_inverse
from samediff.primitives.trigonometry import cos

# Defaults of tensor inputs. A signature shows them as numbers, and `_tensors` converts them.
_ZERO: Any = 0
_ONE: Any = 1

# Gives standard draws from a key and counters, in a dtype.
_Standard = Callable[[Value, Value, DType], Value]


def _tensors(*inputs: Value | int) -> list[Value]:
    return [x if isinstance(x, Value) else p.number(x) for x in inputs]


@op("distribution_uniform", "uniform", onnx="RandomUniform")
def uniform(
    low: Value = _ZERO,
    high: Value = _ONE,
    shape: Sizes | None = None,
    *,
    dtype: Any = None,
    seed: Value | None = None,
) -> Value:
    """Sample a uniform distribution. An integer `dtype` draws integers.

    Args:
        low: The inclusive lower bound.
        high: The exclusive upper bound.
    """
    low, high = _tensors(low, high)
    key, counter = key_for(seed), positions(result_shape(shape, low, high))
    if dtype is not None and as_dtype(dtype) in INTEGERS:
        return _uniform_integers(key, counter, low, high, as_dtype(dtype))
    chosen = result_float(dtype, low, high)
    working = working_type(chosen)
    low, high = p.cast(low, chosen), p.cast(high, chosen)
    key = with_check(key, ~(high < low), "low must not exceed high")
    # Halved, since high - low may overflow.
    start, stop = p.cast(low, working) * 0.5, p.cast(high, working) * 0.5
    unit = p.cast(draw_unit(key, counter, chosen), working)
    result = p.cast((start + (stop - start) * unit) * 2, chosen)
    # What rounds up to `high` goes to `low`, which has only half of its own rounding interval.
    return p.select((result >= high) & (low < high), low, result)


def _uniform_integers(key: Value, counter: Value, low: Value, high: Value, dtype: DType) -> Value:
    if low.dtype in FLOATS or high.dtype in FLOATS:
        raise DTypeError(f"the bounds of {dtype} draws must be integers")
    wide = UINT64 if dtype == UINT64 else INT64
    first, stop = p.cast(low, wide), p.cast(high, wide)
    least, greatest = extremes(dtype)
    # A bound that changes its sign in the cast is out of range.
    kept = p.equal(first > 0, low > 0) & p.equal(stop > 0, high > 0)
    fits = kept & (first >= least) & (stop - 1 <= greatest)
    key = with_check(key, first < stop, "low must be less than high")
    key = with_check(key, fits, f"the range from low to high must fit {dtype}")
    offset = draw_below(key, counter, p.cast(stop - first, UINT64))
    return p.cast(first + p.cast(offset, wide), dtype)


def _standard_normal(key: Value, counter: Value, dtype: DType) -> Value:
    # Box and Muller (1958). The radius has 53 bits behind it in any dtype, for the far tails.
    radius = p.sqrt(p.log(p.cast(draw_open_unit(key, counter), dtype)) * -2)
    return radius * cos(draw_unit(key, counter, dtype, stream=1) * (2 * math.pi))


def _standard_truncated(key: Value, counter: Value, dtype: DType) -> Value:
    # Solves erf(z) = level by Halley's method, from the first terms of the inverse's series.
    level = p.cast((draw_open_unit(key, counter) * 2 - 1) * math.erf(math.sqrt(2)), dtype)
    half_root_pi = math.sqrt(math.pi) / 2
    linear = level * half_root_pi
    square = linear * linear
    z = linear * (1 + square * (1 / 3 + square * (7 / 30 + square * (127 / 630))))
    for _ in range(3):
        step = (p.erf(z) - level) * p.exp(z * z) * half_root_pi
        z = z - step / (1 + z * step)
    return p.minimum(p.maximum(z * math.sqrt(2), -2), 2)


def _shifted_and_scaled(standard: _Standard, finish: OpFunction = lambda x: x) -> OpFunction:
    def definition(
        mean: Value = _ZERO,
        stddev: Value = _ONE,
        shape: Sizes | None = None,
        *,
        dtype: Any = None,
        seed: Value | None = None,
    ) -> Value:
        mean, stddev = _tensors(mean, stddev)
        chosen = result_float(dtype, mean, stddev)
        working = working_type(chosen)
        key = with_check(key_for(seed), ~(stddev < 0), "stddev must not be negative")
        draw = standard(key, positions(result_shape(shape, mean, stddev)), working)
        return p.cast(finish(p.cast(mean, working) + p.cast(stddev, working) * draw), chosen)

    return definition


@op("distribution_gaussian", "normal", onnx="RandomNormal")
@defined_by(_shifted_and_scaled(_standard_normal))
def normal() -> None:
    """Sample a normal distribution.

    Examples:
        >>> samediff.random.normal(0, 1, (2, 3), dtype="float32", seed=0).shape
        (2, 3)
    """


@op("distribution_lognormal", "log_normal")
@defined_by(_shifted_and_scaled(_standard_normal, finish=p.exp))
def log_normal() -> None:
    """Sample a log-normal distribution: the exponential of a normal sample."""


@op("distribution_truncated", "normal_truncated")
@defined_by(_shifted_and_scaled(_standard_truncated))
def normal_truncated() -> None:
    """Sample a normal distribution, truncated to within 2 `stddev` of the mean.

    The samples' own standard deviation is 0.88 `stddev`.
    """


@op("random_exponential", "exponential")
def exponential(
    rate: Value = _ONE, shape: Sizes | None = None, *, dtype: Any = None, seed: Value | None = None
) -> Value:
    """Sample an exponential distribution with mean 1 / rate. NumPy's `scale` is that mean."""
    (rate,) = _tensors(rate)
    chosen = result_float(dtype, rate)
    working = working_type(chosen)
    key = with_check(key_for(seed), ~(rate <= 0), "the rate must be positive")
    # In float64, since a narrower draw near 1 would leave few digits in a small result.
    standard = -p.log(draw_open_unit(key, positions(result_shape(shape, rate))))
    return p.cast(p.cast(standard, working) / p.cast(rate, working), chosen)


@op("random_gamma", "gamma")
def gamma(
    concentration: Value,
    rate: Value = _ONE,
    shape: Sizes | None = None,
    *,
    dtype: Any = None,
    seed: Value | None = None,
) -> Value:
    """Sample a gamma distribution with mean concentration / rate. It runs on the host.

    Args:
        concentration: The shape parameter, which must be positive. NumPy calls it `shape`.
        rate: The rate, which must be positive. NumPy's `scale` is 1 / rate.
    """
    concentration, rate = _tensors(concentration, rate)
    chosen = result_float(dtype, concentration, rate)
    valid = ~(concentration <= 0) & ~(rate <= 0)
    key = with_check(key_for(seed), valid, "the concentration and the rate must be positive")
    level = draw_open_unit(key, positions(result_shape(shape, concentration, rate)))
    standard = igamma_inverse(p.cast(concentration, FLOAT64), level)
    return p.cast(standard / p.cast(rate, FLOAT64), chosen)
