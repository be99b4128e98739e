"""Elementwise arithmetic. Pairwise ops broadcast and promote.

Returns:
    The elementwise result, in the broadcast shape of the inputs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.core.dtypes import BOOL, COMPLEX, FLOATS
from samediff.graph_api.promotion import (
    promote,
    promote_to_float,
    promote_to_number,
    to_float,
    widen,
)
from samediff.graph_api.registry import op, takes_complex
from samediff.ops.shapes import at_least_one
from samediff.primitives import Value


@op("add", "add_scalar", tensorflow=("AddV2", "Add"), onnx="Add")
@takes_complex
def add(x: Value, y: Value) -> Value:
    """x + y. For two bools, logical or.

    Examples:
        >>> samediff.math.add(np.array([[10], [20]]), np.array([1, 2]))
        array([[11, 12],
               [21, 22]])
    """
    x, y = promote(x, y)
    return x | y if x.dtype == BOOL else x + y


@op("subtract", "sub", "sub_scalar", tensorflow="Sub", onnx="Sub")
@takes_complex
def sub(x: Value, y: Value) -> Value:
    """x - y."""
    return p.sub(*promote(x, y))


@op("reversesubtract", "rsub", "rsub_scalar")
@takes_complex
def rsub(x: Value, y: Value) -> Value:
    """y - x."""
    return sub(y, x)


@op("multiply", "mul", "mul_scalar", tensorflow="Mul", onnx="Mul")
@takes_complex
def mul(x: Value, y: Value) -> Value:
    """x * y. For two bools, logical and."""
    x, y = promote(x, y)
    return x & y if x.dtype == BOOL else x * y


@op("divide", "div", "div_scalar", tensorflow=("Div", "RealDiv", "DivScalar"), onnx="Div")
@takes_complex
def div(x: Value, y: Value) -> Value:
    """x / y, which is float64 for integers."""
    return p.div(*promote_to_float(x, y))


@op("reversedivide", "rdiv", "rdiv_scalar", tensorflow="RDiv")
@takes_complex
def rdiv(x: Value, y: Value) -> Value:
    """y / x."""
    return div(y, x)


@op("divide_no_nan", tensorflow="DivNoNan")
@takes_complex
def divide_no_nan(x: Value, y: Value) -> Value:
    """x / y, except that where y is 0 the result and every derivative are 0.

    Examples:
        >>> samediff.math.divide_no_nan(np.array([1.0, 1.0]), np.array([0.0, 4.0]))
        array([0.  , 0.25])
    """
    x, y = p.broadcast(*promote_to_float(x, y))
    is_zero = p.equal(y, 0)
    # Masking the inputs keeps 0 / 0 out of derivatives of every order. Masking the result as well
    # keeps an infinite incoming gradient out of the sums.
    quotient = p.select(is_zero, 0, x) / p.select(is_zero, 1, y)
    return p.select(is_zero, 0, quotient)


@op("floordiv", "floor_div", "floor_divide", tensorflow="FloorDiv")
def floor_div(x: Value, y: Value) -> Value:
    """x // y, rounded towards minus infinity. An integer division by zero raises."""
    return p.floor_div(*promote_to_number(x, y))


@op("truncatediv", "truncate_div", tensorflow="TruncateDiv")
def truncate_div(x: Value, y: Value) -> Value:
    """x / y, rounded towards zero as in C. An integer division by zero raises."""
    return p.truncate_div(*promote_to_number(x, y))


@op("floormod", "floor_mod", "fmod_scalar", "scalar_floor_mod", tensorflow="FloorMod")
def floor_mod(x: Value, y: Value) -> Value:
    """x % y: the exact remainder of `floor_div`, which has the sign of y."""
    return p.floor_mod(*promote_to_number(x, y))


@op("mod", tensorflow=("Mod", "TruncateMod"))
def mod(x: Value, y: Value) -> Value:
    """The exact remainder of `truncate_div`, which has the sign of x, as C's fmod does."""
    return p.truncate_mod(*promote_to_number(x, y))


@op("pow", "Pow", "power", tensorflow="Pow", onnx="Pow")
@takes_complex
def power(x: Value, y: Value) -> Value:
    """x ** y. An integer to a negative power raises."""
    return p.power(*promote_to_number(x, y))


