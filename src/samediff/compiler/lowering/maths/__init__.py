"""The maths library: every elementwise primitive, written once in the loop IR."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr
from samediff.compiler.loop_ir.indexing import COPY
from samediff.compiler.lowering.maths import (
    arithmetic,
    conversion,
    error_function,
    exponential,
    gamma,
    hyperbolic,
    power,
    shifts,
    threefry,
    trigonometry,
    zeta,
)
from samediff.compiler.lowering.maths.conversion import cast
from samediff.core import dtypes
from samediff.ir.value import Primitive, Value
from samediff.primitives.bits import BITCAST
from samediff.primitives.elementwise import DIVISION_BY_ZERO, NEGATIVE_POWER

__all__ = ["cast", "combine", "covers", "element", "is_simple"]


def _routine(function: Callable[..., Expr]) -> Callable[..., Expr]:
    return functools.partial(ir.call, function)


_DIVISIONS = {
    "floor_div": _routine(arithmetic.floor_div),
    "truncate_div": _routine(arithmetic.truncate_div),
    "floor_mod": _routine(arithmetic.floor_mod),
    "truncate_mod": _routine(arithmetic.truncate_mod),
}
_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "neg": operator.neg,
    "abs": arithmetic.absolute,
    "sign": arithmetic.sign,
    "sqrt": ir.sqrt,
    "floor": ir.floor,
    "ceil": lambda x: -ir.floor(-x),
    "rint": ir.rint,
    "maximum": arithmetic.maximum,
    "minimum": arithmetic.minimum,
    "equal": Expr.equals,
    "less": operator.lt,
    "less_equal": operator.le,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "shift_left": shifts.shift_left,
    "shift_right": shifts.shift_right,
    "pow": _routine(power.power),
    "exp": _routine(exponential.exp),
    "expm1": _routine(exponential.expm1),
    "log": _routine(exponential.log),
    "log1p": _routine(exponential.log1p),
    "tanh": _routine(exponential.tanh),
    "sinh": _routine(hyperbolic.sinh),
    "cosh": _routine(hyperbolic.cosh),
    "asinh": _routine(hyperbolic.asinh),
    "acosh": _routine(hyperbolic.acosh),
    "atanh": _routine(hyperbolic.atanh),
    "sin": _routine(trigonometry.sin),
    "cos": _routine(trigonometry.cos),
    "tan": _routine(trigonometry.tan),
    "asin": _routine(trigonometry.asin),
    "acos": _routine(trigonometry.acos),
    "atan": _routine(trigonometry.atan),
    "atan2": _routine(trigonometry.atan2),
    "lgamma": _routine(gamma.lgamma),
    "digamma": _routine(gamma.digamma),
    "polygamma": _routine(gamma.polygamma),
    "log_gamma_weight": _routine(gamma.log_gamma_weight),
    "erf": _routine(error_function.erf),
    "erfc": _routine(error_function.erfc),
    "zeta": _routine(zeta.zeta),
    "quantize": conversion.quantize,
    "dequantize": conversion.dequantize,
    "rescale": ir.mad,
    "random_bits": _routine(threefry.random_bits),
    **_DIVISIONS,
}
_UNWIDENED = (p.IDENTITY, COPY, p.SELECT, p.CAST, BITCAST, p.CHECKED)


def covers(primitive: Primitive) -> bool:
    """Whether `element` can lower the primitive."""
    return primitive.name in _FUNCTIONS or primitive in _UNWIDENED


def is_simple(primitive: Primitive) -> bool:
    """Whether the primitive takes an instruction or two, rather than a routine."""
    return not isinstance(_FUNCTIONS.get(primitive.name), functools.partial)


def element(value: Value, args: Sequence[Expr]) -> Expr:
    """One element of an elementwise value, from the matching elements of its inputs."""
    primitive, dtype = value.primitive, value.inputs[0].dtype
    if primitive in (p.IDENTITY, COPY):
        return args[0]
    if primitive is p.SELECT:
        return ir.select(*args)
    if primitive is p.CAST:
        return cast(args[0], dtype, value.dtype)
    if primitive is BITCAST:
        return args[0].bits_as(ir.storage_type(value.dtype))
    if primitive.name in ("quantize", "dequantize"):
        return _FUNCTIONS[primitive.name](*args, **value.attributes)
    if primitive is p.CHECKED:
        return ir.check(args[0], args[1], value.attributes["failure"], value.blame)
    if dtype in dtypes.INTEGERS and primitive.name in _DIVISIONS:
        args = args[0], ir.check(args[1], ~args[1].equals(0), DIVISION_BY_ZERO, value.blame)
    if dtype in dtypes.SIGNED and primitive is p.power.primitive:
        args = args[0], ir.check(args[1], args[1] >= 0, NEGATIVE_POWER, value.blame)
    widened = [cast(x, dtype, dtypes.working_type(dtype)) for x in args]
    function = _FUNCTIONS[primitive.name]
    if primitive is p.exp.primitive and _is_nonpositive(value.inputs[0]):
        function = _routine(exponential.exp_of_nonpositive)
    result = function(*widened, **value.attributes)
    return cast(result, result.dtype, value.dtype)


def _is_nonpositive(value: Value) -> bool:
    """Whether the value is -|x|, as in a sigmoid, or x - max(x), as in a softmax."""
    if value.primitive is p.neg.primitive:
        return value.inputs[0].primitive is p.absolute.primitive
    if value.primitive is not p.sub.primitive:
        return False
    x, bound = value.inputs
    if bound.primitive is p.BROADCAST:
        (bound,) = bound.inputs
    return (
        bound.primitive is p.REDUCE and bound.attributes["kind"] == "max" and bound.inputs[0] is x
    )


def combine(kind: str, total: Expr, x: Expr) -> Expr:
    """One step of a reduction."""
    if kind in ("max", "min"):
        return arithmetic.running_extremum(total, x, operator.gt if kind == "max" else operator.lt)
    return total + x if kind == "sum" else total * x
