"""Primitives that return their first input, and matter only to differentiation."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff.core.dtypes import FLOATS
from samediff.ir.value import Gradients, Primitive, Value

IDENTITY = Primitive("identity", "elementwise", lambda x: x, lambda grad, out, x: (grad,))
STOP_GRADIENT = Primitive("stop_gradient", "elementwise", lambda x: x, lambda *_: (None,))
CUSTOM_VJP = Primitive(
    "custom_vjp",
    "other",
    lambda result, *inputs, rule: result,
    lambda grad, out, result, *inputs, rule: (None, *rule(grad, out, *inputs)),
)


def identity(x: Value) -> Value:
    """A value that is distinct from x, so that its uses can be told from those of x."""
    return Value(IDENTITY, (x,), x.dtype, x.shape, {}, weak=x.weak)


def stop_gradient(x: Value) -> Value:
    return STOP_GRADIENT.apply((x,), x.dtype, x.shape) if x.dtype in FLOATS else x


def custom_vjp(result: Value, inputs: Sequence[Value], rule: Callable[..., Gradients]) -> Value:
    """`result`, differentiated by `rule(grad, out, *inputs)` and not by how it was computed."""
    return CUSTOM_VJP.apply((result, *inputs), result.dtype, result.shape, rule=rule)
