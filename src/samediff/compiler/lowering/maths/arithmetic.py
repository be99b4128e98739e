"""Signs, extrema, quotients and remainders, with NumPy's results."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from samediff.compiler.loop_ir.expr import (
    Expr,
    copysign,
    floor,
    fma,
    iterate,
    operation,
    rint,
    select,
)
from samediff.compiler.lowering.maths.floats import FORMATS
from samediff.core.dtypes import FLOATS, UNSIGNED


def absolute(x: Expr) -> Expr:
    if x.dtype in FLOATS:
        return abs(x)
    return x if x.dtype in UNSIGNED else select(x < 0, -x, x)


def sign(x: Expr) -> Expr:
    result = (x > 0).to(x.dtype) - (x < 0).to(x.dtype)
    return select(x.is_nan(), x, result) if x.dtype in FLOATS else result


def maximum(x: Expr, y: Expr) -> Expr:
    """NaN if either is."""
    return _extremum(x, y, operator.gt)


def minimum(x: Expr, y: Expr) -> Expr:
    """NaN if either is."""
    return _extremum(x, y, operator.lt)


def _extremum(x: Expr, y: Expr, beats: Callable[[Expr, Expr], Expr]) -> Expr:
    # Each `select` on a comparison of its own operands is one instruction on x86.
    if x.dtype in FLOATS and y.op == "literal" and abs(y.detail) > 0:
        return select(beats(y, x), y, x)
    chosen = select(beats(x, y), x, y)
    if x.dtype not in FLOATS or (x.op == "literal" and not math.isnan(x.detail)):
        return chosen
    return select(x.is_nan(), x, chosen)


def running_extremum(total: Expr, x: Expr, beats: Callable[[Expr, Expr], Expr]) -> Expr:
    """A step of a reduction. A NaN sets every bit, which is quicker than choosing that NaN."""
    chosen = select(beats(x, total), x, total)
    if x.dtype not in FLOATS:
        return chosen
    bits = FORMATS[x.dtype].bits
    return (chosen.bits_as(bits) | -x.is_nan().to(bits)).bits_as(x.dtype)


def _safe_divisor(y: Expr) -> Expr:
    """Avoid the divisors that trap: 0, which masked lanes hold, and -1, as in INT_MIN / -1."""
    return select(y.equals(0) if y.dtype in UNSIGNED else y.equals(0) | y.equals(-1), 1, y)


def truncate_mod(x: Expr, y: Expr) -> Expr:
    return _fmod(x, y) if x.dtype in FLOATS else operation("remainder", x, _safe_divisor(y))


def truncate_div(x: Expr, y: Expr) -> Expr:
    if x.dtype in FLOATS:
        ordinary = (abs(x) < math.inf) & ~y.equals(0)
        return select(ordinary, rint((x - _fmod(x, y)) / y), x / y)
    quotient = operation("quotient", x, _safe_divisor(y))
    return quotient if x.dtype in UNSIGNED else select(y.equals(-1), -x, quotient)


def _rounded_up(remainder: Expr, y: Expr) -> Expr:
    """Whether truncating the quotient made it larger."""
    return ~remainder.equals(0) & ((remainder < 0) ^ (y < 0))


def floor_mod(x: Expr, y: Expr) -> Expr:
    remainder = truncate_mod(x, y)
    result = select(_rounded_up(remainder, y), remainder + y, remainder)
    return select(remainder.equals(0), copysign(0, y), result) if x.dtype in FLOATS else result


def floor_div(x: Expr, y: Expr) -> Expr:
    remainder = truncate_mod(x, y)
    correction = _rounded_up(remainder, y).to(x.dtype)
    if x.dtype not in FLOATS:
        return truncate_div(x, y) - correction
    # From the exact remainder, so that x = y * quotient + remainder as nearly as can be.
    quotient = (x - remainder) / y - correction
    below = floor(quotient)
    nearest = select(quotient - below > 0.5, below + 1, below)
    return select(y.equals(0), x / y, select(quotient.equals(0), copysign(0, x / y), nearest))


def _fmod(x: Expr, y: Expr) -> Expr:
    """The exact remainder, by long division that takes a whole significand at a time."""
    layout = FORMATS[x.dtype]
    defined = (abs(x) < math.inf) & (abs(y) > 0)
    divisor = select(defined, abs(y), math.inf)
    limit = 2.0**layout.fraction_bits
    normal = select(divisor < layout.smallest_normal, divisor * limit, divisor).bits_as(layout.bits)

    def step(remainder: Expr) -> list[Expr]:
        # The divisor times a power of two, large enough for the quotient to be a whole float.
        aligned = (remainder.bits_as(layout.bits) & ~layout.fraction_mask) | (
            normal & layout.fraction_mask
        )
        multiple = select(
            remainder / divisor < limit, divisor, aligned.bits_as(x.dtype) * (2 / limit)
        )
        left = fma(-floor(remainder / multiple), multiple, remainder)
        return [select(left < 0, left + multiple, left)]

    (remainder,) = iterate([select(defined, abs(x), 0)], lambda r: r >= divisor, step)
    return select(defined, copysign(remainder, x), math.nan)
