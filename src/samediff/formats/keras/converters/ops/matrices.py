"""The linear algebra, special functions and Fourier transforms of `keras.ops`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.formats import order_statistics
from samediff.formats.keras.converters.ops.calls import converts_keras_ops
from samediff.formats.layers.axes import extent
from samediff.formats.operands import iota
from samediff.graph_api.numpy_functions.calls import FUNCTIONS
from samediff.graph_api.variable import Variable
from samediff.ops import (
    arithmetic,
    distances,
    distribution_functions,
    fourier,
    gamma,
    indexing,
    ordering,
    reductions,
    segments,
    special,
)
from samediff.ops.complex_numbers import complex_from_parts
from samediff.ops.linalg import systems

_LINALG = {
    "Cholesky": np.linalg.cholesky,
    "Det": np.linalg.det,
    "Eigh": np.linalg.eigh,
    "Inv": np.linalg.inv,
    "MatrixPower": np.linalg.matrix_power,
    "MatrixRank": np.linalg.matrix_rank,
    "Norm": np.linalg.norm,
    "Qr": np.linalg.qr,
    "SVD": np.linalg.svd,
    "Slogdet": np.linalg.slogdet,
}
_SEGMENTS = {
    "SegmentMax": segments.unsorted_segment_max,
    "SegmentMin": segments.unsorted_segment_min,
    "SegmentProd": segments.unsorted_segment_prod,
    "SegmentSum": segments.unsorted_segment_sum,
}


def _solve(solver: Callable[..., Variable], a: Variable, b: Variable, **options: Any) -> Variable:
    """b holds vectors if it has fewer axes than a."""
    is_vector = (b.ndim or 0) < (a.ndim or 0)
    return solver(a, b[..., None], **options)[..., 0] if is_vector else solver(a, b, **options)


def _segments(summary: Any, data: Any, segment_ids: Any, num_segments: int | None = None) -> Any:
    # A row with a negative id is dropped: it goes to an extra segment at the front.
    count = None if num_segments is None else num_segments + 1
    return summary(data, segment_ids.clip(-1) + 1, count)[1:]


def _frames(x: Variable, sequence_length: int, sequence_stride: int) -> Variable:
    count = (extent(x, -1) - sequence_length) // sequence_stride + 1
    starts = iota(x, count)[:, None] * sequence_stride
    return indexing.gather(x, starts + iota(x, sequence_length), -1)


def _parts(z: Any) -> tuple[Variable, Variable]:
    """Keras has a pair of real tensors for a complex one."""
    return z.real, z.imag


def _transform(function: Callable[..., Any], x: Sequence[Variable]) -> tuple[Variable, Variable]:
    return _parts(function(complex_from_parts(*x)))


def _stft(
    x: Any,
    sequence_length: int,
    sequence_stride: int,
    fft_length: int,
    window: Any = "hann",
    center: bool = True,
) -> tuple[Variable, Variable]:
    if center:
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(fft_length // 2,) * 2], "reflect")
    frames: Any = _frames(x, fft_length, sequence_stride)
    if isinstance(window, str):
        # As in TensorFlow, a window of an even length is periodic, and another is symmetric.
        mean, period = {"hann": 0.5, "hamming": 0.54}[window], sequence_length // 2 * 2
        window = mean - (1 - mean) * np.cos(iota(x, sequence_length, x.dtype) * 2 * np.pi / period)
    if window is not None:
        window = window if isinstance(window, Variable) else np.asarray(window, x.dtype)
        spare = fft_length - sequence_length
        frames = frames * np.pad(window, (spare // 2, spare - spare // 2))
    return _parts(np.fft.rfft(frames))


converts_keras_ops(
    {
        **{name: FUNCTIONS[function] for name, function in _LINALG.items()},
        **{name: functools.partial(_segments, summary) for name, summary in _SEGMENTS.items()},
        "CDist": lambda x, y: distances.euclidean_distance(
            x[..., :, None, :], y[..., None, :, :], -1
        ),
        "Erf": lambda x: special.erf(x),
        "Erfc": lambda x: special.erfc(x),
        "Erfinv": lambda x: distribution_functions.erfinv(x),
        "ExtractSequences": _frames,
        "FFT": functools.partial(_transform, np.fft.fft),
        "FFT2": functools.partial(_transform, np.fft.fft2),
        "Gammainc": lambda x1, x2: gamma.igamma(x1, x2),
        "IFFT2": functools.partial(_transform, np.fft.ifft2),
        "InTopK": lambda targets, predictions, k: order_statistics.in_top_k(
            predictions, targets, k
        ),
        "IRFFT": lambda x, fft_length=None: fourier.irfft(
            complex_from_parts(x[0], x[1]), fft_length
        ),
        "Lgamma": lambda x: gamma.lgamma(x),
        "Logdet": lambda x: systems.logdet(x),
        "Logsumexp": lambda x, axis=None, keepdims=False: reductions.log_sum_exp(
            x, axis, keepdims=keepdims
        ),
        "RFFT": lambda x, fft_length=None: _parts(np.fft.rfft(x, fft_length)),
        "Rsqrt": lambda x: arithmetic.rsqrt(x),
        "Solve": lambda a, b: _solve(systems.solve, a, b),
        "SolveTriangular": lambda a, b, lower=False: _solve(
            systems.triangular_solve, a, b, lower=lower
        ),
        "STFT": _stft,
        "TopK": lambda x, k: ordering.top_k(x, k),
        "ViewAsComplex": lambda x: complex_from_parts(x[..., 0], x[..., 1]),
        "ViewAsReal": lambda x: np.stack(_parts(x), -1),
    }
)
