"""Arrays that are updated in order, at places that depend on data."""

from __future__ import annotations

from samediff import primitives as p
from samediff.compiler.assemble.placer import Builder, Placer
from samediff.compiler.kernels import Step
from samediff.primitives.value import Primitive, Value


def _scatter_add(root: Value, placer: Placer) -> list[Step]:
    base, picks, updates = root.inputs
    added = placer.place(updates, lambda lowering, at: lowering.indexed(root, picks, at), add=True)
    return [placer.fill(base), added]


BUILDERS: dict[Primitive, Builder] = {p.SCATTER_ADD: _scatter_add}
