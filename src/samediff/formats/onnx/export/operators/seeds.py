"""Seeds that an imported file gave its random operators."""

from __future__ import annotations

from onnx import TensorProto

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, UINT64
from samediff.formats.host_ops.seeds import seed_series
from samediff.formats.onnx.export.calls import converted, operator
from samediff.formats.onnx.export.operators.registry import writes
from samediff.primitives import Value


def random_key(seed: float | None = None) -> Value:
    """A uint64 scalar from the runtime's own generator."""
    settings = {"shape": [1], "dtype": TensorProto.DOUBLE, "high": 2.0**53, "seed": seed}
    draw = operator("RandomUniform", [], FLOAT64, (1,), **settings)
    return p.reshape(converted(draw, UINT64), ())


@writes(seed_series)
def _seed_series(result: Value, start: int) -> Value:
    # ONNX's seed is a float32, which holds 24 bits.
    return random_key(float(start % (2**24 - 3)))
