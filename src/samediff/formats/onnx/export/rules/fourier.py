"""Fourier transforms, as one complex DFT for each axis."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, INT64
from samediff.formats.onnx.export.calls import like, opset
from samediff.formats.onnx.export.rules.table import rule
from samediff.ir.value import Value
from samediff.primitives.views import move_axis
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size


def _transformed(x: Value, axis: int) -> Value:
    axis_last = move_axis(x, axis, x.ndim - 2)
    signals = p.reshape(axis_last, (sizes.product(axis_last.shape[:-2]), *axis_last.shape[-2:]))
    if opset() >= 20:
        result = like(signals, "DFT", signals, None, p.constant(1, INT64))
    else:
        result = like(signals, "DFT", signals)
    return move_axis(p.reshape(result, axis_last.shape), x.ndim - 2, axis)


def _conjugate(x: Value) -> Value:
    return x * p.constant(np.array([1, -1], x.dtype))


def _whole_spectrum(half: Value, axis: int, length: Size) -> Value:
    """The spectrum of a real signal, whose second half mirrors and conjugates the first."""
    count = length - half.shape[axis]
    return p.concat([half, _conjugate(p.narrow(half, axis, count, count, -1))], axis)


@rule("dft")
def _dft(out: Value, x: Value, kind: str, axes: Sequence[int], lengths: Shape, norm: str) -> Value:
    # In float64, since onnxruntime loses several digits at lengths that are not powers of 2.
    x, inverse = p.cast(x, FLOAT64), kind.startswith("i")
    if kind == "rfft":
        real = p.reshape(x, (*x.shape, 1))
        x = p.concat([real, p.zeros_like(real)], x.ndim)
    # The inverse is the conjugate's transform, conjugated. onnxruntime's own scales in float32.
    x = _conjugate(x) if inverse else x
    for axis in axes:
        if axis == axes[-1] and kind == "irfft":
            x = _whole_spectrum(x, axis, lengths[-1])
        x = _transformed(x, axis)
    x = _conjugate(x) if inverse else x
    if kind == "rfft":
        x = p.narrow(x, axes[-1], 0, out.shape[axes[-1]])
    if kind == "irfft":
        x = p.reshape(p.narrow(x, x.ndim - 1, 0, 1), out.shape)
    count = p.cast(p.from_sizes(sizes.product(lengths)), FLOAT64)
    if norm == "ortho":
        x = x / p.sqrt(count)
    elif norm == ("backward" if inverse else "forward"):
        x = x / count
    return p.cast(x, out.dtype)
