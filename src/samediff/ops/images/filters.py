"""Resampling filters: a pixel's weight as a function of its distance from the sample."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from samediff import primitives as p
from samediff.primitives import Value
from samediff.primitives.trigonometry import sin


@dataclass(frozen=True)
class Filter:
    """`weight` is asked only about distances from 0 to half the width, and need not sum to 1."""

    width: int
    weight: Callable[[Value], Value]


def cubic(b: float, c: float) -> Filter:
    """The family of Mitchell and Netravali (1988). Keys's kernel has b = 0 and c = -a."""

    def weight(x: Value) -> Value:
        inner = ((12 - 9 * b - 6 * c) * x + (12 * b + 6 * c - 18)) * x * x + (6 - 2 * b)
        outer = (x - 2) * (x - 2) * ((2 * b + 6 * c) - (b + 6 * c) * x)
        return p.select(x < 1, inner, outer)

    return Filter(4, weight)


def _lanczos(lobes: int) -> Filter:
    def sinc(x: Value) -> Value:
        # Exact at whole numbers, where the sine of a rounded product is not.
        whole = p.cast(p.equal(x, 0), x.dtype)
        return p.select(p.equal(x, p.rint(x)), whole, sin(x * math.pi) / (x * math.pi))

    return Filter(2 * lobes, lambda x: sinc(x) * sinc(x / lobes))


FILTERS = {
    "bilinear": Filter(2, lambda x: 1 - x),
    "bicubic": cubic(0, 0.5),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": Filter(3, lambda x: p.exp(x * x * -2)),
    "mitchellcubic": cubic(1 / 3, 1 / 3),
}
