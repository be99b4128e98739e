"""Random bits from the counter-based Threefry generator."""

from __future__ import annotations

from samediff.compiler.loop_ir.expr import Expr
from samediff.core.dtypes import UINT32, UINT64
from samediff.primitives.randomness import threefry_rounds


def random_bits(key: Expr, counter: Expr) -> Expr:
    def words(x: Expr) -> tuple[Expr, Expr]:
        return x.to(UINT32), (x >> 32).to(UINT32)

    low, high = threefry_rounds(words(key), words(counter))
    return low.to(UINT64) | (high.to(UINT64) << 32)


def is_random_bits(x: Expr) -> bool:
    return x.op == "call" and x.detail.name.startswith(f"{__name__}.")
