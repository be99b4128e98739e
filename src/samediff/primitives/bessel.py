"""Bessel functions of any real order, on the host. Each derivative is made of the same kind."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, Array
from samediff.ir.value import Gradients, Value
from samediff.primitives.elementwise import Elementwise
from samediff.primitives.special import from_scipy

# The derivative at order n is these multiples of the orders n - 1 and n + 1 (DLMF 10.6.1, 10.29.1).
_NEIGHBOURS = {"j": (0.5, -0.5), "y": (0.5, -0.5), "i": (0.5, 0.5), "k": (-0.5, -0.5)}
# Beyond this argument, SciPy's routines lose the phase of J and Y, overflow too early for I, and
# give NaN for a scaled function. The asymptotic series takes over, with this many terms.
_FAR, _FAR_IF_SCALED, _TERMS = {"j": 20, "y": 20, "i": 700, "k": math.inf}, 1e9, 30


def _asymptotic(order: Array, x: Array, kind: str, scaled: bool) -> Any:
    """The series for a large positive x (DLMF 10.17.5, 10.40.1 and 10.40.2)."""
    step = {"i": -1, "k": 1}.get(kind, 1j) / x / 8
    total: Any = 1
    for k in range(_TERMS, 0, -1):
        total = 1 + total * step * ((4 * order**2 - (2 * k - 1) ** 2) / k)
    total = total / np.sqrt(x) * math.sqrt(2 / math.pi)
    if kind == "k":
        return total * (math.pi / 2)
    if kind == "i":
        return total / 2 if scaled else total / 2 * np.exp(x / 2) * np.exp(x / 2)
    # Two rotations, since subtracting the phase from x would round it.
    hankel = total * np.exp(1j * x) * np.exp(-0.5j * math.pi * ((order + 0.5) % 4))
    return hankel.real if kind == "j" else hankel.imag


def _reference(order: Array, x: Array, kind: str, scaled: bool) -> Array:
    order, x, suffix = order.astype(np.float64), x.astype(np.float64), "e" * scaled
    result = np.empty(x.shape)
    # J and I of a whole order are even or odd, and the rest are not real below 0.
    distance = np.where((order % 1 == 0) & (kind in "ji"), abs(x), x)
    threshold = np.maximum(_FAR_IF_SCALED if scaled else _FAR[kind], 4 * order**2)
    is_done = (distance > threshold) & np.isfinite(x)
    far = _asymptotic(order[is_done], distance[is_done], kind, scaled)
    result[is_done] = far * np.sign(x[is_done]) ** order[is_done]
    # The orders 0 and 1 have routines of their own, which are many times as fast.
    for n in (-1, 0, 1):
        chosen, sign = (order == n) & ~is_done, -1 if n < 0 and kind in "jy" else 1
        result[chosen] = sign * from_scipy(f"{kind}{abs(n)}{suffix}")(x[chosen])
        is_done = is_done | chosen
    result[~is_done] = from_scipy(f"{kind}v{suffix}")(order[~is_done], x[~is_done])
    return result


def _vjp(grad: Value, out: Value, order: Value, x: Value, kind: str, scaled: bool) -> Gradients:
    below, above = (bessel(order + step, x, kind=kind, scaled=scaled) for step in (-1, 1))
    slope = below * _NEIGHBOURS[kind][0] + above * _NEIGHBOURS[kind][1]
    if scaled:
        slope = slope + (out if kind == "k" else -p.sign(x) * out)
    return grad * np.nan, grad * slope


# `kind` is "j", "y", "i" or "k". If `scaled`, I is multiplied by exp(-|x|), and K by exp(x).
bessel: Elementwise = Elementwise("bessel", FLOATS, _reference, _vjp)
