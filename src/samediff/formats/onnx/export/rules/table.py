"""The table of lowering rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from samediff import primitives as p
from samediff.ir.value import Primitive, Value
from samediff.primitives.catalogue import primitive_named

Rule = TypeVar("Rule", bound=Callable[..., Value])

RULES: dict[Primitive, Callable[..., Value]] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Registers `rule(out, *inputs, **attributes)`, which gives a value equal to `out`."""

    def register(function: Rule) -> Rule:
        RULES.update({primitive_named(name): function for name in names})
        return function

    return register


def splat_value(x: Value) -> Any:
    """The number that every element is known to be, or None."""
    if x.primitive in (p.BROADCAST, p.RESHAPE):
        return splat_value(x.inputs[0])
    if x.primitive is p.CAST and x.inputs[0].primitive is p.CONSTANT:
        x = x.folded()
    if x.primitive is not p.CONSTANT or x.size == 0:
        return None
    contents = x.attributes["known_value"]
    return contents.flat[0].item() if (contents == contents.flat[0]).all() else None
