"""Fourier transforms. A complex tensor has a last axis of size 2, and a real one of size 1."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import FLOAT64, INT64
from samediff.core.errors import FormatError
from samediff.formats.onnx.converters.operands import fixed_size
from samediff.formats.onnx.node import OnnxNode, converts
from samediff.formats.onnx.tensors import dtype_of
from samediff.formats.operands import in_dtype, iota, rank_of, with_last_size
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, indexing, logic, shapes
from samediff.ops.fourier import transform_pairs
from samediff.ops.padding import pad


def _transform(x: Variable, length: Any, axis: Any, *, inverse: bool, onesided: bool) -> Variable:
    """A DFT along `axis`, which does not count the trailing real and imaginary axis."""
    if onesided:
        x = with_last_size(x, 2 if inverse else 1)
    elif x.shape and not isinstance(x.shape[-1], int):
        # Only the call tells whether there is an imaginary part.
        x = with_last_size(pad(x, [(0, shapes.size_at(x, -1) % 2)], axes=-1), 2)
    is_real = fixed_size(x, -1) == 1
    if is_real or onesided:
        # In float32, the mean of a real signal would leave noise in the empty bins of its spectrum.
        x = in_dtype(x, FLOAT64)
    if onesided and is_real == inverse:
        raise FormatError("a one-sided transform goes from real to complex, and its inverse back")
    if onesided and inverse:
        return transform_pairs(x, "irfft", length, axis)[..., None]
    if onesided:
        return transform_pairs(x[..., 0], "rfft", length, axis)
    kind = "ifft" if inverse else "fft"
    if not is_real:
        return transform_pairs(x, kind, length, axis)
    spectrum = transform_pairs(pad(x, [(0, 1)], axes=-1), kind, length, axis)
    return _with_real_ends(spectrum, rank_of(x), axis)


def _with_real_ends(spectrum: Variable, rank: int, axis: Any) -> Variable:
    """A real signal's spectrum, with imaginary parts of +0 in bin 0 and the Nyquist bin.

    Rounding noise there would decide between phases of pi and -pi.
    """
    count = shapes.size_at(spectrum, axis)
    bins = iota(spectrum, count).reshape(logic.where(iota(spectrum, rank) == axis, count, 1))
    is_imaginary = iota(spectrum, 2) == 1
    return logic.where(((bins == 0) | (bins * 2 == count)) & is_imaginary, 0, spectrum)


@converts("DFT")
def _dft(node: OnnxNode) -> Variable:
    x, axis = node.input(0), node.moved("axis", 2, 20, 1 if node.opset < 20 else -2)
    flags = {name: bool(node.take(name, 0)) for name in ("inverse", "onesided")}
    return in_dtype(_transform(x, node.optional(1), axis % rank_of(x), **flags), x.dtype)


@converts("STFT")
def _stft(node: OnnxNode) -> Variable:
    x, step, window, given = node.input(0), node.input(1), node.optional(2), node.optional(3)
    # PyTorch's exporter leaves out the last axis of a real signal.
    x = x[..., None] if x.ndim == 2 else x
    total, step = shapes.size_at(x, 1), in_dtype(step, INT64).reshape(())
    if given is not None:
        length = in_dtype(given, INT64).reshape(())
    else:
        length = total if window is None else shapes.size_at(window, 0)
    starts = iota(x, (total - length) // step + 1) * step
    frames = indexing.gather(x, starts[:, None] + iota(x, length), 1)
    if window is not None:
        frames = frames * window[:, None]
    onesided = bool(node.take("onesided", 1))
    return in_dtype(_transform(frames, None, 2, inverse=False, onesided=onesided), x.dtype)


@converts("MelWeightMatrix")
def _mel_weight_matrix(node: OnnxNode) -> Variable:
    bands, length, rate = (in_dtype(node.input(i), INT64).reshape(()) for i in range(3))
    # Mels are proportional to log(1 + hertz / 700).
    low, high = (execute("log1p", in_dtype(node.input(i), FLOAT64) / 700) for i in (3, 4))
    hertz = execute("expm1", low + iota(low, bands + 2) * ((high - low) / (bands + 2))) * 700
    edges = arithmetic.floor(hertz * (length + 1) / rate)
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    at = iota(low, length // 2 + 1)[:, None]
    rising = (at - left) / arithmetic.maximum(centre - left, 1)
    falling = (right - at) / arithmetic.maximum(right - centre, 1)
    weights = logic.where(at == centre, 1, arithmetic.minimum(rising, falling).clip(0))
    return in_dtype(weights, dtype_of(node.take("output_datatype", 1)))
