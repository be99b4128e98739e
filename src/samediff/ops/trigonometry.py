"""The circular and hyperbolic functions. Angles are in radians.

Returns:
    The elementwise result, in the broadcast shape of the inputs. Integers give float64.
"""

from __future__ import annotations

from samediff.graph_api.promotion import promote_to_float, to_float
from samediff.graph_api.registry import op, takes_complex
from samediff.primitives import Value, trigonometry


@op("sin", tensorflow="Sin", onnx="Sin")
@takes_complex
def sin(x: Value) -> Value:
    """The sine of an angle in radians, accurate however large the angle is."""
    return trigonometry.sin(to_float(x))


@op("cos", tensorflow="Cos", onnx="Cos")
@takes_complex
def cos(x: Value) -> Value:
    """The cosine of an angle in radians, accurate however large the angle is."""
    return trigonometry.cos(to_float(x))


@op("tan", tensorflow="Tan", onnx="Tan")
@takes_complex
def tan(x: Value) -> Value:
    """The tangent of an angle in radians, accurate however large the angle is."""
    return trigonometry.tan(to_float(x))


@op("asin", tensorflow="Asin", onnx="Asin")
@takes_complex
def asin(x: Value) -> Value:
    """The inverse sine, from -pi / 2 to pi / 2. NaN outside [-1, 1]."""
    return trigonometry.asin(to_float(x))


@op("acos", tensorflow="Acos", onnx="Acos")
@takes_complex
def acos(x: Value) -> Value:
    """The inverse cosine, from 0 to pi. NaN outside [-1, 1]."""
    return trigonometry.acos(to_float(x))


@op("atan", tensorflow="Atan", onnx="Atan")
@takes_complex
def atan(x: Value) -> Value:
    """The inverse tangent, from -pi / 2 to pi / 2."""
    return trigonometry.atan(to_float(x))


@op("sinh", tensorflow="Sinh", onnx="Sinh")
@takes_complex
def sinh(x: Value) -> Value:
    """The hyperbolic sine."""
    return trigonometry.sinh(to_float(x))


@op("cosh", tensorflow="Cosh", onnx="Cosh")
@takes_complex
def cosh(x: Value) -> Value:
    """The hyperbolic cosine."""
    return trigonometry.cosh(to_float(x))


@op("asinh", tensorflow="Asinh", onnx="Asinh")
@takes_complex
def asinh(x: Value) -> Value:
    """The inverse hyperbolic sine."""
    return trigonometry.asinh(to_float(x))


@op("acosh", tensorflow="Acosh", onnx="Acosh")
@takes_complex
def acosh(x: Value) -> Value:
    """The inverse hyperbolic cosine. NaN below 1."""
    return trigonometry.acosh(to_float(x))


@op("atanh", tensorflow="Atanh", onnx="Atanh")
@takes_complex
def atanh(x: Value) -> Value:
    """The inverse hyperbolic tangent. Infinite at -1 and 1, and NaN beyond."""
    return trigonometry.atanh(to_float(x))


@op("tf_atan2", "atan2", tensorflow="Atan2")
def atan2(y: Value, x: Value) -> Value:
    """The angle of the point (x, y), from -pi to pi. Its gradient at the origin is zero.

    Args:
        y: The vertical coordinate.
        x: The horizontal coordinate, which broadcasts with y.
    """
    return trigonometry.atan2(*promote_to_float(y, x))
