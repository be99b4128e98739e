"""Drives the rewrites to a fixed point, and shares equal sub-expressions."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext

from samediff import primitives as p
from samediff.compiler.rewrites import REWRITES, Rewrite
from samediff.primitives.value import Primitive, Value, values_behind

Further = Mapping[Primitive | None, Sequence[Rewrite]]


def simplify(outputs: Sequence[Value], further: Further | None = None) -> list[Value]:
    """Equivalent values. The `further` rewrites are tried after the usual ones."""
    simplifier = _Simplifier(further or {})
    for value in values_behind(outputs):
        simplifier.visit(value)
    return [simplifier.visit(x) for x in outputs]


class _Simplifier:
    def __init__(self, further: Further) -> None:
        self._further = further
        self._result: dict[Value, Value] = {}
        self._shared: dict[Hashable, Value] = {}

    def visit(self, value: Value) -> Value:
        """Recurses only into what a rewrite has just made, so never deeply."""
        if value.primitive is p.PARAMETER:
            return value
        if value not in self._result:
            rebuilt = value.with_inputs([self.visit(x) for x in value.inputs])
            if regions := value.attributes.get("regions"):
                simplified = tuple(x.after(lambda y: simplify(y, self._further)) for x in regions)
                rebuilt.attributes = {**value.attributes, "regions": simplified}
            key = _identity(rebuilt)
            if key not in self._shared:
                self._shared[key] = self._rewrite(rebuilt)
            result = self._result[value] = self._shared[key]
            self._result[result] = result
        return self._result[value]

    def _rewrite(self, value: Value) -> Value:
        with value.blame.active() if value.blame else nullcontext():
            own, further = (x.get(value.primitive, ()) for x in (REWRITES, self._further))
            for rewrite in (*own, *REWRITES[None], *further, *self._further.get(None, ())):
                if (better := rewrite(value)) is not None:
                    return self.visit(better)
        return value


def _identity(value: Value) -> Hashable:
    contents = value.contents
    if contents is None:
        details: Hashable = tuple(value.attributes.items())
    else:
        details = tuple(contents.flat) if contents.dtype == object else contents.tobytes()
    return value.primitive, value.inputs, value.dtype, value.shape, details
