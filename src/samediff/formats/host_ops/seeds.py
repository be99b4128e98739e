"""The seeds of ONNX's and TensorFlow's random operators.

Such a seed starts the node's own generator: each call draws new values, but the series repeats
after each load, and is the same for all nodes with that seed. Our own `seed=` instead gives the
same draw in every call.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import UINT64
from samediff.formats.host_ops.steps import unlisted_op
from samediff.ir.value import Value
from samediff.primitives.randomness import call_counter, random_bits


@unlisted_op
def seed_series(start: int) -> Value:
    """A `seed=` value derived from `start`, the call's number and the loop iteration numbers."""
    return random_bits(p.constant(start % 2**64, UINT64), call_counter())
