"""Functions related to the gamma function.

Args:
    a: The shape parameter, which broadcasts with x.

Returns:
    The elementwise result, in the broadcast shape of the inputs. Integers give float64.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64
from samediff.graph_api.promotion import promote_to_float, to_float
from samediff.graph_api.registry import op
from samediff.primitives import Value, gamma, incomplete


@op("tgamma", "math.gamma")
def tgamma(x: Value) -> Value:
    """The gamma function, which is NaN at the negative integers. It runs as a host step."""
    return gamma.tgamma(to_float(x))


@op("lgamma", tensorflow="Lgamma")
def lgamma(x: Value) -> Value:
    """log |gamma(x)|, which is infinite at 0 and the negative integers.

    Near its roots below -2, the error is small in absolute terms only.
    """
    return gamma.lgamma(to_float(x))


@op("digamma", tensorflow="Digamma")
def digamma(x: Value) -> Value:
    """The derivative of `lgamma`. It is -inf at 0, and NaN at the negative integers.

    Near its negative roots, the error is small in absolute terms only.
    """
    return gamma.digamma(to_float(x))


@op("polygamma", tensorflow="Polygamma")
def polygamma(n: Value, x: Value) -> Value:
    """The n-th derivative of `digamma`. It is NaN unless n is a whole number from 0 up.

    Args:
        n: The order, of an integer or a floating dtype. Asking for its gradient raises.
    """
    dtype = promote_to_float(n, x)[0].dtype
    # A narrow float may not hold n, and the kernel works in float64 anyway.
    return p.cast(gamma.polygamma(gamma.as_order(n), p.cast(p.cast(x, dtype), FLOAT64)), dtype)


@op("igamma", tensorflow="Igamma")
def igamma(a: Value, x: Value) -> Value:
    """The regularised lower incomplete gamma function, P(a, x).

    It is the integral of t ** (a - 1) * e ** -t from 0 to x, divided by gamma(a), and NaN if a or x
    is negative. It runs on the host, as do its derivatives in a.
    """
    return incomplete.igamma(*promote_to_float(a, x), order=0)


@op("igammac", tensorflow="Igammac")
def igammac(a: Value, x: Value) -> Value:
    """1 - igamma(a, x), accurate for large x. It runs as a host step, as `igamma` does."""
    return incomplete.igammac(*promote_to_float(a, x))


@op("betainc", tensorflow="Betainc")
def betainc(a: Value, b: Value, x: Value) -> Value:
    """The regularised incomplete beta function.

    It is the integral of t ** (a - 1) * (1 - t) ** (b - 1) from 0 to x, divided by that from 0 to
    1, and NaN unless a and b are positive and finite and x is in [0, 1]. It runs on the host, as do
    its derivatives in a and b. Where one shape parameter is far below 1, the error of the
    derivative in the other is small in absolute terms only.

    Args:
        b: The second shape parameter.
    """
    return incomplete.betainc(*promote_to_float(a, b, x), orders=(0, 0))
