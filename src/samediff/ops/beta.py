"""The logarithm of the beta function."""

from __future__ import annotations

import math

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64
from samediff.graph_api.promotion import promote_to_float
from samediff.graph_api.registry import op
from samediff.primitives import Value
from samediff.primitives.gamma import STIRLING, STIRLING_FROM, lgamma


def _stirling_error(x: Value) -> Value:
    """lgamma(x) less Stirling's formula, for x from `STIRLING_FROM` on."""
    inverse, total = 1 / x, p.zeros_like(x)
    for coefficient in reversed(STIRLING):
        total = total * inverse * inverse + coefficient
    return total * inverse


@op("betaln")
def betaln(a: Value, b: Value) -> Value:
    """log |beta(a, b)| = lgamma(a) + lgamma(b) - lgamma(a + b), accurate for large arguments too.

    Near its roots, the error is small in absolute terms only.

    Args:
        a: The first argument.
        b: The second, which broadcasts with a.

    Returns:
        The elementwise result, in the broadcast shape of the inputs. Integers give float64.
    """
    dtype = promote_to_float(a, b)[0].dtype
    a, b = p.cast(a, FLOAT64), p.cast(b, FLOAT64)
    lesser, greater = p.select(a < b, a, b), p.select(a < b, b, a)
    # The log-gammas of large arguments cancel, so those are combined in Stirling's formula.
    is_large = (greater >= STIRLING_FROM) & (a + b >= STIRLING_FROM) & (greater < math.inf)
    are_large = is_large & (lesser >= STIRLING_FROM)
    x, y = p.select(is_large, lesser, 1), p.select(is_large, greater, STIRLING_FROM)
    shared = _stirling_error(y) - _stirling_error(x + y) - (y - 0.5) * p.log1p(x / y)
    z = p.select(are_large, x, STIRLING_FROM)
    of_lesser = lgamma(p.select(are_large, 1, lesser))
    one_large = of_lesser + x - x * p.log(x + y)
    two_large = _stirling_error(z) - z * p.log1p(y / z) - p.log(z / (2 * math.pi)) / 2
    plain = (
        of_lesser + lgamma(p.select(is_large, 1, greater)) - lgamma(p.select(is_large, 1, a + b))
    )
    plain = p.select(p.equal(greater, math.inf) & (lesser > 0), -math.inf, plain)
    return p.cast(
        p.select(is_large, shared + p.select(are_large, two_large, one_large), plain), dtype
    )
