"""Shifts by any count. LLVM's shifts are undefined for counts outside the width of the type."""

from __future__ import annotations

from samediff.compiler.loop_ir.expr import Expr, select
from samediff.core.dtypes import SIGNED


def _last_bit(x: Expr) -> int:
    return 8 * x.dtype.itemsize - 1


def _in_range(count: Expr) -> Expr:
    return (count & _last_bit(count)).equals(count)


def shift_left(x: Expr, count: Expr) -> Expr:
    return select(_in_range(count), x << (count & _last_bit(x)), 0)


def shift_right(x: Expr, count: Expr) -> Expr:
    emptied = x >> _last_bit(x) if x.dtype in SIGNED else 0
    return select(_in_range(count), x >> (count & _last_bit(x)), emptied)
