"""Distributions of counts. A draw is a step function of the parameters, so its gradient is 0.

Args:
    probability: The probability of a success, from 0 to 1.
    dtype: The dtype of the result; by default int64.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, FLOATS, INT64, as_dtype, extremes
from samediff.graph_api.promotion import to_float
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Sizes
from samediff.ops.sampling.draws import (
    draw_open_unit,
    draw_unit,
    key_for,
    positions,
    result_shape,
    with_check,
)
from samediff.primitives import Value

# Below this mean a binomial is drawn by inversion, over so many outcomes that less than 1e-17 of
# the probability is left out.
_SMALL_MEAN, _OUTCOMES = 10, 48
# A proposal is accepted at least 7 times in 10, so all of these fail less than once in 1e16.
_PROPOSALS = 32
# log(k!) less Stirling's formula, where its series converges too slowly.
_STIRLING_ERRORS = np.array(
    [math.lgamma(z) - (z - 0.5) * math.log(z) + z - math.log(2 * math.pi) / 2 for z in range(1, 17)]
)


def _chance_and_key(probability: Value, seed: Value | None) -> tuple[Value, Value]:
    chance = p.stop_gradient(p.cast(probability, FLOAT64))
    valid = (chance >= 0) & (chance <= 1)
    return chance, with_check(key_for(seed), valid, "a probability must be from 0 to 1")


@op("distribution_bernoulli", "bernoulli", onnx="Bernoulli")
def bernoulli(
    probability: Value, shape: Sizes | None = None, *, dtype: Any = None, seed: Value | None = None
) -> Value:
    """Sample a Bernoulli distribution: 1 with the given probability, and otherwise 0.

    Args:
        dtype: The dtype of the result; by default the probability's floating dtype, or float64.
    """
    chance, key = _chance_and_key(probability, seed)
    hit = draw_unit(key, positions(result_shape(shape, chance))) < chance
    return p.cast(hit, to_float(probability).dtype if dtype is None else as_dtype(dtype))


@op("distribution_binomial", "binomial")
def binomial(
    trials: Value,
    probability: Value,
    shape: Sizes | None = None,
    *,
    dtype: Any = None,
    seed: Value | None = None,
) -> Value:
    """Sample a binomial distribution: the number of successes in independent trials.

    Args:
        trials: The number of trials: a whole number up to 2**53, which must fit `dtype`.
    """
    chosen = INT64 if dtype is None else as_dtype(dtype)
    chance, key = _chance_and_key(probability, seed)
    n, chance = p.broadcast(p.stop_gradient(p.cast(trials, FLOAT64)), chance)
    most = 2**53 if chosen in FLOATS else min(int(extremes(chosen)[1]), 2**53)
    whole = (n >= 0) & (n <= most) & p.equal(n, p.floor(n))
    key = with_check(key, whole, f"for {chosen}, trials must be a whole number from 0 to {most}")
    counter = positions(result_shape(shape, n))
    count = _successes(key, counter, n, p.minimum(chance, 1 - chance))
    return p.cast(p.select(chance > 0.5, n - count, count), chosen)


@op("random_poisson", "poisson")
def poisson(
    rate: Value, shape: Sizes | None = None, *, dtype: Any = None, seed: Value | None = None
) -> Value:
    """Sample a Poisson distribution.

    Args:
        rate: The mean and the variance, from 0 to 2**40.
    """
    rate = p.cast(rate, FLOAT64)
    valid = (rate >= 0) & (rate <= 2**40)
    key = with_check(key_for(seed), valid, "the rate must be from 0 to 2**40")
    # The limit of the binomial. Their variances differ by the fraction `chance`.
    chance = p.stop_gradient(rate) * 2.0**-53
    trials = p.full(rate.shape, 2.0**53, FLOAT64)
    count = _successes(key, positions(result_shape(shape, rate)), trials, chance)
    return p.cast(count, INT64 if dtype is None else as_dtype(dtype))


def _successes(key: Value, counter: Value, n: Value, chance: Value) -> Value:
    """A binomial draw, for a chance of at most one half."""
    return p.select(
        n * chance < _SMALL_MEAN,
        _by_inversion(key, counter, n, chance),
        _by_rejection(key, counter, n, chance),
    )


def _with_last_axis(x: Value) -> Value:
    return p.reshape(x, (*x.shape, 1))


def _by_inversion(key: Value, counter: Value, n: Value, chance: Value) -> Value:
    """Counts the steps of the distribution function that a uniform draw has passed."""
    k = p.cast(p.iota(_OUTCOMES), FLOAT64)
    trials, odds = (p.reshape(x, (x.size, 1)) for x in (n, chance / (1 - chance)))
    # P(k + 1) / P(k), kept above 0 so that its logarithm is finite.
    ratios = p.maximum((trials - k) / (k + 1) * odds, 1e-300)
    up_to = np.triu(np.ones((_OUTCOMES, _OUTCOMES)))
    weights = p.exp(p.matmul(p.log(ratios), p.constant(np.triu(up_to, 1))))
    steps = p.reshape(p.matmul(weights, p.constant(up_to)), (*n.shape, _OUTCOMES))
    total = p.narrow(steps, n.ndim, _OUTCOMES - 1, 1)
    passed = steps <= _with_last_axis(draw_unit(key, counter)) * total
    return p.reshape(p.reduce("sum", p.cast(passed, FLOAT64), [counter.ndim]), counter.shape)


def _by_rejection(key: Value, counter: Value, n: Value, chance: Value) -> Value:
    """Transformed rejection (Hörmann, 1993, algorithm BTRS), with all proposals made at once."""
    key, n, chance = map(_with_last_axis, (key, n, chance))
    spread = p.sqrt(n * chance * (1 - chance))
    b = 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * chance

    def propose(counters: Value) -> tuple[Value, Value]:
        """A count, and the slope there of the map from uniform draws to counts."""
        u = draw_open_unit(key, counters, stream=1) - 0.5
        margin = 0.5 - p.absolute(u)
        return p.floor((2 * a / margin + b) * u + (n * chance + 0.5)), a / (margin * margin) + b

    start, attempt = _with_last_axis(counter) * _PROPOSALS, p.iota(_PROPOSALS)
    k, slope = propose(start + attempt)
    height = draw_open_unit(key, start + attempt, stream=2) * ((2.83 + 5.1 / b) * spread) / slope
    accepted = (k >= 0) & (k <= n) & (p.log(height) <= _log_ratio_to_mode(k, n, chance))
    first = p.reduce("min", p.select(accepted, attempt, _PROPOSALS - 1), [counter.ndim])
    return p.reshape(p.minimum(p.maximum(propose(start + first)[0], 0), n), counter.shape)


def _log_ratio_to_mode(k: Value, n: Value, chance: Value) -> Value:
    """log(P(k) / P(mode)). A difference of log-gammas would cancel for large n."""
    mode = p.floor((n + 1) * chance)
    gap = k - mode
    return (
        gap * p.log((n - mode + 1) * chance / ((mode + 1) * (1 - chance)))
        - (k + 0.5) * p.log1p(gap / (mode + 1))
        - (n - k + 0.5) * p.log1p(-gap / (n - mode + 1))
        + (_stirling_error(mode) + _stirling_error(n - mode))
        - (_stirling_error(k) + _stirling_error(n - k))
    )


def _stirling_error(k: Value) -> Value:
    last = len(_STIRLING_ERRORS) - 1
    row = p.minimum(p.maximum(p.cast(k, INT64), 0), last)
    inverse = 1 / (k + 1)
    square = inverse * inverse
    series = inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260 - square * (1 / 1680))))
    return p.select(k <= last, p.gather(p.constant(_STIRLING_ERRORS), row, 0), series)
