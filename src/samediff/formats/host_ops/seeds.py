"""The seeds of ONNX's and TensorFlow's random operators.

Such a seed starts a generator of the node's own: each call draws anew, but the series is the same
after each load, and for each node with that seed. A `seed=` of ours gives one draw for all calls.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import UINT64
from samediff.formats.host_ops.steps import unlisted_op
from samediff.ir.value import Value
from samediff.primitives.randomness import position_in_series, random_bits


@unlisted_op
def seed_series(start: int) -> Value:
    """A value for `seed=` that follows from `start`, the call's number and the loop iterations."""
    return random_bits(p.constant(start % 2**64, UINT64), position_in_series())
