"""Discrete Fourier transforms.

Args:
    x: A complex or a real tensor.
    n: The length of the signal, to which the input is cut or padded with zeros; by default its own.
    axis: The axis to transform.
    s: The signal's length along each of `axes`, to which the input is cut or padded with zeros; by
        default its own.
    axes: The axes to transform: by default the last len(s), or all.
    norm: Which direction divides by the number of points: "backward" (the default), "forward", or
        "ortho" for both by its square root.

Returns:
    complex64 for that, float32 and half floats, and otherwise complex128.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import COMPLEX, complex_type
from samediff.core.errors import ArgumentError, DTypeError, ShapeError
from samediff.graph_api.promotion import to_float, widen
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import (
    Axes,
    Sizes,
    read_axes,
    read_axis,
    read_size,
    read_sizes,
    require_literal,
)
from samediff.primitives import Value
from samediff.primitives.complex_parts import from_pairs, to_pairs
from samediff.primitives.fourier import OPPOSITE_NORM, Kind, dft
from samediff.shapes import guards, shape_env, sizes
from samediff.shapes.sizes import Size


def _resized(x: Value, axis: int, length: Size) -> Value:
    """x cut off, or followed by zeros."""
    kept = p.narrow(x, axis, 0, sizes.minimum(x.shape[axis], length))
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    return kept if kept.shape == shape else p.pad(kept, [0] * x.ndim, [1] * x.ndim, shape)


def _transform(x: Value, kind: Kind, s: Sizes | None, given: Axes, norm: str | None) -> Value:
    """The transform on pairs, which is what the primitive takes and gives."""
    lengths = None if s is None else read_sizes(s, "s")
    if given is None and lengths is not None:
        given = list(range(-len(lengths), 0))
    axes = read_axes(given, x.ndim - (kind != "rfft"))
    norm = "backward" if norm is None else norm
    if norm not in list(OPPOSITE_NORM):
        raise ArgumentError(f"norm must be 'backward', 'ortho' or 'forward', got {norm!r}")
    if not axes:
        raise ShapeError("there is no axis to transform")
    if lengths is None:
        # During type inference, an axis given as a tensor is a guess, so the length is unknown.
        lengths = [
            sizes.unknown() if shape_env.current().guessed else x.shape[axis] for axis in axes
        ]
        if kind == "irfft":
            lengths[-1] = 2 * (lengths[-1] - 1)
    if len(lengths) != len(axes):
        raise ArgumentError(f"s has {len(lengths)} lengths for {len(axes)} axes")
    for axis, length in zip(axes, lengths, strict=True):
        if not guards.at_most(1, length, assume=True):
            raise ShapeError(f"a transform needs at least one point, got {guards.show(length)}")
        halved = kind == "irfft" and axis == axes[-1]
        x = _resized(x, axis, length // 2 + 1 if halved else length)
    return dft(x, kind, axes, lengths, norm)


def _along_axes(x: Value, kind: Kind, s: Sizes | None, axes: Axes, norm: str | None) -> Value:
    if kind == "rfft" and x.dtype in COMPLEX:
        raise DTypeError(f"the signal must be real, got {x.dtype}; use fft or fftn")
    x = widen(to_float(x))
    signal = x if kind == "rfft" else to_pairs(p.cast(x, complex_type(x.dtype)))
    result = _transform(signal, kind, s, axes, norm)
    return result if kind == "irfft" else from_pairs(result)


def _along_axis(x: Value, kind: Kind, n: Sizes | None, axis: Sizes, norm: str | None) -> Value:
    lengths = None if n is None else [read_size(n, "n")]
    return _along_axes(x, kind, lengths, [read_axis(axis, x.ndim)], norm)


@op("fft")
@takes_complex
def fft(x: Value, n: Sizes | None = None, axis: Sizes = -1, norm: str | None = None) -> Value:
    """The discrete Fourier transform."""
    return _along_axis(x, "fft", n, axis, norm)


@op("ifft")
@takes_complex
def ifft(x: Value, n: Sizes | None = None, axis: Sizes = -1, norm: str | None = None) -> Value:
    """The inverse of `fft`."""
    return _along_axis(x, "ifft", n, axis, norm)


@op("rfft")
@takes_complex
def rfft(x: Value, n: Sizes | None = None, axis: Sizes = -1, norm: str | None = None) -> Value:
    """The discrete Fourier transform of a real signal: the first n // 2 + 1 terms.

    Args:
        x: A real tensor.

    Examples:
        >>> samediff.fft.rfft(np.array([1.0, 1.0]))
        array([2.+0.j, 0.+0.j])
    """
    return _along_axis(x, "rfft", n, axis, norm)


@op("irfft")
@takes_complex
def irfft(x: Value, n: Sizes | None = None, axis: Sizes = -1, norm: str | None = None) -> Value:
    """The inverse of `rfft`.

    Args:
        n: The length of the result; by default 2 * (m - 1) for m terms.

    Returns:
        A real tensor.
    """
    return _along_axis(x, "irfft", n, axis, norm)


@op("fftn")
@takes_complex
def fftn(x: Value, s: Sizes | None = None, axes: Axes = None, norm: str | None = None) -> Value:
    """`fft` along several axes."""
    return _along_axes(x, "fft", s, axes, norm)


@op("ifftn")
@takes_complex
def ifftn(x: Value, s: Sizes | None = None, axes: Axes = None, norm: str | None = None) -> Value:
    """The inverse of `fftn`."""
    return _along_axes(x, "ifft", s, axes, norm)


@op("rfftn")
@takes_complex
def rfftn(x: Value, s: Sizes | None = None, axes: Axes = None, norm: str | None = None) -> Value:
    """`rfft` along the last of `axes`, and `fft` along the others.

    Args:
        x: A real tensor.
    """
    return _along_axes(x, "rfft", s, axes, norm)


@op("irfftn")
@takes_complex
def irfftn(x: Value, s: Sizes | None = None, axes: Axes = None, norm: str | None = None) -> Value:
    """The inverse of `rfftn`.

    Args:
        s: The shape of the result along `axes`. By default it is the input's, but with 2 * (m - 1)
            for the m terms of the last of them.

    Returns:
        A real tensor.
    """
    return _along_axes(x, "irfft", s, axes, norm)


@op("transform_pairs")
def transform_pairs(
    x: Value, kind: Kind = "fft", s: Sizes | None = None, axes: Axes = None, norm: str | None = None
) -> Value:
    """A transform whose complex numbers are (real, imaginary) pairs on a last axis, as in ONNX.

    Args:
        x: A real tensor, with a last axis of size 2 unless `kind` is "rfft".
        kind: "fft", "ifft", "rfft" or "irfft", for `fftn`, `ifftn`, `rfftn` or `irfftn`.
        axes: The axes to transform, as for `fftn`. The axis of pairs is not counted.

    Returns:
        A tensor in the floating dtype of x, with a last axis of size 2 unless `kind` is "irfft".
    """
    require_literal(kind, Kind, "kind")
    if kind != "rfft" and (x.ndim == 0 or not guards.equal(x.shape[-1], 2, assume=True)):
        raise ShapeError(
            "x needs a last axis of size 2, for its real and imaginary parts, "
            f"got shape {guards.show_shape(x.shape)}"
        )
    x = to_float(x)
    return p.cast(_transform(widen(x), kind, s, axes, norm), x.dtype)
