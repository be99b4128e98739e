"""Discrete Fourier transforms, which take NumPy's arguments and give complex arrays as it does."""

from samediff.graph_api import hints as _hints
from samediff.ops.fourier import fft, fftn, ifft, ifftn, irfft, irfftn, rfft, rfftn, transform_pairs

__all__ = ["fft", "fftn", "ifft", "ifftn", "irfft", "irfftn", "rfft", "rfftn", "transform_pairs"]

_hints.add_to_namespace(__name__)
