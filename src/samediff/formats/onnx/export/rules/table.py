"""The table of rules, and what several of them share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from samediff import primitives as p
from samediff.ir.value import PRIMITIVES, Primitive, Value

Rule = TypeVar("Rule", bound=Callable[..., Value])

RULES: dict[Primitive, Callable[..., Value]] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register `rule(out, *inputs, **attributes)`: `out`, from operators and simpler primitives."""

    def register(function: Rule) -> Rule:
        RULES.update({PRIMITIVES[name]: function for name in names})
        return function

    return register


def only_value(x: Value) -> Any:
    """The number that every element is known to be, or None."""
    if x.primitive in (p.BROADCAST, p.RESHAPE):
        return only_value(x.inputs[0])
    if x.primitive is p.CAST and x.inputs[0].primitive is p.CONSTANT:
        x = x.folded()
    if x.primitive is not p.CONSTANT or x.size == 0:
        return None
    contents = x.attributes["contents"]
    return contents.flat[0].item() if (contents == contents.flat[0]).all() else None


def is_nan(x: Value) -> Value:
    return ~p.equal(x, x)


def moved(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source]
    return p.transpose(x, [*order[:destination], source, *order[destination:]])
