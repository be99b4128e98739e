"""The relatives of `erf` that run on the host."""

from __future__ import annotations

import math

from samediff import primitives as p
from samediff.core.dtypes import FLOATS
from samediff.ir.value import Gradients, Value
from samediff.primitives.elementwise import Elementwise
from samediff.primitives.special import from_scipy

# From here on, this many terms of the asymptotic series of erfcx are enough for float64.
_FAR, _TERMS = 8, 24


def _erfcx_vjp(grad: Value, out: Value, x: Value) -> Gradients:
    # 2 x erfcx(x) tends to 2 / sqrt(pi), so far out the series (DLMF 7.12.1) gives the difference.
    is_far = x > _FAR
    far = p.select(is_far, x, _FAR)
    step = -0.5 / far / far
    tail = p.zeros_like(x)
    for k in range(_TERMS, 0, -1):
        tail = (tail + 1) * step * (2 * k - 1)
    slope = 2 / math.sqrt(math.pi)
    return (grad * p.select(is_far, tail * slope, p.select(is_far, 0, x) * out * 2 - slope),)


erfcx = Elementwise("erfcx", FLOATS, from_scipy("erfcx"), _erfcx_vjp)
erfinv = Elementwise(
    "erfinv",
    FLOATS,
    from_scipy("erfinv"),
    lambda g, out, x: (g * p.exp(out * out) * (math.sqrt(math.pi) / 2),),
)
ndtri = Elementwise(
    "ndtri",
    FLOATS,
    from_scipy("ndtri"),
    lambda g, out, x: (g * p.exp(out * out / 2) * math.sqrt(2 * math.pi),),
)
