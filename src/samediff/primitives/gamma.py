"""The logarithm of the gamma function, and its derivatives."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import FLOATS, Array
from samediff.primitives.elementwise import Elementwise
from samediff.primitives.special import from_scipy, zeta_reference

# The last factorial that an 80-bit float holds.
_LARGEST_ORDER = 1754


def _lgamma_reference(x: Array) -> Array:
    # SciPy overflows for subnormal numbers, and differs from C99 at minus infinity.
    size = abs(x.astype(np.float64))
    result = np.where(size < 1e-20, -np.log(size), from_scipy("gammaln")(x))
    return np.where(np.isinf(x), np.inf, result)


def _polygamma_reference(n: Array, x: Array) -> Array:
    # SciPy's factors leave the range of float64 long before their product does.
    valid = (n >= 0) & (n == np.floor(n)) & np.isfinite(n)
    factorials = np.cumprod(np.maximum(np.arange(_LARGEST_ORDER + 2, dtype=np.longdouble), 1))
    factorial = factorials[np.where(valid, np.minimum(n, _LARGEST_ORDER + 1), 0).astype(int)]
    result = (2 * (n % 2) - 1) * factorial * zeta_reference(n.astype(np.float64) + 1, x, 0)
    return np.where(valid, np.where(n == 0, from_scipy("digamma")(x), result), np.nan)


lgamma = Elementwise("lgamma", FLOATS, _lgamma_reference, lambda g, out, x: (g * digamma(x),))
digamma = Elementwise(
    "digamma", FLOATS, from_scipy("digamma"), lambda g, out, x: (g * polygamma(1, x),)
)
# The order is a whole number held in a float.
polygamma: Elementwise = Elementwise(
    "polygamma", FLOATS, _polygamma_reference, lambda g, out, n, x: (None, g * polygamma(n + 1, x))
)
