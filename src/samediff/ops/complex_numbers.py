"""The parts of complex numbers. A real number counts as one whose imaginary part is 0.

Returns:
    A real tensor in the shape of x: float32 for complex64, and float64 for complex128.
"""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import COMPLEX
from samediff.core.errors import DTypeError
from samediff.graph_api.promotion import promote_to_float, to_float, widen
from samediff.graph_api.registry import op, takes_complex
from samediff.primitives import Value
from samediff.primitives.trigonometry import atan2


@op("complex", tensorflow="Complex")
@takes_complex
def complex_from_parts(real: Value, imag: Value) -> Value:
    """The complex numbers with these parts.

    Args:
        real: The real parts.
        imag: The imaginary parts, which broadcast with them.

    Returns:
        complex64 for float32 and half floats, and otherwise complex128.

    Examples:
        >>> samediff.math.complex(np.array([1.0, 2.0]), 3)
        array([1.+3.j, 2.+3.j])
    """
    if real.dtype in COMPLEX or imag.dtype in COMPLEX:
        raise DTypeError(f"the parts must be real, got {real.dtype} and {imag.dtype}")
    return p.from_parts(*map(widen, promote_to_float(real, imag)))


@op("real", tensorflow="Real")
@takes_complex
def real(x: Value) -> Value:
    """The real part."""
    return p.real(x)


@op("imag", tensorflow="Imag")
@takes_complex
def imag(x: Value) -> Value:
    """The imaginary part."""
    return p.imag(x)


@op("conj", "conjugate", tensorflow="Conj")
@takes_complex
def conj(x: Value) -> Value:
    """The complex conjugate.

    Returns:
        A tensor of the shape and dtype of x.
    """
    return p.conj(x)


@op("angle", tensorflow="Angle")
@takes_complex
def angle(x: Value) -> Value:
    """The angle from the positive real axis, from -pi to pi. Its gradient at 0 is 0."""
    re, im = p.parts(to_float(x))
    return atan2(im, re)
