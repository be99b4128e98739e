"""Simulated quantisation, for training a model that will run on integers."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.core.errors import ArgumentError, ExecutionError, Failure
from samediff.graph_api.promotion import promote_to_float, widen
from samediff.graph_api.registry import op
from samediff.ops.arithmetic import clip_by_value
from samediff.primitives import Value

_CROSSED_BOUNDS = Failure(ExecutionError, "min must not be greater than max")


@op("fake_quant_with_min_max_vars_per_channel", tensorflow="FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_with_min_max_vars_per_channel(
    x: Value,
    min: Value,
    max: Value,
    *,
    num_bits: int = 8,
    narrow_range: bool = False,
    divide: bool = False,
) -> Value:
    """Round x to the nearest of 2**num_bits evenly spaced levels.

    The levels span [min, max], shifted so that 0 is one of them. The gradient is the
    straight-through estimate: it goes to x within the levels, to min below them and to max above
    them.

    Args:
        min: The lower bounds. They broadcast to x, so a vector runs along its last axis.
        max: The upper bounds, likewise.
        num_bits: The number of bits, from 2 to 16.
        narrow_range: Whether to use one level fewer.
        divide: Whether x is divided by the step, as in TensorFlow's `FakeQuantWithMinMaxVars`,
            rather than multiplied by its reciprocal. That matters only halfway between two levels.

    Returns:
        A floating tensor in the shape of x.
    """
    if not isinstance(num_bits, int) or not 2 <= num_bits <= 16:
        raise ArgumentError(f"num_bits must be an integer from 2 to 16, got {num_bits!r}")
    inputs = promote_to_float(x, min, max)
    x, min, max = map(widen, inputs)
    count = p.constant(2**num_bits - 1 - narrow_range, INT64)
    steps = p.cast(p.checked(count, ~(min > max), _CROSSED_BOUNDS), x.dtype)
    step = (max - min) / steps
    divisor = p.select(p.equal(step, 0), 1, step)
    zero_point = p.floor(clip_by_value(-min / divisor, 0, steps) + 0.5)
    lowest, highest = (p.broadcast_to((n - zero_point) * step, x.shape) for n in (0, steps))
    shifted = clip_by_value(x, lowest, highest) - lowest
    inverse = steps / p.select(p.equal(step, 0), 1, max - min)
    level = p.floor((shifted / divisor if divide else shifted * inverse) - zero_point + 0.5)
    estimate = p.select(x < lowest, min, p.select(x > highest, max, x))
    result = p.custom_vjp(level * step, [estimate], lambda grad, *_: [grad])
    return p.cast(result, inputs[0].dtype)
