"""The gamma function, its logarithm, and their derivatives."""

from __future__ import annotations

import math
from typing import NoReturn

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, FLOATS, Array
from samediff.core.errors import GradientError
from samediff.ir.value import Value
from samediff.primitives.elementwise import Elementwise
from samediff.primitives.special import euler_maclaurin_weights, from_scipy, zeta_reference

# lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2 has these coefficients of 1 / x, 1 / x**3 and so
# on (DLMF 5.11.1). They are enough for float64 from `STIRLING_FROM` on.
STIRLING = [float(w * math.factorial(2 * j)) for j, w in enumerate(euler_maclaurin_weights(8))]
STIRLING_FROM = 10
# The largest n whose factorial fits an 80-bit float.
_LARGEST_ORDER = 1754


def _lgamma_reference(x: Array) -> Array:
    # SciPy overflows for subnormal numbers, and differs from C99 at minus infinity.
    magnitude = abs(x.astype(np.float64))
    result = np.where(magnitude < 1e-20, -np.log(magnitude), from_scipy("gammaln")(x))
    return np.where(np.isinf(x), np.inf, result)


def _polygamma_reference(n: Array, x: Array) -> Array:
    # SciPy's factors leave the range of float64 long before their product does.
    valid = (n >= 0) & (n == np.floor(n)) & np.isfinite(n)
    factorials = np.cumprod(np.maximum(np.arange(_LARGEST_ORDER + 2, dtype=np.longdouble), 1))
    factorial = factorials[np.where(valid, np.minimum(n, _LARGEST_ORDER + 1), 0).astype(int)]
    result = (2 * (n % 2) - 1) * factorial * zeta_reference(n.astype(np.float64) + 1, x, 0)
    return np.where(valid, np.where(n == 0, from_scipy("digamma")(x), result), np.nan)


def log_gamma_weight_reference(a: Array, x: Array) -> Array:
    # For a large a the three terms cancel, so Stirling's series takes their common part out.
    a, x = a.astype(np.float64), x.astype(np.float64)
    log_ratio = np.where(x > a / 2, np.log1p((x - a) / a), np.log(x / a))
    rest = np.polyval(STIRLING[::-1], a**-2) / a
    far = a * log_ratio + (a - x) + np.log(a / (2 * math.pi)) / 2 - rest
    near = a * np.log(x) - x - _lgamma_reference(a)
    return np.where(a < 0, np.nan, np.where(a < STIRLING_FROM, near, far))


tgamma = Elementwise(
    "tgamma", FLOATS, from_scipy("gamma"), lambda g, out, x: (g * out * digamma(x),)
)
lgamma = Elementwise("lgamma", FLOATS, _lgamma_reference, lambda g, out, x: (g * digamma(x),))
digamma: Elementwise = Elementwise(
    "digamma", FLOATS, from_scipy("digamma"), lambda g, out, x: (g * polygamma(1, x),)
)
# The order is a whole number held in a float. `as_order` turns its gradient into an error.
polygamma: Elementwise = Elementwise(
    "polygamma",
    FLOATS,
    _polygamma_reference,
    lambda g, out, n, x: (g * math.nan, g * polygamma(n + 1, x)),
)
# log(x**a exp(-x) / gamma(a)), from which the gamma and beta densities are made.
log_gamma_weight = Elementwise(
    "log_gamma_weight",
    FLOATS,
    log_gamma_weight_reference,
    lambda g, out, a, x: (g * (p.log(x) - digamma(a)), g * (a - x) / x),
)


def _order_vjp(*_: Value) -> NoReturn:
    raise GradientError("polygamma has no derivative in n, which must be a whole number")


def as_order(n: Value) -> Value:
    """The order n in float64. Differentiating with respect to it raises `GradientError`."""
    n = p.cast(n, FLOAT64)
    return p.custom_vjp(n, (n,), _order_vjp)
