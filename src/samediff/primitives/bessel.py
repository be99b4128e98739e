"""Bessel functions of any real order, on the host. Each derivative is made of the same kind."""

from __future__ import annotations

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, Array
from samediff.ir.value import Gradients, Value
from samediff.primitives.elementwise import Elementwise
from samediff.primitives.special import from_scipy

# The derivative at order n is these multiples of the orders n - 1 and n + 1 (DLMF 10.6.1, 10.29.1).
_NEIGHBOURS = {"j": (0.5, -0.5), "y": (0.5, -0.5), "i": (0.5, 0.5), "k": (-0.5, -0.5)}
# From here on SciPy gives NaN for the scaled functions of a general order.
_LARGE = 1e9


def _large_argument(order: Array, x: Array, kind: str) -> Array:
    """The asymptotic series of the scaled functions (DLMF 10.40.1 and 10.40.2)."""
    step = 8 * abs(x) * (-1 if kind == "i" else 1)
    total = np.ones_like(x)
    for k in range(8, 0, -1):
        total = 1 + total * (4 * order**2 - (2 * k - 1) ** 2) / (k * step)
    if kind == "k":
        return np.asarray(total * np.sqrt(np.pi / 2 / x))
    return np.asarray(total * np.sign(x) ** order / np.sqrt(2 * np.pi) / np.sqrt(abs(x)))


def _reference(order: Array, x: Array, kind: str, scaled: bool) -> Array:
    order, x, suffix = order.astype(np.float64), x.astype(np.float64), "e" * scaled
    result, is_general = np.empty(x.shape), np.ones(x.shape, bool)
    # The orders 0 and 1 have routines of their own, which are many times as fast.
    for n in (-1, 0, 1):
        chosen, sign = order == n, -1 if n < 0 and kind in "jy" else 1
        result[chosen] = sign * from_scipy(f"{kind}{abs(n)}{suffix}")(x[chosen])
        is_general &= ~chosen
    if scaled:
        chosen = is_general & (abs(x) > _LARGE) & (100 * order**2 < abs(x))
        result[chosen] = _large_argument(order[chosen], x[chosen], kind)
        is_general &= ~chosen
    result[is_general] = from_scipy(f"{kind}v{suffix}")(order[is_general], x[is_general])
    return result


def _vjp(grad: Value, out: Value, order: Value, x: Value, kind: str, scaled: bool) -> Gradients:
    below, above = (bessel(order + step, x, kind=kind, scaled=scaled) for step in (-1, 1))
    slope = below * _NEIGHBOURS[kind][0] + above * _NEIGHBOURS[kind][1]
    if scaled:
        slope = slope + (out if kind == "k" else -p.sign(x) * out)
    return grad * np.nan, grad * slope


# `kind` is "j", "y", "i" or "k". If `scaled`, I is multiplied by exp(-|x|), and K by exp(x).
bessel: Elementwise = Elementwise("bessel", FLOATS, _reference, _vjp)
