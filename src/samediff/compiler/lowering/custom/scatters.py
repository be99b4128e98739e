"""Lowers scatters: start from the base, then apply the updates in order at computed indices."""

from __future__ import annotations

import functools
import operator

from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering import maths
from samediff.compiler.lowering.custom.store_builder import Combine, CustomLowering, StoreBuilder
from samediff.ir.value import Primitive, Value
from samediff.primitives.scatters import SCATTERS, Combiner


def _combine(kind: Combiner) -> Combine:
    if kind == "update":
        return lambda _, update: update
    return operator.truediv if kind == "div" else functools.partial(maths.combine, kind)


def _scatter(combine: Combine, root: Value, builder: StoreBuilder) -> list[Step]:
    base, indices, updates = root.inputs
    updated = builder.store_part(
        updates, lambda lowering, at: lowering.indexed(root, indices, at), combine
    )
    return [*builder.start_from(base), updated]


LOWERINGS: dict[Primitive, CustomLowering] = {
    primitive: functools.partial(_scatter, _combine(kind)) for kind, primitive in SCATTERS.items()
}
