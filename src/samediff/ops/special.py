"""Exponentials, logarithms and special functions.

Returns:
    The elementwise result, in the broadcast shape of the inputs. Integers give float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOATS
from samediff.core.errors import DTypeError
from samediff.graph_api.promotion import promote_to_float, to_float, widen
from samediff.graph_api.registry import op, takes_complex
from samediff.primitives import Value


@op("exp", tensorflow="Exp", onnx="Exp")
@takes_complex
def exp(x: Value) -> Value:
    """e ** x."""
    return p.exp(to_float(x))


@op("expm1", tensorflow="Expm1")
@takes_complex
def expm1(x: Value) -> Value:
    """e ** x - 1, accurate for small x."""
    return p.expm1(to_float(x))


@op("log", "log_x", tensorflow="Log", onnx="Log")
@takes_complex
def log(x: Value, base: Value | None = None) -> Value:
    """The logarithm, by default the natural one.

    Args:
        base: The base, which broadcasts with x; by default e.
    """
    if base is None:
        return p.log(to_float(x))
    x, base = promote_to_float(x, base)
    return p.cast(p.log(widen(x)) / p.log(widen(base)), x.dtype)


@op("log1p", tensorflow="Log1p")
@takes_complex
def log1p(x: Value) -> Value:
    """log(1 + x), accurate for small x."""
    return p.log1p(to_float(x))


def _times_logarithm(x: Value, y: Value, logarithm: Callable[[Value], Value], root: int) -> Value:
    """x * logarithm(y). y is masked only where it must be, which keeps the gradient at x = 0."""
    x, y = promote_to_float(x, y)
    regular = (y > root - 1) & (y < math.inf)
    masked = p.select(p.equal(x, 0) & ~regular, root, y)
    return p.cast(widen(x) * logarithm(widen(masked)), x.dtype)


@op("xlogy", tensorflow="Xlogy")
def xlogy(x: Value, y: Value) -> Value:
    """x * log(y), but 0 where x is 0, whatever y is.

    The derivative in x there is log(y) if that is finite, and otherwise 0.
    """
    return _times_logarithm(x, y, p.log, 1)


@op("xlog1py", tensorflow="Xlog1py")
def xlog1py(x: Value, y: Value) -> Value:
    """x * log(1 + y), but 0 where x is 0, whatever y is.

    The derivative in x there is log(1 + y) if that is finite, and otherwise 0.
    """
    return _times_logarithm(x, y, p.log1p, 0)


@op("xdivy", tensorflow="Xdivy")
def xdivy(x: Value, y: Value) -> Value:
    """x / y, but 0 where x is 0, whatever y is.

    The derivative in x there is 1 / y, or 0 if y is 0 or NaN.
    """
    x, y = promote_to_float(x, y)
    return x / p.select(p.equal(x, 0) & ~(p.absolute(y) > 0), math.inf, y)


@op("tanh", tensorflow="Tanh", onnx="Tanh")
@takes_complex
def tanh(x: Value) -> Value:
    """The hyperbolic tangent."""
    return p.tanh(to_float(x))


@op("erf", tensorflow="Erf", onnx="Erf")
def erf(x: Value) -> Value:
    """The error function."""
    return p.erf(to_float(x))


@op("erfc", tensorflow="Erfc")
def erfc(x: Value) -> Value:
    """1 - erf(x), accurate for large x."""
    return p.erfc(to_float(x))


@op("zeta", tensorflow="Zeta")
def zeta(x: Value, q: Value) -> Value:
    """The Hurwitz zeta function: the sum of (q + k) ** -x over k = 0, 1, 2 and so on.

    Both inputs must be floating and of one dtype. The result is infinite at x = 1 and where q is
    0 or a negative integer, and NaN for x < 1 and for a negative q unless x is whole.

    Args:
        x: The exponent.
        q: The offset, which broadcasts with x.

    Returns:
        The elementwise result, in the broadcast shape and the dtype of the inputs.

    Examples:
        >>> round(float(samediff.math.zeta(2.0, 1.0)), 6)  # pi**2 / 6
        1.644934
    """
    found = {each.dtype for each in (x, q) if not each.weak}
    if len(found) > 1 or not found <= FLOATS or BOOL in (x.dtype, q.dtype):
        raise DTypeError(f"x and q must be floating and of one dtype, got {x.dtype} and {q.dtype}")
    return p.zeta(*promote_to_float(x, q), order=0)
