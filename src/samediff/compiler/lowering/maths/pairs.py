"""Double-double arithmetic: two float64s for about twice the precision (Dekker, 1971)."""

from __future__ import annotations

from typing import NamedTuple

from samediff.compiler.loop_ir.expr import Expr, fma, literal, mad
from samediff.core.dtypes import FLOAT64


class Pair(NamedTuple):
    high: Expr
    low: Expr


def pair(high: Expr | float, low: float = 0.0) -> Pair:
    return Pair(high if isinstance(high, Expr) else literal(high, FLOAT64), literal(low, FLOAT64))


def exact_sum(a: Expr, b: Expr) -> Pair:
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def exact_ordered_sum(larger: Expr, smaller: Expr) -> Pair:
    total = larger + smaller
    return Pair(total, smaller - (total - larger))


def exact_product(a: Expr, b: Expr) -> Pair:
    product = a * b
    return Pair(product, fma(a, b, -product))


def add(a: Pair, b: Pair) -> Pair:
    high, low = exact_sum(a.high, b.high)
    return Pair(high, low + (a.low + b.low))


def multiply(a: Pair, b: Pair) -> Pair:
    high, low = exact_product(a.high, b.high)
    return Pair(high, mad(a.high, b.low, mad(a.low, b.high, low)))


def times(a: Pair, b: Expr) -> Pair:
    high, low = exact_product(a.high, b)
    return Pair(high, mad(a.low, b, low))


def divide(a: Expr, b: Pair) -> Pair:
    inverse = 1 / b.high
    high = a * inverse
    return Pair(high, mad(-high, b.low, fma(-high, b.high, a)) * inverse)
