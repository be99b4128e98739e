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


def _multiplicity(spectrum: Value, axis: int, length: Size) -> Value:
    """How often each term of a real signal's half spectrum occurs in the full spectrum: 1 or 2."""
    count = spectrum.shape[axis]
    terms = p.positions_along(count, axis, spectrum.ndim)
    is_unpaired = p.equal(terms, 0) | p.equal(terms * 2, p.from_sizes(length))
    return 2 - p.cast(is_unpaired, spectrum.dtype)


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
        grad = grad / _multiplicity(grad, axes[-1], lengths[-1])
    result = dft(grad, _OPPOSITE[kind], axes, lengths, OPPOSITE_NORM[norm])
    return (result * _multiplicity(result, axes[-1], lengths[-1]) if kind == "irfft" else result,)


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
