"""Complex numbers and Fourier transforms."""

from __future__ import annotations

from typing import Any

from samediff.formats.tensorflow.converters.direct import converts_directly
from samediff.formats.tensorflow.converters.operands import conjugated, elements
from samediff.formats.tensorflow.node import CONVERTERS, TensorFlowNode, converts
from samediff.graph_api.registry import execute
from samediff.ops.shapes import transpose

converts_directly("Angle Complex Conj Imag Real")

CONVERTERS.update(
    ComplexAbs=lambda node: abs(node.input(0)),
    ConjugateTranspose=lambda node: transpose(conjugated(node.input(0)), node.input(1)),
)

_RANKS = {"": 1, "2D": 2, "3D": 3}
_KINDS = "FFT", "IFFT", "RFFT", "IRFFT"


@converts(*(kind + suffix for kind in _KINDS for suffix in _RANKS))
def _along_last_axes(node: TensorFlowNode) -> Any:
    """Only the real transforms take `fft_length`, to which they cut or pad their input."""
    prefix, _, suffix = node.op_type.partition("FFT")
    rank = _RANKS[suffix]
    lengths = elements(node.input(1), rank) if "R" in prefix else None
    return execute(f"{prefix.lower()}fftn", node.input(0), lengths, range(-rank, 0))


@converts(*(kind + "ND" for kind in _KINDS))
def _along_axes(node: TensorFlowNode) -> Any:
    x, lengths, axes = node.exactly(3)
    name = node.op_type.removesuffix("ND").lower()
    return execute(f"{name}n", x, elements(lengths), elements(axes))