@op("squaredsubtract", "squared_difference", tensorflow="SquaredDifference")
@takes_complex
def squared_difference(x: Value, y: Value) -> Value:
    """(x - y) ** 2."""
    return square(sub(x, y))


@op("maximum", "math.max", "max_scalar", "scalar_max", tensorflow="Maximum", onnx="Max")
def maximum(x: Value, y: Value) -> Value:
    """The greater of x and y, or NaN if either is NaN. A tie splits the gradient evenly."""
    return p.maximum(*promote(x, y))


@op("minimum", "math.min", "scalar_min", tensorflow="Minimum", onnx="Min")
def minimum(x: Value, y: Value) -> Value:
    """The lesser of x and y, or NaN if either is NaN. A tie splits the gradient evenly."""
    return p.minimum(*promote(x, y))


@op("clip_by_value", "ClipByValue", "clip", tensorflow="ClipByValue", onnx="Clip")
def clip_by_value(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    """x, limited to the bounds that are given. On a bound, the gradient goes to x.

    Args:
        min: The lower bound, which broadcasts with x; None for none.
        max: The upper bound, likewise. It wins if it is below `min`.

    Examples:
        >>> samediff.math.clip_by_value(np.array([-2, 3, 9]), 0, 5)
        array([0, 3, 5])
    """
    if min is not None:
        x, min = promote(x, min)
        x = p.select((x < min) | ~p.equal(min, min), min, x)
    if max is not None:
        x, max = promote(x, max)
        x = p.select((x > max) | ~p.equal(max, max), max, x)
    return x


@op("mergeadd", "merge_add", tensorflow=("AddN", "AccumulateNV2"), onnx="Sum")
@takes_complex
def merge_add(inputs: Sequence[Value]) -> Value:
    """The elementwise sum of a list of tensors.

    Args:
        inputs: One or more tensors, which broadcast and promote.
    """
    return functools.reduce(add, promote(*at_least_one(inputs)))


@op("neg", "negative", tensorflow="Neg", onnx="Neg")
@takes_complex
def neg(x: Value) -> Value:
    """-x."""
    return -x


@op("abs", tensorflow="Abs", onnx="Abs")
@takes_complex
def absolute(x: Value) -> Value:
    """|x|. Its gradient at 0 is 0."""
    return x if x.dtype == BOOL else p.absolute(x)


@op("sign", tensorflow="Sign", onnx="Sign")
@takes_complex
def sign(x: Value) -> Value:
    """The sign of x: -1, 0 or 1, and NaN for NaN. For a complex x, it is x / |x|."""
    return p.sign(x)


@op("square", tensorflow="Square")
@takes_complex
def square(x: Value) -> Value:
    """x ** 2."""
    return mul(x, x)


@op("cube")
@takes_complex
def cube(x: Value) -> Value:
    """x ** 3."""
    return p.cast(mul(square(widen(x)), widen(x)), x.dtype)


@op("reciprocal", "Reciprocal", tensorflow=("Reciprocal", "Inv"), onnx="Reciprocal")
@takes_complex
def reciprocal(x: Value) -> Value:
    """1 / x."""
    return 1 / to_float(x)


@op("sqrt", tensorflow="Sqrt", onnx="Sqrt")
@takes_complex
def sqrt(x: Value) -> Value:
    """The square root."""
    return p.sqrt(to_float(x))


@op("rsqrt", tensorflow="Rsqrt")
@takes_complex
def rsqrt(x: Value) -> Value:
    """1 / sqrt(x)."""
    x = to_float(x)
    return p.cast(1 / p.sqrt(widen(x)), x.dtype)


def _rounded(rounding: Callable[[Value], Value], x: Value) -> Value:
    return rounding(x) if x.dtype in FLOATS else x


@op("floor", tensorflow="Floor", onnx="Floor")
def floor(x: Value) -> Value:
    """The nearest whole number that is not above x."""
    return _rounded(p.floor, x)


@op("ceil", tensorflow="Ceil", onnx="Ceil")
def ceil(x: Value) -> Value:
    """The nearest whole number that is not below x."""
    return _rounded(p.ceil, x)


@op("round", tensorflow=("Round", "Rint"), onnx="Round")
@takes_complex
def rint(x: Value) -> Value:
    """x rounded to the nearest whole number, and to the even one in a tie."""
    if x.dtype in COMPLEX:
        return p.from_parts(*map(p.rint, p.parts(x)))
    return _rounded(p.rint, x)
