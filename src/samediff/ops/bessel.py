"""Bessel functions. They run as host steps, in SciPy.

Args:
    order: The order: any real number, which broadcasts with x. Asking for its gradient raises.

Returns:
    The elementwise result, in the broadcast shape of the inputs. Integers give float64.
"""

from __future__ import annotations

from typing import NoReturn

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64
from samediff.core.errors import GradientError
from samediff.graph_api.promotion import promote_to_float
from samediff.graph_api.registry import op
from samediff.primitives import Value
from samediff.primitives.bessel import bessel


def _order_vjp(*_: Value) -> NoReturn:
    raise GradientError("a Bessel function has no derivative in its order")


def _bessel(kind: str, order: Value, x: Value, scaled: bool = False) -> Value:
    dtype = promote_to_float(order, x)[0].dtype
    order = p.cast(order, FLOAT64)
    order = p.custom_vjp(order, (order,), _order_vjp)
    return p.cast(bessel(order, p.cast(x, FLOAT64), kind=kind, scaled=bool(scaled)), dtype)


@op("bessel_j")
def bessel_j(order: Value, x: Value) -> Value:
    """The Bessel function of the first kind. Near its roots, the error is absolute.

    Examples:
        >>> samediff.math.bessel_j(0, np.array([0.0, 1.0])).round(4)
        array([1.    , 0.7652])
    """
    return _bessel("j", order, x)


@op("bessel_y")
def bessel_y(order: Value, x: Value) -> Value:
    """The Bessel function of the second kind, for x > 0. Near its roots, the error is absolute."""
    return _bessel("y", order, x)


@op("bessel_i")
def bessel_i(order: Value, x: Value, *, scaled: bool = False) -> Value:
    """The modified Bessel function of the first kind.

    Args:
        scaled: Whether to multiply by exp(-|x|), so that the result does not overflow.
    """
    return _bessel("i", order, x, scaled)


@op("bessel_k")
def bessel_k(order: Value, x: Value, *, scaled: bool = False) -> Value:
    """The modified Bessel function of the second kind, for x > 0.

    Args:
        scaled: Whether to multiply by exp(x), so that the result does not underflow.
    """
    return _bessel("k", order, x, scaled)
