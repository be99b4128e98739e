"""Arrays that are updated in order, at places that depend on data."""

from __future__ import annotations

import functools
import operator

from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering import maths
from samediff.compiler.lowering.custom.store_builder import Builder, Combine, StoreBuilder
from samediff.ir.value import Primitive, Value
from samediff.primitives.scatters import SCATTERS, Combiner


def _combine(kind: Combiner) -> Combine:
    if kind == "update":
        return lambda _, update: update
    return operator.truediv if kind == "div" else functools.partial(maths.combine, kind)


def _scatter(combine: Combine, root: Value, placer: StoreBuilder) -> list[Step]:
    base, picks, updates = root.inputs
    updated = placer.place(updates, lambda lowering, at: lowering.indexed(root, picks, at), combine)
    return [placer.fill(base), updated]


BUILDERS: dict[Primitive, Builder] = {
    primitive: functools.partial(_scatter, _combine(kind)) for kind, primitive in SCATTERS.items()
}
