"""Interval arithmetic on scalar primitives.

Rounding is monotonic, so bounds that are computed in a value's own dtype need no margin.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import Array
from samediff.ir.value import Value, toposort

# The least and the greatest that a value can be.
Interval: TypeAlias = tuple[float, float]

# These are monotonic in each operand on either side of zero, so they are extreme where each operand
# is zero or at an end of its interval.
_MONOTONIC = {
    *(f.primitive for f in (p.add, p.sub, p.mul, p.div, p.neg, p.sqrt, p.absolute, p.sign)),
    *(f.primitive for f in (p.maximum, p.minimum, p.less, p.less_equal)),
    *(p.CONSTANT, p.CAST, p.SELECT),
}


def finite_intervals(
    outputs: Sequence[Value], parameters: Mapping[Value, Interval]
) -> list[Interval] | None:
    """Bounds on the outputs, or None unless every value on the way to them is sure to be finite."""
    found: dict[Value, Interval] = {}
    # For each value: its ends, and the point between them that is nearest to zero.
    points: dict[Value, Array] = {}
    for x in toposort(outputs):
        if x in parameters:
            low, high = parameters[x]
        elif x.primitive is p.equal.primitive:
            low, high = False, True
        elif x.primitive in _MONOTONIC:
            # An operand that appears twice, as in a square, is the same point both times.
            distinct = dict.fromkeys(x.inputs)
            grid = dict(zip(distinct, np.meshgrid(*(points[y] for y in distinct)), strict=True))
            extremes = x.compute([grid[y] for y in x.inputs], x.attributes).astype(float)
            low, high = extremes.min(), extremes.max()
        else:
            return None
        if not -np.inf < low <= high < np.inf:
            return None
        found[x], points[x] = (low, high), np.array([low, min(max(low, 0), high), high], x.dtype)
    return [found[x] for x in outputs]
