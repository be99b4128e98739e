"""Primitives that return their first input, and matter only to differentiation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from samediff.core.dtypes import DIFFERENTIABLE
from samediff.ir.value import Gradients, Primitive, Value, unexpanded

IDENTITY = Primitive("identity", "elementwise", lambda x: x, lambda grad, out, x: (grad,))
STOP_GRADIENT = Primitive("stop_gradient", "elementwise", lambda x: x, lambda *_: (None,))
CUSTOM_VJP = Primitive(
    "custom_vjp",
    "other",
    lambda result, *inputs, rule: result,
    lambda grad, out, result, *inputs, rule: (None, *rule(grad, out, *inputs)),
)
IDENTITY.complex_rule = CUSTOM_VJP.complex_rule = unexpanded


def identity(x: Value) -> Value:
    """A value that is distinct from x, so that its uses can be told from those of x."""
    return Value(IDENTITY, (x,), x.dtype, x.shape, {}, weak=x.weak)


def stop_gradient(x: Value) -> Value:
    return STOP_GRADIENT.apply((x,), x.dtype, x.shape) if x.dtype in DIFFERENTIABLE else x


@dataclass(frozen=True)
class UsersRule:
    """A VJP rule from outside the package, which need not be linear: it may clip, for one."""

    rule: Callable[..., Gradients]

    def __call__(self, *values: Value) -> Gradients:
        return self.rule(*values)


def custom_vjp(result: Value, inputs: Sequence[Value], rule: Callable[..., Gradients]) -> Value:
    """`result`, differentiated by `rule(grad, out, *inputs)` and not by how it was computed."""
    return CUSTOM_VJP.apply((result, *inputs), result.dtype, result.shape, rule=rule)
