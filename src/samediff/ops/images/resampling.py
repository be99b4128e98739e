"""Resampling along one axis: each output pixel is a weighted sum of a few input pixels, its taps.

`image_resize` and the ONNX and TensorFlow importers differ in where they put the output pixels,
and share the rest from here. It is written with ops, which take both the primitive values of an
op's definition and the Variables of an importer.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from samediff import primitives as p
from samediff.graph_api.variable import Variable
from samediff.ops.arithmetic import absolute, divide_no_nan, rint, sign
from samediff.ops.indexing import gather
from samediff.ops.logic import eq, where
from samediff.ops.reductions import reduce_sum
from samediff.ops.shapes import expand_dims
from samediff.ops.special import exp
from samediff.ops.trigonometry import sin
from samediff.primitives import Value

Operand = TypeVar("Operand", Value, Variable)


@dataclass(frozen=True)
class Filter:
    """A tap's weight as a function of its distance from the output pixel, in input pixels."""

    width: int
    # Valid for distances from 0 to half the width. The weights need not sum to 1.
    weight: Callable[[Any], Any]

    def __call__(self, offset: Operand) -> Operand:
        """The weight at a signed offset, which is 0 outside the filter."""
        distance = absolute(offset)
        weight: Operand = where(distance < self.width / 2, self.weight(distance), 0)
        return weight


def _cubic(b: float, c: float) -> Filter:
    """The family of Mitchell and Netravali (1988)."""

    def weight(x: Any) -> Any:
        inner = (x * (2 - 1.5 * b - c) + (2 * b + c - 3)) * x * x + (1 - b / 3)
        outer = (x - 2) * (x - 2) * ((b / 3 + c) - x * (b / 6 + c))
        return where(x < 1, inner, outer)

    return Filter(4, weight)


def keys_cubic(a: float) -> Filter:
    """The cubic of Keys (1981), whose slope at a distance of 1 is `a`."""
    return _cubic(0, -a)


def lanczos(lobes: int) -> Filter:
    def sinc(x: Any) -> Any:
        # Exact at whole numbers, where the sine of a rounded product is not.
        return where(eq(x, 0), 1, where(eq(x, rint(x)), 0, sin(x * math.pi) / (x * math.pi)))

    return Filter(2 * lobes, lambda x: sinc(x) * sinc(x / lobes))


BOX = Filter(2, lambda x: (sign(0.5 - x) + 1) * 0.5)
TRIANGLE = Filter(2, lambda x: 1 - x)
GAUSSIAN = Filter(3, lambda x: exp(x * x * -2))
MITCHELL_CUBIC = _cubic(1 / 3, 1 / 3)


def normalised(weights: Operand) -> Operand:
    """Scales each row to sum to 1. A row whose sum is 0 becomes zeros."""
    scaled: Operand = divide_no_nan(weights, reduce_sum(weights, 1, keepdims=True))
    return scaled


def sum_taps(
    x: Operand, pixels: Operand, weights: Operand, axis: int, rank: int, *, mask: bool = True
) -> Operand:
    """Resamples one axis of x, which has this rank.

    `pixels` and `weights` have a row of taps for each output pixel, and the pixels must be in
    range. With `mask`, a tap of weight 0 does not spread its NaN or infinity.
    """
    if trailing := range(2, rank - axis + 1):
        weights = expand_dims(weights, list(trailing))
    # The primitive has no bounds check.
    taps = p.gather(x, pixels, axis) if isinstance(x, Value) else gather(x, pixels, axis)
    taps = where(eq(weights, 0), 0, taps) if mask else taps
    total: Operand = reduce_sum(taps * weights, axis + 1)
    return total
