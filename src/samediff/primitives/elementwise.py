"""Arithmetic, comparisons, logic, selection and casts."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from samediff.core import dtypes
from samediff.core.dtypes import ALL, BOOL, FLOATS, INT32, INT64, INTEGERS, NUMBERS, Array, DType
from samediff.core.errors import DivisionByZeroError, DTypeError, ExecutionError, Failure
from samediff.ir.value import Gradients, Operand, Primitive, Value, constant
from samediff.primitives.views import broadcast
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
        symbolic_eval: Callable[..., Size | None] | None = None,
    ) -> None:
        def widened(*arrays: Array, **attributes: Any) -> Any:
            working = dtypes.working_type(arrays[0].dtype)
            return reference(*(x.astype(working, copy=False) for x in arrays), **attributes)

        self.accepts, self.result = accepts, result
        on_arrays = _map_over_sizes(symbolic_eval) if symbolic_eval else None
        self.primitive = Primitive(name, "elementwise", widened, vjp, on_arrays)

    def __call__(self, *operands: Operand, **attributes: Any) -> Value:
        inputs = broadcast(*_of_one_dtype(operands))
        dtype = inputs[0].dtype
        is_expanded = dtype in dtypes.COMPLEX and self.primitive.complex_rule
        if dtype not in self.accepts and not is_expanded:
            if dtype in dtypes.STORAGE_ONLY:
                raise dtypes.storage_only_error(dtype)
            raise DTypeError(f"{self.primitive.name} is not defined for {dtype}")
        result = dtype if self.result is None else self.result
        return self.primitive.apply(inputs, result, inputs[0].shape, **attributes)


def _of_one_dtype(operands: Sequence[Operand]) -> list[Value]:
    found = list(dict.fromkeys(x.dtype for x in operands if isinstance(x, Value)))
    if len(found) != 1:
        raise DTypeError(f"operands must have one dtype, got {' and '.join(map(str, found))}")
    return [x if isinstance(x, Value) else constant(x, found[0]) for x in operands]


def _map_over_sizes(function: Callable[..., Size | None]) -> Callable[..., Array | None]:
    def apply(*arrays: Array) -> Array | None:
        results = [function(*row) for row in zip(*(x.flat for x in arrays), strict=True)]
        return None if None in results else np.array(results, object).reshape(arrays[0].shape)

    return apply


def zero_vjp(grad: Value, out: Value, *inputs: Value) -> Gradients:
    """The VJP rule of a piecewise constant function."""
    return [None] * len(inputs)


def _div_vjp(grad: Value, out: Value, x: Value, y: Value) -> Gradients:
    # -x / y**2 as two quotients, since y**2 may leave the range where the result does not.
    scaled = grad / y
    return scaled, -(scaled * out)


add = Elementwise("add", NUMBERS, np.add, lambda g, out, x, y: (g, g), symbolic_eval=operator.add)
sub = Elementwise(
    "sub", NUMBERS, np.subtract, lambda g, out, x, y: (g, -g), symbolic_eval=operator.sub
)
mul = Elementwise(
    "mul", NUMBERS, np.multiply, lambda g, out, x, y: (g * y, g * x), symbolic_eval=operator.mul
)
div = Elementwise("div", FLOATS, np.divide, _div_vjp)
neg = Elementwise("neg", NUMBERS, np.negative, lambda g, out, x: (-g,), symbolic_eval=operator.neg)
sign = Elementwise("sign", NUMBERS, np.sign, zero_vjp)
absolute = Elementwise("abs", NUMBERS, np.abs, lambda g, out, x: (g * sign(x),))
sqrt = Elementwise("sqrt", FLOATS, np.sqrt, lambda g, out, x: (g * 0.5 / out,))
floor = Elementwise("floor", FLOATS, np.floor, zero_vjp)
ceil = Elementwise("ceil", FLOATS, np.ceil, zero_vjp)
rint = Elementwise("rint", FLOATS, np.rint, zero_vjp)


def _checking_divisor(function: Callable[[Array, Array], Any]) -> Callable[[Array, Array], Any]:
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


def _division(name: str, function: Callable[..., Any]) -> Elementwise:
    reference = _checking_divisor(function)
    return Elementwise(name, NUMBERS, reference, zero_vjp, symbolic_eval=_size_quotient)


def _remainder(name: str, function: Callable[..., Any], quotient: Elementwise) -> Elementwise:
    def vjp(grad: Value, out: Value, x: Value, y: Value) -> Gradients:
        return grad, -(grad * quotient(x, y))

    reference = _checking_divisor(function)
    return Elementwise(name, NUMBERS, reference, vjp, symbolic_eval=_size_remainder)


floor_div = _division("floor_div", np.floor_divide)
truncate_div = _division("truncate_div", _truncated_quotient)
floor_mod = _remainder("floor_mod", np.mod, floor_div)
truncate_mod = _remainder("truncate_mod", np.fmod, truncate_div)


def _extremum_vjp(grad: Value, out: Value, x: Value, y: Value) -> Gradients:
    """The selected operand gets the cotangent. In a tie, each gets half."""
    cotangent = select(equal(x, y), grad * 0.5, grad)
    return select(equal(x, out), cotangent, 0), select(equal(y, out), cotangent, 0)


maximum = Elementwise("maximum", ALL, np.maximum, _extremum_vjp, symbolic_eval=sizes.maximum)
minimum = Elementwise("minimum", ALL, np.minimum, _extremum_vjp, symbolic_eval=sizes.minimum)


def _sizes_less(a: Size, b: Size) -> bool | None:
    low, high = sizes.bounds(a - b)
    return True if high < 0 else False if low >= 0 else None


def _sizes_equal(a: Size, b: Size) -> bool | None:
    return True if a == b else False if _sizes_less(a, b) or _sizes_less(b, a) else None


equal = Elementwise(
    "equal", ALL | {dtypes.STRING}, np.equal, zero_vjp, result=BOOL, symbolic_eval=_sizes_equal
)
less = Elementwise("less", ALL, np.less, zero_vjp, result=BOOL, symbolic_eval=_sizes_less)
less_equal = Elementwise(
    "less_equal",
    ALL,
    np.less_equal,
    zero_vjp,
    result=BOOL,
    symbolic_eval=lambda a, b: _sizes_less(a, b + 1),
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
    symbolic_eval=np.where,
    jvp="linear",
)


def select(condition: Value, x: Operand, y: Operand) -> Value:
    if condition.dtype != BOOL:
        raise DTypeError(f"the condition must be bool, got {condition.dtype}")
    inputs = broadcast(condition, *_of_one_dtype((x, y)))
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
    symbolic_eval=lambda x, dtype: x if dtype in (INT32, INT64) else None,
    jvp="linear",
)


def cast(x: Value, dtype: DType) -> Value:
    if x.dtype == dtype and not x.weak:
        return x
    if x.dtype in dtypes.STORAGE_ONLY or dtype in dtypes.STORAGE_ONLY:
        raise dtypes.storage_only_error(x.dtype if x.dtype in dtypes.STORAGE_ONLY else dtype)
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
    symbolic_eval=lambda x, valid, failure: x if valid.all() else None,
)


def checked(x: Value, valid: Value, failure: Failure) -> Value:
    """The integers x, with a run-time check that raises `failure` where `valid` is false."""
    x, valid = broadcast(x, valid)
    return CHECKED.apply((x, valid), x.dtype, x.shape, failure=failure)


# The operators that `Value` declares. An `Elementwise` is no function, so it would not bind `self`.
Value.__neg__ = lambda x: neg(x)
Value.__invert__ = lambda x: bit_not(x)
Value.__add__ = lambda x, y: add(x, y)
Value.__radd__ = lambda x, y: add(y, x)
Value.__sub__ = lambda x, y: sub(x, y)
Value.__rsub__ = lambda x, y: sub(y, x)
Value.__mul__ = lambda x, y: mul(x, y)
Value.__rmul__ = lambda x, y: mul(y, x)
Value.__truediv__ = lambda x, y: div(x, y)
Value.__rtruediv__ = lambda x, y: div(y, x)
Value.__lt__ = lambda x, y: less(x, y)
Value.__le__ = lambda x, y: less_equal(x, y)
Value.__gt__ = lambda x, y: less(y, x)
Value.__ge__ = lambda x, y: less_equal(y, x)
Value.__and__ = lambda x, y: bit_and(x, y)
Value.__or__ = lambda x, y: bit_or(x, y)
