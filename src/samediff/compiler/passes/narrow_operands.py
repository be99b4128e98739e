"""Finds the bytes or half floats that an operand of a product is computed from."""

from __future__ import annotations

from typing import NamedTuple

from samediff import primitives as p
from samediff.compiler.loop_ir.indexing import is_affine, loop_sizes
from samediff.compiler.passes.views import first_along, is_constant_along, matching_runs
from samediff.core.dtypes import BOOL, FLOAT32, HALVES, INT8, INT32, UINT8, extremes
from samediff.ir.value import Value
from samediff.primitives.bits import bitcast
from samediff.primitives.compiler_only import BYTE_OFFSET
from samediff.primitives.quantization import DEQUANTIZE, QUANTIZE
from samediff.primitives.views import under_views

BYTES = INT8, UINT8


class Narrow(NamedTuple):
    """(stored - zero) * scale. All of one shape. `zero` is an int32 that `stored` can hold."""

    stored: Value
    zero: Value | None = None
    scale: Value | None = None


def narrow_form(x: Value) -> Narrow | None:
    primitive = x.primitive
    if x.dtype not in (FLOAT32, INT32) or not x.inputs:
        return None
    first = x.inputs[0]
    if primitive is DEQUANTIZE and first.dtype in BYTES:
        return Narrow(first, x.inputs[2], x.inputs[1])
    if primitive is p.CAST:
        if first.dtype in BYTES or (first.dtype in HALVES and x.dtype == FLOAT32):
            return Narrow(first)
        return narrow_form(first) if first.dtype == INT32 else None
    if primitive is p.sub.primitive and x.dtype == INT32:
        is_widened = first.primitive is p.CAST and first.inputs[0].dtype in BYTES
        fits = is_widened and _fits(x.inputs[1], first.inputs[0])
        return Narrow(first.inputs[0], x.inputs[1]) if fits else None
    if primitive.role != "view" and primitive is not p.PAD:
        return None
    if (inner := narrow_form(first)) is None:
        return None
    if primitive is p.PAD:
        return _padded(inner, x)
    parameters = (None if each is None else _viewed_like(x, each) for each in inner[1:])
    return Narrow(_like(x, inner.stored), *parameters)


def _fits(zero: Value, stored: Value) -> bool:
    source, (low, high) = under_views(zero), extremes(stored.dtype)
    if source.primitive is p.CONSTANT:
        known = source.attributes["known_value"]
        return bool(((low <= known) & (known <= high)).all())
    return source.primitive is p.CAST and source.inputs[0].dtype == stored.dtype


def _like(view: Value, x: Value) -> Value:
    return Value(view.primitive, (x,), x.dtype, view.shape, view.attributes)


def _viewed_like(view: Value, x: Value) -> Value:
    """The same view of a scale or a zero point, which still shows along which axes it repeats."""
    if under_views(x).size == 1:
        return p.broadcast_to(p.reshape(under_views(x), ()), view.shape)
    if view.primitive is not p.RESHAPE or is_affine(view):
        return _like(view, x)
    x, shape = p.reshape(x, loop_sizes(x.shape)), list(view.shape)
    repeated: list[int] = []
    for own, made in matching_runs(x.shape, view.shape) or ():
        if is_constant_along(x, axes := range(x.ndim)[own]):
            repeated += axes
            shape[made.start : made.stop] = [1] * len(made)
    return p.broadcast_to(p.reshape(first_along(x, repeated), shape), view.shape)


def _padded(inner: Narrow, padding: Value) -> Narrow | None:
    """The padding holds the zero point."""
    pairs = list(zip(inner.stored.shape, padding.shape, strict=True))
    axes = [axis for axis, (m, n) in enumerate(pairs) if m != n]
    if any(x is not None and not is_constant_along(x, axes) for x in inner[1:]):
        return None
    stored = _like(padding, inner.stored)
    if inner.zero is not None and not is_zero(inner.zero):
        own, whole = ([1 if m == n else (m, n)[i] for m, n in pairs] for i in range(2))
        starts, steps = padding.attributes["starts"], padding.attributes["steps"]
        inside = p.pad(p.full(own, True, BOOL), starts, steps, whole)
        fill = p.cast(first_along(inner.zero, axes), stored.dtype)
        stored = p.select(inside, stored, fill)
    parameters = (
        x if x is None else p.broadcast_to(first_along(x, axes), padding.shape) for x in inner[1:]
    )
    return Narrow(stored, *parameters)


def is_zero(x: Value) -> bool:
    source = under_views(x)
    return source.primitive is p.CONSTANT and not source.attributes["known_value"].any()


def unsigned(q: Value) -> Value:
    """int8 plus `BYTE_OFFSET`, as uint8. It is made as near to the source of q as it can be."""
    if q.primitive is QUANTIZE:
        x, scale, zero = q.inputs
        return Value(QUANTIZE, (x, scale, zero + BYTE_OFFSET), UINT8, q.shape, {"dtype": UINT8})
    if q.primitive.role == "view":
        return _like(q, unsigned(q.inputs[0]))
    return p.bit_xor(bitcast(q, UINT8), BYTE_OFFSET)
