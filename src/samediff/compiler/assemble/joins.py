"""Arrays made of parts at known places."""

from __future__ import annotations

import operator

from samediff import primitives as p
from samediff.compiler.assemble.placer import Builder, Placer
from samediff.compiler.kernels import Step
from samediff.compiler.views import walked
from samediff.core.sizes import Size
from samediff.primitives.value import Primitive, Value
from samediff.primitives.windows import OVERLAP_ADD, may_overlap


def _concat(root: Value, placer: Placer) -> list[Step]:
    axis = root.attributes["axis"]
    starts: list[Size] = [0] * root.ndim
    steps = []
    for part in root.inputs:
        steps.append(placer.place_at(part, starts, [1] * root.ndim))
        starts[axis] = starts[axis] + part.shape[axis]
    return steps


def _embed(root: Value, placer: Placer) -> list[Step]:
    part = placer.place_at(root.inputs[0], root.attributes["starts"], root.attributes["steps"])
    covered = root.inputs[0].shape == root.shape
    return [part] if covered else [placer.fill(p.zeros_like(root)), part]


def _overlap_add(root: Value, placer: Placer) -> list[Step]:
    """Lanes run along one axis, whose step is positive, so no two of them share an address."""
    (parts,), walks = root.inputs, root.attributes["walks"]
    combine = operator.add if may_overlap(walks, parts.shape) else None
    placed = placer.place(parts, lambda _, at: walked(at, walks, root.ndim), combine)
    return [placer.fill(p.zeros_like(root)), placed]


BUILDERS: dict[Primitive, Builder] = {p.CONCAT: _concat, p.EMBED: _embed, OVERLAP_ADD: _overlap_add}
