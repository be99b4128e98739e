"""The regularised incomplete gamma and beta functions, which run on the host.

The attribute `order` or `orders` says how often the function is differentiated in its distribution
parameters a and b. The derivative in x is a density, which is composed from primitives in float64.
"""

from __future__ import annotations

import math

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, FLOATS, Array
from samediff.ir.value import Gradients, Value
from samediff.primitives import incomplete_gradients
from samediff.primitives.elementwise import Elementwise
from samediff.primitives.gamma import digamma, lgamma, log_gamma_weight, polygamma
from samediff.primitives.incomplete_gradients import Orders, derivative_of_exp, log_density_partials
from samediff.primitives.special import from_scipy

_LARGEST_LOGARITHM = 700


def _polygamma(order: int, x: Value) -> Value:
    return polygamma(order, x) if order else digamma(x)


def _gamma_density(a: Value, x: Value, order: int) -> Value:
    # At 0 only a power has the right limit. Each form gets safe inputs where it is not selected.
    at_zero, at_infinity = p.equal(x, 0), p.equal(x, math.inf)
    inner = p.select(at_zero | at_infinity, 1, x)
    density = p.exp(log_gamma_weight(a, inner) - p.log(inner))
    end_a, end_x = p.select(at_zero, a, 1), p.select(at_zero, x, 1)
    at_end = p.power(end_x, end_a - 1) * p.exp(-end_x - lgamma(end_a))
    density = p.select(at_zero, at_end, p.select(at_infinity, 0, density))
    partials = log_density_partials(_polygamma, (a, p.log(inner)), total=None)
    return derivative_of_exp(density, partials, (order, 0))


def _beta_density(a: Value, b: Value, x: Value, orders: Orders) -> Value:
    end = p.equal(x, 0) | p.equal(x, 1)
    inner, n = p.select(end, 0.5, x), a + b
    log_x, log_y = p.log(inner), p.log1p(-inner)
    weight = log_gamma_weight(a, inner * n) + log_gamma_weight(b, (1 - inner) * n)
    density = p.exp(weight - log_gamma_weight(n, n) - log_x - log_y)
    end_a, end_b, end_x = p.select(end, a, 1), p.select(end, b, 1), p.select(end, x, 0.5)
    # The factor overflows only where a power is 0.
    factor = p.minimum(lgamma(end_a + end_b) - lgamma(end_a) - lgamma(end_b), _LARGEST_LOGARITHM)
    at_end = p.power(end_x, end_a - 1) * p.power(1 - end_x, end_b - 1) * p.exp(factor)
    sides = (a, p.select(end, 0, log_x)), (b, p.select(end, 0, log_y))
    partials = log_density_partials(_polygamma, *sides, total=n)
    defined = p.select((a > 0) & (b > 0), p.constant(1, FLOAT64), math.nan)
    return derivative_of_exp(p.select(end, at_end, density) * defined, partials, orders)


def _igamma_reference(a: Array, x: Array, order: int) -> Array:
    if not order:
        return from_scipy("gammainc")(a, x)
    return np.asarray(
        incomplete_gradients.of_gamma(a.astype(np.float64), x.astype(np.float64), order)
    )


def _igamma_vjp(grad: Value, out: Value, a: Value, x: Value, order: int) -> Gradients:
    density = _gamma_density(p.cast(a, FLOAT64), p.cast(x, FLOAT64), order)
    return grad * igamma(a, x, order=order + 1), grad * p.cast(density, x.dtype)


def _igamma_inverse_vjp(grad: Value, out: Value, a: Value, probability: Value) -> Gradients:
    # From differentiating igamma(a, out) = probability. An underflowed result has no gradient.
    x = p.select(p.equal(out, 0), 1, out)
    d_probability = p.select(p.equal(out, 0), 0, grad) / _gamma_density(a, x, 0)
    return -d_probability * igamma(a, x, order=1), d_probability


def _betainc_reference(a: Array, b: Array, x: Array, orders: Orders) -> Array:
    a, b, x = a.astype(np.float64), b.astype(np.float64), x.astype(np.float64)
    if any(orders):
        return np.asarray(incomplete_gradients.of_beta(a, b, x, orders))
    # What SciPy gives for an a or b of 0 or infinity depends on its version.
    defined = (np.minimum(a, b) > 0) & (np.maximum(a, b) < np.inf)
    return np.where(defined, from_scipy("betainc")(a, b, x), np.nan)


def _betainc_vjp(
    grad: Value, out: Value, a: Value, b: Value, x: Value, orders: Orders
) -> Gradients:
    i, j = orders
    density = _beta_density(p.cast(a, FLOAT64), p.cast(b, FLOAT64), p.cast(x, FLOAT64), orders)
    return (
        grad * betainc(a, b, x, orders=(i + 1, j)),
        grad * betainc(a, b, x, orders=(i, j + 1)),
        grad * p.cast(density, x.dtype),
    )


igamma = Elementwise("igamma", FLOATS, _igamma_reference, _igamma_vjp)
igammac = Elementwise(
    "igammac", FLOATS, from_scipy("gammaincc"), lambda g, out, a, x: _igamma_vjp(-g, out, a, x, 0)
)
betainc = Elementwise("betainc", FLOATS, _betainc_reference, _betainc_vjp)
# The x for which igamma(a, x) is the given probability.
igamma_inverse = Elementwise(
    "igamma_inverse", {FLOAT64}, from_scipy("gammaincinv"), _igamma_inverse_vjp
)
