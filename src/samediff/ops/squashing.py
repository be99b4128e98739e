"""Variants of tanh that serve as activations.

Returns:
    A floating tensor in the shape of x. Integers give float64.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.graph_api.promotion import to_float, widen
from samediff.graph_api.registry import op
from samediff.ops.arithmetic import clip_by_value
from samediff.primitives import Value

# From here on the rational curve is 1 even in float64, and its powers would go on to overflow.
_SATURATED = 1e5


@op("rational_tanh", tensorflow="RationalTanh")
def rational_tanh(x: Value) -> Value:
    """1.7159 f(2x / 3), where f(y) = sign(y) (1 - 1 / (1 + |y| + y² + 1.41645 y⁴)) is near tanh."""
    x = to_float(x)
    y = clip_by_value(widen(x) * (2 / 3), -_SATURATED, _SATURATED)
    size = p.absolute(y)
    growth = 1 + size + 1.41645 * size * size * size
    remainder = 1 / (1 + size * growth)
    # Near 0 the difference would cancel, and far from it the product's gradient would.
    curve = p.select(size < 1, y * growth * remainder, p.sign(y) * (1 - remainder))
    return p.cast(1.7159 * curve, x.dtype)


@op("rectified_tanh")
def rectified_tanh(x: Value) -> Value:
    """max(tanh(x), 0). Its gradient at 0 is 0."""
    x = to_float(x)
    return p.select(x <= 0, 0, p.tanh(x))
