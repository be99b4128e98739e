"""The derivatives of the incomplete gamma and beta functions in their parameters a and b.

Each function integrates a density, so its derivatives integrate the density's derivatives. Those
integrate to 0 over the whole range, so either tail will do, and we take the one without the peak.
In log t for gamma, and in log(t / (1 - t)) for beta, that tail is smooth and log-concave, so one
fixed quadrature rule serves all a and b from 1 up. A recurrence raises smaller ones by 1.

"Shape" in this module means a or b, the distribution's shape parameters, and not a tensor's shape.
The method needs only the functions of a `Library`, so it runs on arrays and on primitives alike.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from samediff.core.dtypes import Array
from samediff.ir.value import Value
from samediff.primitives.gamma import log_gamma_weight_reference

Number = TypeVar("Number", Array, Value)
# How often a function is differentiated in a, and how often in b.
Orders: TypeAlias = tuple[int, int]

# In units of the tail's width, over which the density falls by a factor of about e.
_PANEL_EDGES = (0, 0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_NODES_PER_PANEL = 12


@dataclass(frozen=True)
class Library:
    """The functions that the method needs, on either float64 arrays or float64 values."""

    select: Callable[..., Any]
    equal: Callable[..., Any]
    absolute: Callable[..., Any]
    sqrt: Callable[..., Any]
    exp: Callable[..., Any]
    expm1: Callable[..., Any]
    log: Callable[..., Any]
    log1p: Callable[..., Any]
    polygamma: Callable[..., Any]
    log_gamma_weight: Callable[..., Any]
    # Given an integrand and a width: the weighted sum at that multiple of `quadrature`'s nodes.
    integrate: Callable[..., Any]


def quadrature() -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights, with a row for each panel."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES_PER_PANEL)
    edges = np.array(_PANEL_EDGES)[:, None]
    half = np.diff(edges, axis=0) / 2
    return edges[:-1] + half * (nodes + 1), half * weights


def derivative_of_exp(
    value: Number, of_logarithm: Callable[[int, int], Number], orders: Orders
) -> Number:
    """A derivative of exp(f) from its value and those of f: Leibniz's rule for f' exp(f)."""
    partial = functools.cache(of_logarithm)
    derivatives = {(0, 0): value}
    for i, j in list(itertools.product(range(orders[0] + 1), range(orders[1] + 1)))[1:]:
        m, n = (i - 1, j) if i else (i, j - 1)
        terms = [
            derivatives[k, h] * partial(i - k, j - h) * (math.comb(m, k) * math.comb(n, h))
            for k, h in itertools.product(range(m + 1), range(n + 1))
        ]
        derivatives[i, j] = sum(terms[1:], terms[0])
    return derivatives[orders]


def log_density_partials(
    polygamma: Callable[[int, Number], Number], *sides: tuple[Number, Number], total: Number | None
) -> Callable[[int, int], Number]:
    """The derivatives of lgamma(total) + the sum of shape * logarithm - lgamma(shape).

    A gamma density has one (shape, logarithm) and no total. A beta density has two, and their sum.
    """

    def partial(i: int, j: int) -> Number:
        terms = [] if total is None else [polygamma(i + j - 1, total)]
        if not (i and j):
            shape, logarithm = sides[0 if i else 1]
            psi = polygamma(i + j - 1, shape)
            terms.append(logarithm - psi if i + j == 1 else -psi)
        return sum(terms[1:], terms[0])

    return partial


def _polygamma(order: int, x: Array) -> Any:
    import scipy.special

    return scipy.special.polygamma(order, x) if order else scipy.special.digamma(x)


def _integrate(integrand: Callable[[Array], Array], width: Array) -> Any:
    return sum(
        np.tensordot(weights, integrand(np.multiply.outer(nodes, width)), 1)
        for nodes, weights in zip(*quadrature(), strict=True)
    )


_NUMPY = Library(
    select=np.where,
    equal=np.equal,
    absolute=np.abs,
    sqrt=np.sqrt,
    exp=np.exp,
    expm1=np.expm1,
    log=np.log,
    log1p=np.log1p,
    polygamma=_polygamma,
    log_gamma_weight=log_gamma_weight_reference,
    integrate=_integrate,
)


def _differentiated(
    lib: Library,
    log_value: Number,
    orders: Orders,
    *sides: tuple[Number, Number],
    total: Number | None = None,
) -> Any:
    value = lib.exp(log_value)
    partials = log_density_partials(lib.polygamma, *sides, total=total)
    return lib.select(lib.equal(value, 0), 0, derivative_of_exp(value, partials, orders))


def from_tail(
    lib: Library, integrand: Callable[[Number], Any], slope: Number, curvature: Number, whole: int
) -> Any:
    """The integral from minus infinity to 0, given the log density's slope and curvature at 0.

    `whole` is the integral over the whole range.
    """
    width = 1 / (lib.absolute(slope) + lib.sqrt(curvature))
    tail = width * lib.integrate(integrand, lib.select(slope > 0, -width, width))
    return lib.select(slope > 0, tail, whole - tail)


def of_gamma(a: Number, x: Number, order: int, lib: Library = _NUMPY) -> Any:
    """The derivative of P(a, x) of this order in a. Order 0 holds only inside the domain."""
    small, log_x = a < 1, lib.log(x)
    raised = lib.select(small, a + 1, a)
    start = lib.log_gamma_weight(raised, x)

    def integrand(step: Number) -> Any:
        log_value = start + raised * step - x * lib.expm1(step)
        return _differentiated(lib, log_value, (order, 0), (raised, log_x + step))

    # P(a, x) = P(a + 1, x) + x**a exp(-x) / gamma(a + 1), by DLMF 8.8.5.
    split_term = _differentiated(lib, start - log_x, (order, 0), (raised, log_x))
    result = from_tail(lib, integrand, raised - x, x, int(not order)) + lib.select(
        small, split_term, 0
    )
    is_constant = lib.equal(x, 0) | lib.equal(x, math.inf) | lib.equal(a, math.inf)
    return lib.select((a >= 0) & (x >= 0), lib.select(is_constant, 0, result), math.nan)


def _log_mixture(lib: Library, weight: Number, rest: Number, step: Number) -> Any:
    """log(weight exp(step) + rest), where weight + rest = 1."""
    change = weight * lib.expm1(step)
    return lib.select(change > -0.5, lib.log1p(change), lib.log(weight * lib.exp(step) + rest))


def of_beta(a: Number, b: Number, x: Number, orders: Orders, lib: Library = _NUMPY) -> Any:
    """The derivative of I(x; a, b) of these orders in a and in b, which may both be 0 for x < 1."""
    y, log_x, log_y = 1 - x, lib.log(x), lib.log1p(-x)

    def log_weight(a: Number, b: Number) -> Any:
        """log(x**a y**b / B(a, b))."""
        n, weight = a + b, lib.log_gamma_weight
        return weight(a, x * n) + weight(b, y * n) - weight(n, n)

    def split_term(log_value: Number, a: Number, b: Number, n: Number) -> Any:
        """The term that DLMF 8.17.20 or 8.17.21 splits off, from the new shapes and the old sum."""
        return _differentiated(lib, log_value - lib.log(n), orders, (a, log_x), (b, log_y), total=n)

    # The other shape governs a steep tail, where the recurrence would only cancel. From the
    # second order on, the poles of a small shape's own derivatives cancel worse.
    lift_a = (a < 1) & ~((b >= 1) & (b * x > y) & (orders[0] < 2))
    lift_b = (b < 1) & ~((a >= 1) & (a * y > x) & (orders[1] < 2))
    raised_a, raised_b = lib.select(lift_a, a + 1, a), lib.select(lift_b, b + 1, b)
    start, total = log_weight(raised_a, raised_b), raised_a + raised_b

    def integrand(step: Number) -> Any:
        fall_x, fall_y = _log_mixture(lib, y, x, -step), _log_mixture(lib, x, y, step)
        log_value = start - raised_a * fall_x - raised_b * fall_y
        sides = (raised_a, log_x - fall_x), (raised_b, log_y - fall_y)
        return _differentiated(lib, log_value, orders, *sides, total=total)

    slope = raised_a * y - raised_b * x
    result = from_tail(lib, integrand, slope, total * x * y, int(not any(orders)))
    term_of_a = split_term(log_weight(raised_a, b) - log_x, raised_a, b, a + b)
    result = result + lib.select(lift_a, term_of_a, 0)
    result = result - lib.select(
        lift_b, split_term(start - log_y, raised_a, raised_b, raised_a + b), 0
    )
    result = lib.select(lib.equal(x, 0) | lib.equal(x, 1), 0, result)
    return lib.select((a > 0) & (b > 0) & (x >= 0) & (x <= 1), result, math.nan)
