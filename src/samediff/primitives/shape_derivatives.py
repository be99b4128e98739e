"""The derivatives of the incomplete gamma and beta functions in their shape parameters.

Each function integrates a density, so its derivatives integrate those of the density. These have
the integral 0 over the whole range, so either tail will do, and the one without the peak is taken.
In log t for gamma, and in log(t / (1 - t)) for beta, that tail is smooth and log-concave, which
lets one fixed rule serve all shapes from 1 up. A recurrence raises smaller shapes by 1.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from samediff.core.dtypes import Array
from samediff.primitives.gamma import log_gamma_weight_reference as _log_weight
from samediff.primitives.value import Value

Number = TypeVar("Number", Array, Value)
# How often a function is differentiated in a, and how often in b.
Orders: TypeAlias = tuple[int, int]

# In widths of the tail, each of which takes a factor of about e off the density.
_PANEL_EDGES = (0, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_NODES_PER_PANEL = 12


def derivative_of_exp(
    value: Number, of_logarithm: Callable[[int, int], Number], orders: Orders
) -> Number:
    """A derivative of exp(f) from its value and those of f: Leibniz's rule for f' exp(f)."""
    slope = functools.cache(of_logarithm)
    found = {(0, 0): value}
    for i, j in list(itertools.product(range(orders[0] + 1), range(orders[1] + 1)))[1:]:
        m, n = (i - 1, j) if i else (i, j - 1)
        terms = [
            found[k, h] * slope(i - k, j - h) * (math.comb(m, k) * math.comb(n, h))
            for k, h in itertools.product(range(m + 1), range(n + 1))
        ]
        found[i, j] = sum(terms[1:], terms[0])
    return found[orders]


def log_density_slopes(
    polygamma: Callable[[int, Number], Number], *sides: tuple[Number, Number], total: Number | None
) -> Callable[[int, int], Number]:
    """The derivatives of lgamma(total) + the sum of shape * logarithm - lgamma(shape).

    A gamma density has one (shape, logarithm) and no total. A beta density has two, and their sum.
    """

    def slope(i: int, j: int) -> Number:
        terms = [] if total is None else [polygamma(i + j - 1, total)]
        if not (i and j):
            shape, logarithm = sides[0 if i else 1]
            own = polygamma(i + j - 1, shape)
            terms.append(logarithm - own if i + j == 1 else -own)
        return sum(terms[1:], terms[0])

    return slope


def _polygamma(order: int, x: Array) -> Any:
    import scipy.special

    return scipy.special.polygamma(order, x) if order else scipy.special.digamma(x)


def _differentiated(
    log_value: Array, orders: Orders, *sides: tuple[Array, Array], total: Array | None = None
) -> Array:
    value = np.exp(log_value)
    slopes = log_density_slopes(_polygamma, *sides, total=total)
    return np.where(value == 0, 0, derivative_of_exp(value, slopes, orders))


def _from_tail(integrand: Callable[[Array], Array], slope: Array, curvature: Array) -> Array:
    """The integral from minus infinity to 0, given the log density's slope and curvature at 0."""
    width = np.where(slope > 0, -1, 1) / (abs(slope) + np.sqrt(curvature))
    nodes, weights = np.polynomial.legendre.leggauss(_NODES_PER_PANEL)
    total = np.zeros_like(width)
    for low, high in itertools.pairwise(_PANEL_EDGES):
        half = (high - low) / 2
        values = integrand(np.multiply.outer(low + half * (nodes + 1), width))
        total = total + half * np.tensordot(weights, values, 1)
    result: Array = -width * total
    return result


def of_gamma(a: Array, x: Array, order: int) -> Array:
    """The derivative of P(a, x) of this order in a."""
    small, log_x = a < 1, np.log(x)
    raised = np.where(small, a + 1, a)
    start = _log_weight(raised, x)

    def integrand(step: Array) -> Array:
        log_value = start + raised * step - x * np.expm1(step)
        return _differentiated(log_value, (order, 0), (raised, log_x + step))

    # P(a, x) = P(a + 1, x) + x**a exp(-x) / gamma(a + 1), by DLMF 8.8.5.
    lost = _differentiated(start - log_x, (order, 0), (raised, log_x))
    result = _from_tail(integrand, raised - x, x) + np.where(small, lost, 0)
    result = np.where((x == 0) | (x == np.inf) | (a == np.inf), 0, result)
    return np.where((a >= 0) & (x >= 0), result, np.nan)


def _log_mixture(share: Array, rest: Array, step: Array) -> Array:
    """log(share exp(step) + rest), where share + rest = 1."""
    change = share * np.expm1(step)
    result: Array = np.where(change > -0.5, np.log1p(change), np.log(share * np.exp(step) + rest))
    return result


def of_beta(a: Array, b: Array, x: Array, orders: Orders) -> Array:
    """The derivative of I(x; a, b) of these orders in a and in b."""
    y, log_x, log_y = 1 - x, np.log(x), np.log1p(-x)

    def log_weight(a: Array, b: Array) -> Array:
        """log(x**a y**b / B(a, b))."""
        n = a + b
        result: Array = _log_weight(a, x * n) + _log_weight(b, y * n) - _log_weight(n, n)
        return result

    def lost(a: Array, b: Array, logarithm: Array, n: Array) -> Array:
        """The term that DLMF 8.17.20 or 8.17.21 splits off, from the new shapes and the old sum."""
        log_value = log_weight(a, b) - logarithm - np.log(n)
        return _differentiated(log_value, orders, (a, log_x), (b, log_y), total=n)

    # The other shape governs a steep tail, where the recurrence would only cancel. From the
    # second order on, the poles of a small shape's own derivatives cancel worse.
    lift_a = (a < 1) & ~((b >= 1) & (b * x > y) & (orders[0] < 2))
    lift_b = (b < 1) & ~((a >= 1) & (a * y > x) & (orders[1] < 2))
    raised_a, raised_b = a + lift_a, b + lift_b
    start, total = log_weight(raised_a, raised_b), raised_a + raised_b

    def integrand(step: Array) -> Array:
        fall_x, fall_y = _log_mixture(y, x, -step), _log_mixture(x, y, step)
        log_value = start - raised_a * fall_x - raised_b * fall_y
        sides = (raised_a, log_x - fall_x), (raised_b, log_y - fall_y)
        return _differentiated(log_value, orders, *sides, total=total)

    result = _from_tail(integrand, raised_a * y - raised_b * x, total * x * y)
    result = result + np.where(lift_a, lost(raised_a, b, log_x, a + b), 0)
    result = result - np.where(lift_b, lost(raised_a, raised_b, log_y, raised_a + b), 0)
    result = np.where((x == 0) | (x == 1), 0, result)
    return np.where((a > 0) & (b > 0) & (x >= 0) & (x <= 1), result, np.nan)
