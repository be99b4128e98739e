"""Inlines checkpoints, which matter only until all gradients are taken.

%1 = cond true is_checkpoint { exp %0 }    becomes    %1 = exp %0
"""

from __future__ import annotations

from collections.abc import Sequence

from samediff.ir.regions import RESULT, inputs_of, of_kind
from samediff.ir.size_statements import STATEMENT
from samediff.ir.traversal import Remap, rebuild, walk, with_bodies_rewritten
from samediff.ir.value import Labelled, Value, toposort


def _is_inlined(value: Value) -> bool:
    is_checkpoint = value.attributes.get("is_checkpoint", False)
    return is_checkpoint and not of_kind(STATEMENT, value.regions[0].results)


def inline_checkpoints(outputs: Sequence[Value]) -> list[Value]:
    if not any(map(_is_inlined, walk(outputs))):
        return list(outputs)
    inlined: dict[Value, Labelled] = {}

    def remake(value: Value, remap: Remap) -> Value:
        if value.primitive is RESULT and value.inputs[0] in inlined:
            return inlined[value.inputs[0]][value.attributes["label"]]
        copy = with_bodies_rewritten(value, remap(value.inputs), inline_checkpoints)
        if _is_inlined(copy):
            inlined[value] = copy.regions[0].inline(inputs_of(copy))
        return copy

    return rebuild(toposort(outputs), outputs, remake)
