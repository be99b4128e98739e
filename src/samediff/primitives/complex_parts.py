"""Complex values, and their real and imaginary parts.

Any other primitive on complex operands is at once rewritten on the parts (`complex_rules/`), so
differentiation and the kernels see real arithmetic. The cotangent of z is then dL/dRe + i dL/dIm.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import COMPLEX, Array, complex_type, real_type
from samediff.ir.value import CONSTANT, Primitive, Value, constant, unexpanded
from samediff.primitives.elementwise import CAST, cast
from samediff.primitives.markers import CUSTOM_VJP, IDENTITY
from samediff.primitives.movement import concat
from samediff.primitives.slicing import narrow
from samediff.primitives.views import broadcast, respell, swap_last_axes, zeros_like


def _from_parts_reference(x: Array, y: Array) -> Array:
    # x + 1j * y would lose the sign of a zero, and turn an infinity into NaN.
    result = np.empty(x.shape, complex_type(x.dtype))
    result.real, result.imag = x, y
    return result


def _known_part(value: Value) -> Value:
    """real(complex(x, y)) = x and imag(complex(x, y)) = y."""
    (z,) = value.inputs
    if z.primitive is FROM_PARTS:
        return respell(z.inputs[value.primitive is IMAG], value.shape)
    if z.primitive is CONSTANT:
        return constant(np.array(value.primitive.reference(z.known_value), order="C"))
    return value


FROM_PARTS = Primitive(
    "complex",
    "elementwise",
    _from_parts_reference,
    lambda grad, out, x, y: parts(grad),
    jvp="linear",
    complex_rule=unexpanded,
)
REAL = Primitive(
    "real",
    "elementwise",
    np.real,
    lambda grad, out, z: (from_parts(grad, zeros_like(grad)),),
    jvp="linear",
    complex_rule=_known_part,
)
IMAG = Primitive(
    "imag",
    "elementwise",
    np.imag,
    lambda grad, out, z: (from_parts(zeros_like(grad), grad),),
    jvp="linear",
    complex_rule=_known_part,
)


def from_parts(x: Value, y: Value) -> Value:
    """x + iy, for x and y of float32 or of float64."""
    x, y = broadcast(x, y)
    return FROM_PARTS.apply((x, y), complex_type(x.dtype), x.shape)


def real(z: Value) -> Value:
    return REAL.apply((z,), real_type(z.dtype), z.shape) if z.dtype in COMPLEX else z


def imag(z: Value) -> Value:
    return IMAG.apply((z,), real_type(z.dtype), z.shape) if z.dtype in COMPLEX else zeros_like(z)


def parts(z: Value) -> tuple[Value, Value]:
    return real(z), imag(z)


def conj(z: Value) -> Value:
    if z.dtype not in COMPLEX:
        return z
    x, y = parts(z)
    return from_parts(x, -y)


def adjoint(x: Value) -> Value:
    """The conjugate transpose of each matrix."""
    return conj(swap_last_axes(x))


def squared_magnitude(z: Value) -> Value:
    """|z|**2, which is real."""
    if z.dtype not in COMPLEX:
        return z * z
    x, y = parts(z)
    return x * x + y * y


def scaled(z: Value, factor: Value) -> Value:
    """z times a real factor."""
    return z * cast(factor, z.dtype)


def to_pairs(z: Value) -> Value:
    """A real tensor with the two parts along a new last axis, as they lie in memory."""
    return concat([respell(part, (*z.shape, 1)) for part in parts(z)], z.ndim)


def from_pairs(pairs: Value) -> Value:
    """The inverse of `to_pairs`."""
    x, y = (respell(narrow(pairs, pairs.ndim - 1, at, 1), pairs.shape[:-1]) for at in (0, 1))
    return from_parts(x, y)


def part_under_markers(value: Value) -> Value | None:
    """x for real(marker(complex(x, y))), and y for imag. Differentiation must be over."""
    if value.primitive not in (REAL, IMAG):
        return None
    (z,) = value.inputs
    while z.primitive in (IDENTITY, CUSTOM_VJP):
        z = z.inputs[0]
    return z.inputs[value.primitive is IMAG] if z.primitive is FROM_PARTS else None


def fixed_number(x: Value) -> Any:
    """The constant that a real x repeats, before any rounding to its dtype, or else None."""
    while x.primitive.role == "view" or (x.primitive is CAST and x.dtype.kind == "f"):
        (x,) = x.inputs
    return x.attributes["known_value"].item() if x.primitive is CONSTANT and x.size == 1 else None
