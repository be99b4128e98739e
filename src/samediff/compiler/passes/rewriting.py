"""Local rewrites, and the driver that applies them until none matches.

A rewrite takes a value whose operands are already simplified, and gives a better one or None. The
driver also eliminates common subexpressions: values with equal operations and operands become one.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext
from typing import TypeAlias

from samediff import primitives as p
from samediff.ir.traversal import with_bodies_rewritten
from samediff.ir.value import Primitive, Value, toposort

Rewrite: TypeAlias = Callable[[Value], Value | None]


class RewriteSet:
    """Rewrites in order. For a value, those for its primitive are tried before those for all."""

    def __init__(self, *parts: RewriteSet) -> None:
        self._rewrites: list[tuple[Primitive | None, Rewrite]] = [
            entry for part in parts for entry in part._rewrites
        ]

    def on(self, *primitives: Primitive) -> Callable[[Rewrite], Rewrite]:
        """A decorator that adds a rewrite for these primitives, or for all if none is given."""

        def add(rewrite: Rewrite) -> Rewrite:
            self._rewrites += [(primitive, rewrite) for primitive in primitives or [None]]
            return rewrite

        return add

    def matching(self, primitive: Primitive) -> list[Rewrite]:
        return [x for wanted in (primitive, None) for key, x in self._rewrites if key is wanted]


def apply_rewrites(outputs: Sequence[Value], *sets: RewriteSet) -> list[Value]:
    """Equivalent outputs, to which no rewrite applies. An earlier set is tried before a later."""
    driver = _Driver(sets)
    for value in toposort(outputs):
        driver.visit(value)
    return [driver.visit(x) for x in outputs]


class _Driver:
    def __init__(self, sets: Sequence[RewriteSet]) -> None:
        self._sets = sets
        self._candidates: dict[Primitive, list[Rewrite]] = {}
        self._rewritten: dict[Value, Value] = {}
        self._by_expression: dict[Hashable, Value] = {}

    def visit(self, value: Value) -> Value:
        """It recurses only into what a rewrite has just made, so never deeply."""
        if (result := self._rewritten.get(value)) is not None:
            return result
        if value.primitive is p.PARAMETER:
            return value
        inputs = [self.visit(x) for x in value.inputs]
        rebuilt = with_bodies_rewritten(value, inputs, self._rewrite_body)
        key = _expression_key(rebuilt)
        if (result := self._by_expression.get(key)) is None:
            result = self._by_expression[key] = self._rewrite(rebuilt)
        self._rewritten[value] = self._rewritten[result] = result
        return result

    def _rewrite_body(self, results: Sequence[Value]) -> list[Value]:
        return apply_rewrites(results, *self._sets)

    def _rewrite(self, value: Value) -> Value:
        primitive = value.primitive
        if primitive not in self._candidates:
            self._candidates[primitive] = [x for s in self._sets for x in s.matching(primitive)]
        with value.blame.active() if value.blame else nullcontext():
            for rewrite in self._candidates[primitive]:
                if (better := rewrite(value)) is not None:
                    return self.visit(better)
        return value


def _expression_key(value: Value) -> Hashable:
    contents = value.known_value
    if contents is None:
        details: Hashable = tuple(value.attributes.items())
    else:
        details = tuple(contents.flat) if contents.dtype == object else contents.tobytes()
    return value.primitive, value.inputs, value.dtype, value.shape, details
