"""Finds the 8-bit operands of an int32 product, which is how quantised layers are imported."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import INT8, INT32, UINT8, DType, extremes
from samediff.primitives import Value


def _byte_type(x: Value) -> DType | None:
    is_widened = x.primitive is p.CAST and x.inputs[0].dtype in (INT8, UINT8)
    return x.inputs[0].dtype if is_widened else None


def _zero_point(broadcast: Value, dtype: DType, per_column: bool) -> Value | None:
    """The zero point as a scalar or a per-column vector, if it is known to fit this dtype."""
    zero = broadcast.inputs[0] if broadcast.primitive is p.BROADCAST else broadcast
    if zero.size != 1 and not (per_column and zero.shape == (1, broadcast.shape[-1])):
        return None
    source, (low, high) = zero, extremes(dtype)
    while source.primitive is p.RESHAPE:
        (source,) = source.inputs
    known = source.known_value if source.primitive is p.CONSTANT else None
    fits = (
        _byte_type(source) == dtype if known is None else low <= known.min() <= known.max() <= high
    )
    return p.reshape(source, () if zero.size == 1 else (zero.size,)) if fits else None


def as_uint8(x: Value, *, per_column: bool = False) -> tuple[Value, Value] | None:
    """Matches x = int32(bytes) - zero_point, and gives the bytes and the zero point as uint8.

    Signed bytes are shifted, since onnxruntime's products of those saturate on some processors.
    """
    wide, broadcast = x.inputs if x.primitive is p.sub.primitive else (x, p.constant(0, INT32))
    dtype = _byte_type(wide) if x.dtype == INT32 else None
    zero = None if dtype is None else _zero_point(broadcast, dtype, per_column)
    if zero is None:
        return None
    if dtype == UINT8:
        return wide.inputs[0], p.cast(zero, UINT8)
    return p.cast(wide + 128, UINT8), p.cast(zero + 128, UINT8)
