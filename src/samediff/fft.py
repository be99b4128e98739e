"""Discrete Fourier transforms, with NumPy's arguments.

There is no complex dtype. A complex array is a real one with a last axis of size 2, for the real
and imaginary parts, as in ONNX's DFT. `axis` and `axes` do not count that axis.
"""

from samediff.graph_api import hints as _hints
from samediff.ops.fourier import fft, fftn, ifft, ifftn, irfft, irfftn, rfft, rfftn

__all__ = ["fft", "fftn", "ifft", "ifftn", "irfft", "irfftn", "rfft", "rfftn"]

_hints.add_to_namespace(__name__)
