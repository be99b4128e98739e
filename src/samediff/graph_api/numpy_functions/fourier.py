"""The functions of `numpy.fft`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.graph_api.numpy_functions.operands import Table, forward_to, rank, size
from samediff.graph_api.registry import execute
from samediff.graph_api.settings import read_axes

_KINDS = ("fft", "ifft", "rfft", "irfft")
_OPPOSITE_NORM = {None: "forward", "backward": "forward", "forward": "backward"}


def _two_dimensional(op: str) -> Callable[..., Any]:
    return lambda a, s=None, axes=(-2, -1), norm=None: execute(op, a, s, axes, norm)


def _hfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    return execute("irfft", np.conj(a), n, axis, _OPPOSITE_NORM.get(norm, norm))


def _ihfft(a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    return np.conj(execute("rfft", a, n, axis, _OPPOSITE_NORM.get(norm, norm)))


def _shifted(x: Any, axes: Any, direction: int) -> Any:
    for axis in read_axes(axes, rank(x)):
        x = execute("roll", x, size(x, axis) // 2 * direction, axis)
    return x


FUNCTIONS: Table = {
    **{getattr(np.fft, kind): forward_to(kind, "a n? axis? norm?") for kind in _KINDS},
    **{getattr(np.fft, f"{kind}n"): forward_to(f"{kind}n", "a s? axes? norm?") for kind in _KINDS},
    **{getattr(np.fft, f"{kind}2"): _two_dimensional(f"{kind}n") for kind in _KINDS},
    np.fft.hfft: _hfft,
    np.fft.ihfft: _ihfft,
    np.fft.fftshift: lambda x, axes=None: _shifted(x, axes, 1),
    np.fft.ifftshift: lambda x, axes=None: _shifted(x, axes, -1),
}
