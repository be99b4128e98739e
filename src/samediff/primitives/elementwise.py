"""Arithmetic, comparisons, logic, selection and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import ALL, BOOL, FLOATS, INT32, INT64, INTEGERS, NUMBERS, Array, DType
from samediff.core.errors import DivisionByZeroError, DTypeError, ExecutionError, Failure
from samediff.ir.value import Gradients, Operand, Primitive, Value
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

DIVISION_BY_ZERO = Failure(DivisionByZeroError, "integer division by zero")
NEGATIVE_POWER = Failure(ExecutionError, "an integer cannot be raised to the negative power {}")


class Elementwise:
    """Applies a primitive to operands of one dtype, after broadcasting them."""

    def __init__(
        self,
        name: str,
        accepts: Collection[DType],
        reference: Callable[..., Any],
        vjp: Callable[..., Gradients] | None,
        *,
        result: DType | None = None,
        on_sizes: Callable[..., Size | None] | None = None,
    ) -> None:
        def widened(*arrays: Array, **attributes: Any) -> Any:
            working = dtypes.working_type(arrays[0].dtype)
            return reference(*(x.astype(working, copy=False) for x in arrays), **attributes)

        self.accepts, self.result = accepts, result
        folder = _each_size(on_sizes) if on_sizes else None
        self.primitive = Primitive(name, "elementwise", widened, vjp, folder)

    def __call__(self, *operands: Operand, **attributes: Any) -> Value:
        inputs = p.broadcast(*_of_one_dtype(operands))
        dtype = inputs[0].dtype
        if dtype not in self.accepts:
            if dtype in dtypes.STORAGE_ONLY:
                raise dtypes.refusal(dtype)
            raise DTypeError(f"{self.primitive.name} is not defined for {dtype}")
        result = dtype if self.result is None else self.result
        return self.primitive.apply(inputs, result, inputs[0].shape, **attributes)


def _of_one_dtype(operands: Sequence[Operand]) -> list[Value]:
    found = list(dict.fromkeys(x.dtype for x in operands if isinstance(x, Value)))
    if len(found) != 1:
        raise DTypeError(f"operands must have one dtype, got {' and '.join(map(str, found))}")
    return [x if isinstance(x, Value) else p.constant(x, found[0]) for x in operands]


def _each_size(function: Callable[..., Size | None]) -> Callable[..., Array | None]:
    def apply(*arrays: Array) -> Array | None:
        results = [function(*row) for row in zip(*(x.flat for x in arrays), strict=True)]
        return None if None in results else np.array(results, object).reshape(arrays[0].shape)

    return apply


def zero_vjp(grad: Value, out: Value, *inputs: Value) -> Gradients:
    """The derivative rule of a step function."""
    return [None] * len(inputs)


def _div_vjp(grad: Value, out: Value, x: Value, y: Value) -> Gradients:
    # -x / y**2 as two quotients, since y**2 may leave the range where the result does not.
    scaled = grad / y
    return scaled, -(scaled * out)


add = Elementwise("add", NUMBERS, np.add, lambda g, out, x, y: (g, g), on_sizes=operator.add)
sub = Elementwise("sub", NUMBERS, np.subtract, lambda g, out, x, y: (g, -g), on_sizes=operator.sub)
mul = Elementwise(
    "mul", NUMBERS, np.multiply, lambda g, out, x, y: (g * y, g * x), on_sizes=operator.mul
)
div = Elementwise("div", FLOATS, np.divide, _div_vjp)
neg = Elementwise("neg", NUMBERS, np.negative, lambda g, out, x: (-g,), on_sizes=operator.neg)
sign = Elementwise("sign", NUMBERS, np.sign, zero_vjp)
absolute = Elementwise("abs", NUMBERS, np.abs, lambda g, out, x: (g * sign(x),))
sqrt = Elementwise("sqrt", FLOATS, np.sqrt, lambda g, out, x: (g * 0.5 / out,))
floor = Elementwise("floor", FLOATS, np.floor, zero_vjp)
ceil = Elementwise("ceil", FLOATS, np.ceil, zero_vjp)
rint = Elementwise("rint", FLOATS, np.rint, zero_vjp)


def _dividing(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
    def reference(x: Array, y: Array) -> Any:
        if y.dtype in INTEGERS and not y.all():
            raise DIVISION_BY_ZERO.error(0)
        return function(x, y)

    return reference


def _truncated_quotient(x: Array, y: Array) -> Any:
    multiple = x - np.fmod(x, y)
    if x.dtype in INTEGERS:
        return multiple // y
    return np.where(np.isfinite(x) & (y != 0), np.rint(multiple / y), x / y)


def _size_quotient(a: Size, b: Size) -> Size | None:
    return a // b if sizes.bounds(a)[0] >= 0 and sizes.bounds(b)[0] > 0 else None


def _size_remainder(a: Size, b: Size) -> Size | None:
    return None if _size_quotient(a, b) is None else a % b


floor_div = Elementwise(
    "floor_div", NUMBERS, _dividing(np.floor_divide), zero_vjp, on_sizes=_size_quotient
)
truncate_div = Elementwise(
    "truncate_div", NUMBERS, _dividing(_truncated_quotient), zero_vjp, on_sizes=_size_quotient
)
floor_mod = Elementwise(
    "floor_mod",
    NUMBERS,
    _dividing(np.mod),
    lambda g, out, x, y: (g, -(g * floor_div(x, y))),
    on_sizes=_size_remainder,
)
truncate_mod = Elementwise(
    "truncate_mod",
    NUMBERS,
    _dividing(np.fmod),
    lambda g, out, x, y: (g, -(g * truncate_div(x, y))),
    on_sizes=_size_remainder,
)


def _pow_reference(x: Array, y: Array) -> Any:
    if y.dtype in INTEGERS and (y < 0).any():
        raise NEGATIVE_POWER.error(y[y < 0].flat[0])
    # Copies, since NumPy takes a square root for a stretched 0.5, which differs at -inf.
    return np.power(x.flatten(), y.flatten()).reshape(x.shape)


def _pow_vjp(grad: Value, out: Value, x: Value, y: Value) -> Gradients:
    # x**0 is constant in x, and 0**y in y. Other bases there keep 0 * inf out of the slopes.
    at_zero = equal(x, 0)
    slope = y * power(select(at_zero & equal(y, 0), 1, x), y - 1)
    return grad * slope, grad * out * p.log(select(at_zero, 1, x))


power = Elementwise("pow", NUMBERS, _pow_reference, _pow_vjp)


def _extremum_vjp(grad: Value, out: Value, x: Value, y: Value) -> Gradients:
    """The winner takes the gradient, and a tie shares it."""
    share = select(equal(x, y), grad * 0.5, grad)
    return select(equal(x, out), share, 0), select(equal(y, out), share, 0)


maximum = Elementwise("maximum", ALL, np.maximum, _extremum_vjp, on_sizes=sizes.maximum)
minimum = Elementwise("minimum", ALL, np.minimum, _extremum_vjp, on_sizes=sizes.minimum)


def _sizes_less(a: Size, b: Size) -> bool | None:
    low, high = sizes.bounds(a - b)
    return True if high < 0 else False if low >= 0 else None


def _sizes_equal(a: Size, b: Size) -> bool | None:
    return True if a == b else False if _sizes_less(a, b) or _sizes_less(b, a) else None


equal = Elementwise(
    "equal", ALL | {dtypes.STRING}, np.equal, zero_vjp, result=BOOL, on_sizes=_sizes_equal
)
less = Elementwise("less", ALL, np.less, zero_vjp, result=BOOL, on_sizes=_sizes_less)
less_equal = Elementwise(
    "less_equal",
    ALL,
    np.less_equal,
    zero_vjp,
    result=BOOL,
    on_sizes=lambda a, b: _sizes_less(a, b + 1),
)

_BITS = INTEGERS | {BOOL}
bit_and = Elementwise("and", _BITS, np.bitwise_and, zero_vjp)
bit_or = Elementwise("or", _BITS, np.bitwise_or, zero_vjp)
bit_xor = Elementwise("xor", _BITS, np.bitwise_xor, zero_vjp)
bit_not = Elementwise("not", _BITS, np.invert, zero_vjp)


SELECT = Primitive(
    "select",
    "elementwise",
    np.where,
    lambda g, out, condition, x, y: (None, select(condition, g, 0), select(condition, 0, g)),
    on_sizes=np.where,
)


def select(condition: Value, x: Operand, y: Operand) -> Value:
    if condition.dtype != BOOL:
        raise DTypeError(f"the condition must be bool, got {condition.dtype}")
    inputs = p.broadcast(condition, *_of_one_dtype((x, y)))
    return SELECT.apply(inputs, inputs[1].dtype, inputs[0].shape)


def _cast_reference(x: Array, dtype: DType) -> Array:
    if x.dtype not in FLOATS or dtype not in INTEGERS:
        return x.astype(dtype)
    # C leaves these conversions undefined. We saturate, and NaN gives 0.
    low, high = dtypes.extremes(dtype)
    wide = np.nan_to_num(x.astype(np.float64))
    too_high = wide >= float(high + 1)
    inside = np.where(too_high, 0, np.maximum(wide, low)).astype(dtype)
    return np.where(too_high, np.array(high, dtype), inside)


CAST = Primitive(
    "cast",
    "elementwise",
    _cast_reference,
    lambda grad, out, x, dtype: (cast(grad, x.dtype),),
    on_sizes=lambda x, dtype: x if dtype in (INT32, INT64) else None,
)


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype and not x.weak:
        return x
    if x.dtype in dtypes.STORAGE_ONLY or dtype in dtypes.STORAGE_ONLY:
        raise dtypes.refusal(x.dtype if x.dtype in dtypes.STORAGE_ONLY else dtype)
    return CAST.apply((x,), dtype, x.shape, dtype=dtype)


def _checked_reference(x: Array, valid: Array, failure: Failure) -> Array:
    if not valid.all():
        raise failure.error(x[~valid].flat[0])
    return x


CHECKED = Primitive(
    "checked",
    "elementwise",
    _checked_reference,
    lambda grad, out, x, valid, failure: (grad, None),
    on_sizes=lambda x, valid, failure: x if valid.all() else None,
)


def checked(x: Value, valid: Value, failure: Failure) -> Value:
    """The integers x, but computing an element where `valid` is false raises."""
    x, valid = p.broadcast(x, valid)
    return CHECKED.apply((x, valid), x.dtype, x.shape, failure=failure)
