"""Writes arithmetic so that ND4J gets its value right, and its gradient where that is cheap.

Each function takes two operands of one dtype, which broadcast.
"""

from __future__ import annotations

import functools

import numpy as np

from samediff.core.dtypes import BOOL, FLOATS, working_type
from samediff.formats.flatgraph.emitter import Emitter, Ref


def _op(out: Emitter, name: str, x: Ref, *others: Ref | float) -> Ref:
    return out.op(name, [x, *(out.cast(y, x.dtype) for y in others)], x.dtype)


def _holds(out: Emitter, comparison: str, x: Ref, y: Ref | float) -> Ref:
    """1 or 0, in the dtype of x."""
    return out.cast(out.op(comparison, [x, out.cast(y, x.dtype)], BOOL), x.dtype)


def _covers(x: Ref, y: Ref) -> bool:
    """Whether x surely has the broadcast shape of the two."""
    if x.shape is None or y.shape is None or len(x.shape) < len(y.shape):
        return y.shape == ()
    return all(b in (1, a) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))


def _broadcast(out: Emitter, x: Ref, y: Ref) -> Ref:
    """x in the broadcast shape of the two."""
    return x if _covers(x, y) else _op(out, "multiply", x, _op(out, "ones_as", y))


def _is_single(x: Ref, y: Ref) -> bool:
    """Whether y may be one element, for which some gradients are wrong if it comes second."""
    may_be_single = all(size == 1 or not isinstance(size, int) for size in y.shape or ())
    return y.dtype in FLOATS and y.known is None and may_be_single and not _covers(y, x)


def _widened(out: Emitter, *operands: Ref) -> list[Ref]:
    """ND4J tests half floats for equality by their bits, so that -0 is not 0."""
    return [out.cast(x, working_type(x.dtype)) for x in operands]


def equality(name: str, out: Emitter, x: Ref, y: Ref) -> Ref:
    return out.op(name, _widened(out, x, y), BOOL)


def divide_no_nan(out: Emitter, x: Ref, y: Ref) -> Ref:
    a, b = _widened(out, x, y)
    b = _broadcast(out, b, a) if _is_single(a, b) else b
    return out.cast(_op(out, "divide_no_nan", a, b), x.dtype)


def divide(out: Emitter, x: Ref, y: Ref) -> Ref:
    return _op(out, "reversedivide", y, x) if _is_single(x, y) else _op(out, "divide", x, y)


def squared_difference(out: Emitter, x: Ref, y: Ref) -> Ref:
    return _op(out, "squaredsubtract", *((y, x) if _is_single(x, y) else (x, y)))


def atan2(out: Emitter, y: Ref, x: Ref) -> Ref:
    """ND4J does not sum the gradient of an operand that was broadcast."""
    pairs = ((y, x), (x, y))
    return _op(
        out, "tf_atan2", *(_broadcast(out, a, b) if a.known is None else a for a, b in pairs)
    )


def floor_divide(out: Emitter, x: Ref, y: Ref) -> Ref:
    """ND4J's `floordiv` rounds a quotient of floats before its floor, so that 1 // 0.1 is 10."""
    if x.dtype not in FLOATS:
        return out.floor_divide(x, y)
    quotient = _op(out, "divide", x, y)
    whole = _op(out, "floor", quotient)
    has_rest = _holds(out, "greater", _op(out, "divide", floor_mod(out, x, y), y), 0.5)
    was_rounded_up = _op(out, "multiply", _holds(out, "equals", quotient, whole), has_rest)
    return _op(out, "subtract", whole, was_rounded_up)


def truncate_divide(out: Emitter, x: Ref, y: Ref) -> Ref:
    """ND4J's `truncatediv` casts its operands to int32, and its `divide` truncates integers."""
    if x.dtype not in FLOATS:
        return _op(out, "divide", x, y)
    magnitude = floor_divide(out, _magnitude(out, x), _magnitude(out, y))
    is_negative = _holds(out, "less", _op(out, "divide", x, y), 0)
    return _negated_where(out, is_negative, magnitude)


def _magnitude(out: Emitter, x: Ref) -> Ref:
    result = _op(out, "abs", x)
    result.shape = x.shape
    return result


def _negated_where(out: Emitter, flag: Ref, x: Ref) -> Ref:
    return _op(out, "multiply", x, _op(out, "add", _op(out, "multiply", flag, -2), 1))


def floor_mod(out: Emitter, x: Ref, y: Ref) -> Ref:
    """The gradient of ND4J's `floormod` writes past the end of an operand that was broadcast."""
    if x.dtype in FLOATS:
        x, y = _broadcast(out, x, y), _broadcast(out, y, x)
    return out.floor_mod(x, y)


def truncate_mod(out: Emitter, x: Ref, y: Ref) -> Ref:
    """ND4J's `mod` means this only for integers."""
    if x.dtype not in FLOATS:
        return _op(out, "mod", x, y)
    magnitude = floor_mod(out, _magnitude(out, x), _magnitude(out, y))
    return _negated_where(out, _holds(out, "less", x, 0), magnitude)


def power(out: Emitter, x: Ref, y: Ref) -> Ref:
    """ND4J's `Pow` takes integers through float32, so their powers are found by squaring."""
    if x.dtype in FLOATS:
        return _op(out, "Pow", x, y)
    if y.known is not None and y.shape == () and (exponent := int(y.known)) > 0:
        factors = []
        for bit in range(exponent.bit_length()):
            factors += [x] * (exponent >> bit & 1)
            x = _op(out, "multiply", x, x)
        first = factors[0] if len(factors) > 1 else _op(out, "identity", factors[0])
        return functools.reduce(functools.partial(_op, out, "multiply"), factors[1:], first)
    # Beyond this exponent only the powers of -1, 0 and 1 fit, and for those its parity is enough.
    limit = 8 * x.dtype.itemsize
    y = _op(out, "minimum", y, _op(out, "add", _op(out, "mod", y, 2), limit))
    result = out.constant(1, x.dtype)
    for _ in range(limit.bit_length()):
        excess = _op(out, "multiply", _op(out, "subtract", x, 1), _op(out, "mod", y, 2))
        result = _op(out, "multiply", result, _op(out, "add", excess, 1))
        x, y = _op(out, "multiply", x, x), _op(out, "divide", y, 2)
    return result


def _extremum(name: str, out: Emitter, x: Ref, y: Ref) -> Ref:
    """ND4J drops a NaN in the first operand, and gets the gradients wrong if it broadcasts."""
    if x.dtype not in FLOATS:
        return _op(out, name, x, y)
    if x.known is not None:
        x, y = y, x
    if x.known is not None and not np.isnan(x.known).any():
        return _op(out, name, x, y)
    result = _op(out, name, _broadcast(out, x, y), _broadcast(out, y, x) if y.known is None else y)
    # This is NaN for NaN, and 0 for all else.
    return _op(out, "add", result, _op(out, "multiply", _op(out, "atan", x), 0))


maximum = functools.partial(_extremum, "maximum")
minimum = functools.partial(_extremum, "minimum")
