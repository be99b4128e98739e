"""Comparisons, logic, bitwise operations and selection.

Returns:
    Bools, in the broadcast shape of the inputs.
"""

from __future__ import annotations

import math

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import BOOL, COMPLEX, FLOATS, INT64, INTEGERS
from samediff.graph_api.promotion import promote
from samediff.graph_api.registry import op, takes_complex
from samediff.primitives import Value


def _comparable(x: Value, y: Value) -> list[Value]:
    """As `promote`, but a Python integer may lie outside the other operand's range."""
    for number, other in ((x, y), (y, x)):
        if number.weak and number.dtype == INT64 and other.dtype in INTEGERS:
            lowest, highest = dtypes.extremes(other.dtype)
            known = number.known_value
            if known is not None and not lowest <= known.item() <= highest:
                # Every element is on the same side of the number as 0, so compare with 0.
                zeros = p.full(other.shape, 0, INT64)
                return promote(number, zeros) if number is x else promote(zeros, number)
    return promote(x, y)


@op("equals", "eq", "equal", "equals_scalar", tensorflow="Equal", onnx="Equal")
@takes_complex
def eq(x: Value, y: Value) -> Value:
    """x == y."""
    return p.equal(*_comparable(x, y))


@op("not_equals", "neq", "not_equal", "notequals_scalar", tensorflow="NotEqual")
@takes_complex
def neq(x: Value, y: Value) -> Value:
    """x != y."""
    return ~eq(x, y)


@op("less", "lt", "lessthan_scalar", tensorflow="Less", onnx="Less")
def lt(x: Value, y: Value) -> Value:
    """x < y."""
    return p.less(*_comparable(x, y))


@op("less_equal", "lte", "lessthanorequal_scalar", tensorflow="LessEqual", onnx="LessOrEqual")
def lte(x: Value, y: Value) -> Value:
    """x <= y."""
    return p.less_equal(*_comparable(x, y))


@op("greater", "gt", "greaterthan_scalar", tensorflow="Greater", onnx="Greater")
def gt(x: Value, y: Value) -> Value:
    """x > y."""
    return lt(y, x)


@op(
    "greater_equal",
    "gte",
    "greaterthanorequal_scalar",
    tensorflow="GreaterEqual",
    onnx="GreaterOrEqual",
)
def gte(x: Value, y: Value) -> Value:
    """x >= y."""
    return lte(y, x)


@op("isnan", "is_nan", tensorflow="IsNan", onnx="IsNaN")
@takes_complex
def is_nan(x: Value) -> Value:
    """Whether x is NaN."""
    return ~p.equal(x, x)


@op("isinf", "is_infinite", tensorflow="IsInf")
@takes_complex
def is_infinite(x: Value) -> Value:
    """Whether x is plus or minus infinity, or has such a part."""
    if x.dtype in COMPLEX:
        return p.bit_or(*map(is_infinite, p.parts(x)))
    return p.equal(p.absolute(x), math.inf) if x.dtype in FLOATS else p.full(x.shape, False, BOOL)


@op("isfinite", "is_finite", tensorflow="IsFinite")
@takes_complex
def is_finite(x: Value) -> Value:
    """Whether x is neither infinite nor NaN."""
    if x.dtype in COMPLEX:
        return p.bit_and(*map(is_finite, p.parts(x)))
    return p.absolute(x) < math.inf if x.dtype in FLOATS else p.full(x.shape, True, BOOL)


@op("and", "and_", "logical_and", tensorflow="LogicalAnd", onnx="And")
@takes_complex
def logical_and(x: Value, y: Value) -> Value:
    """Whether both are non-zero."""
    return p.cast(x, BOOL) & p.cast(y, BOOL)


@op("or", "or_", "logical_or", tensorflow="LogicalOr", onnx="Or")
@takes_complex
def logical_or(x: Value, y: Value) -> Value:
    """Whether either is non-zero."""
    return p.cast(x, BOOL) | p.cast(y, BOOL)


@op("xor", "logical_xor", onnx="Xor")
@takes_complex
def logical_xor(x: Value, y: Value) -> Value:
    """Whether exactly one is non-zero."""
    return p.bit_xor(p.cast(x, BOOL), p.cast(y, BOOL))


@op("not", "not_", "logical_not", tensorflow="LogicalNot", onnx="Not")
@takes_complex
def logical_not(x: Value) -> Value:
    """Whether x is zero."""
    return ~p.cast(x, BOOL)


@op("bitwise_and", "bitwise.and_", tensorflow="BitwiseAnd", onnx="BitwiseAnd")
def bitwise_and(x: Value, y: Value) -> Value:
    """x & y, for integers and bools.

    Returns:
        Integers or bools, in the broadcast shape of the inputs.
    """
    return p.bit_and(*promote(x, y))


@op("bitwise_or", "bitwise.or_", tensorflow="BitwiseOr", onnx="BitwiseOr")
def bitwise_or(x: Value, y: Value) -> Value:
    """x | y, for integers and bools.

    Returns:
        Integers or bools, in the broadcast shape of the inputs.
    """
    return p.bit_or(*promote(x, y))


@op("bitwise_xor", "bitwise.xor", tensorflow="BitwiseXor", onnx="BitwiseXor")
def bitwise_xor(x: Value, y: Value) -> Value:
    """x ^ y, for integers and bools.

    Returns:
        Integers or bools, in the broadcast shape of the inputs.
    """
    return p.bit_xor(*promote(x, y))


@op("toggle_bits", tensorflow="Invert", onnx="BitwiseNot")
def toggle_bits(x: Value) -> Value:
    """~x, for integers and bools.

    Returns:
        Integers or bools, in the broadcast shape of the inputs.
    """
    return ~x


@op("select", "where", tensorflow="SelectV2", onnx="Where")
@takes_complex
def where(condition: Value, x: Value, y: Value) -> Value:
    """x where the condition is non-zero, and y elsewhere. The element not chosen gets no gradient.

    Args:
        condition: The selector.
        x: The elements for where it is true.
        y: The elements for where it is false.

    Returns:
        A tensor in the broadcast shape of all three, and the promoted dtype of x and y.

    Examples:
        >>> samediff.where(np.array([True, False]), np.array([1, 2]), 0)
        array([1, 0])
    """
    return p.select(p.cast(condition, BOOL), *promote(x, y))
