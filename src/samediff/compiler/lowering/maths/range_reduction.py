"""Range reduction: writes an angle as quadrant * pi / 2 plus a remainder of at most pi / 4."""

from __future__ import annotations

import math

from samediff.compiler.loop_ir.expr import Expr, fma, literal, mad, rint, select
from samediff.compiler.lowering.maths import pairs
from samediff.compiler.lowering.maths.coefficients import HALF_PI_PARTS, TWO_OVER_PI_WORDS
from samediff.compiler.lowering.maths.floats import FORMATS
from samediff.compiler.lowering.maths.pairs import Pair
from samediff.core.dtypes import FLOAT64, INT32, INT64, UINT64

MODERATE = 2.0**30
_LOW_HALF = (1 << 32) - 1


def reduce_moderate(x: Expr, *, precise: bool) -> tuple[Expr, Pair]:
    """For a float64 from 0 to `MODERATE`, by Cody and Waite's method.

    Unless `precise` is set, the remainder is only good enough to round to float32.
    """
    first, second, third = HALF_PI_PARTS
    quadrant = rint(x * (2 / math.pi))
    if not precise:
        return quadrant.to(INT32), pairs.pair(mad(quadrant, -second, fma(quadrant, -first, x)))
    product = pairs.exact_product(quadrant, literal(-second, FLOAT64))
    high, low = pairs.exact_sum(fma(quadrant, -first, x), product.high)
    return quadrant.to(INT32), Pair(high, low + mad(quadrant, -third, product.low))


def reduce_huge(x: Expr, largest_exponent: int) -> tuple[Expr, Pair]:
    """For a float64 from `MODERATE` on, by Payne and Hanek's method.

    x is a whole significand times 2**e. The bits of 2 / pi that 2**e makes worth 4 or more add
    whole turns, so only the 192 that follow are multiplied. No float64 comes nearer than 2**-62
    to a multiple of pi / 2, which leaves 64 good bits of the 126 after the point.
    """
    layout = FORMATS[FLOAT64]
    bits = x.bits_as(UINT64)
    significand = (bits & layout.fraction_mask) | (1 << layout.fraction_bits)
    # The table starts with one word of zeros, and the window with the bit that is worth 2.
    lead = 64 - 2 - layout.fraction_bits
    start = (bits >> layout.fraction_bits) + (lead - layout.bias)
    first, second, third = _window(start, largest_exponent + lead)
    middle = significand * second
    low = middle + _high_product(significand, third)
    top = significand * first + _high_product(significand, second) + (low < middle).to(UINT64)

    quadrant = (top + (1 << 61)) >> 62
    remainder = (top - (quadrant << 62)).to(INT64)
    total = pairs.pair((remainder >> 32).to(FLOAT64) * 2.0**-30)
    for piece, exponent in (
        (remainder & _LOW_HALF, -62),
        (low >> 32, -94),
        (low & _LOW_HALF, -126),
    ):
        total = pairs.add(total, pairs.pair(piece.to(FLOAT64) * 2.0**exponent))
    return quadrant.to(INT32), pairs.multiply(
        pairs.exact_sum(*total), pairs.pair(*HALF_PI_PARTS[:2])
    )


def _window(start: Expr, last_start: int) -> list[Expr]:
    """Three words of the table, from bit number `start` on."""
    index, offset = start >> 6, start & 63
    words = [literal(word, UINT64) for word in TWO_OVER_PI_WORDS[:4]]
    for first in range(1, last_start // 64 + 1):
        here = index.equals(first)
        words = [select(here, TWO_OVER_PI_WORDS[first + k], old) for k, old in enumerate(words)]
    # Two shifts, since one by 64 is undefined.
    return [(words[k] << offset) | ((words[k + 1] >> 1) >> (63 - offset)) for k in range(3)]


def _high_product(a: Expr, b: Expr) -> Expr:
    """The upper word of the 128-bit product."""
    a_low, a_high, b_low, b_high = a & _LOW_HALF, a >> 32, b & _LOW_HALF, b >> 32
    first = a_high * b_low + ((a_low * b_low) >> 32)
    second = a_low * b_high + (first & _LOW_HALF)
    return a_high * b_high + (first >> 32) + (second >> 32)
