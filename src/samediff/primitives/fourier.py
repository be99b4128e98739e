"""The discrete Fourier transform. Complex numbers are (real, imaginary) pairs on the last axis."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import Array
from samediff.ir.batching import BatchAxis, BatchRule
from samediff.ir.value import Gradients, Primitive, Value
from samediff.shapes.sizes import Size

Kind: TypeAlias = Literal["fft", "ifft", "rfft", "irfft"]

_OPPOSITE: dict[Kind, Kind] = {"fft": "ifft", "ifft": "fft", "rfft": "irfft", "irfft": "rfft"}
# The norm under which the opposite transform has the same scale.
OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _dft_reference(
    x: Array, kind: Kind, axes: tuple[int, ...], lengths: tuple[int, ...], norm: str
) -> Array:
    import scipy.fft

    if kind != "rfft":
        x = np.ascontiguousarray(x).view(np.result_type(x.dtype, np.complex64))[..., 0]
    result: Array = getattr(scipy.fft, f"{kind}n")(x, lengths, axes, norm)
    return result if kind == "irfft" else result[..., None].view(result.real.dtype)


def _paired_terms_times(factor: float, spectrum: Value, axis: int, length: Size) -> Value:
    """Scales the terms of a real signal's half spectrum that occur twice in the full spectrum."""
    count = spectrum.shape[axis]
    # Real and imaginary parts are numbered together, so that a kernel walks them as one axis.
    parts = p.iota(2 * count)
    is_paired = (parts >= 2) & (parts < p.from_sizes((length + 1) // 2 * 2))
    factors = p.select(is_paired, factor, p.constant(1, spectrum.dtype))
    return spectrum * p.reshape(factors, (count, *[1] * (spectrum.ndim - axis - 2), 2))


def _dft_vjp(
    grad: Value,
    out: Value,
    x: Value,
    kind: Kind,
    axes: tuple[int, ...],
    lengths: tuple[Size, ...],
    norm: str,
) -> Gradients:
    if kind == "rfft":
        grad = _paired_terms_times(0.5, grad, axes[-1], lengths[-1])
    result = dft(grad, _OPPOSITE[kind], axes, lengths, OPPOSITE_NORM[norm])
    return (_paired_terms_times(2, result, axes[-1], lengths[-1]) if kind == "irfft" else result,)


def _signal_batch_axes(value: Value) -> Iterator[BatchAxis]:
    rank = value.inputs[0].ndim - (value.attributes["kind"] != "rfft")
    return (BatchAxis((i,), i) for i in range(rank) if i not in value.attributes["axes"])


DFT = Primitive(
    "dft", "other", _dft_reference, _dft_vjp, jvp="linear", batching=BatchRule(_signal_batch_axes)
)


def dft(x: Value, kind: Kind, axes: Sequence[int], lengths: Sequence[Size], norm: str) -> Value:
    """SciPy's transform of signals with `lengths` along `axes`, which x must fit exactly."""
    shape = list(x.shape)
    if kind == "rfft":
        shape[axes[-1]] = lengths[-1] // 2 + 1
        shape.append(2)
    elif kind == "irfft":
        shape[axes[-1]] = lengths[-1]
        shape.pop()
    return DFT.apply(
        (x,), x.dtype, tuple(shape), kind=kind, axes=tuple(axes), lengths=tuple(lengths), norm=norm
    )
