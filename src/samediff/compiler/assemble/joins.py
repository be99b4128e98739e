"""Arrays made of parts at known places."""

from __future__ import annotations

from samediff import primitives as p
from samediff.compiler.assemble.placer import Builder, Placer
from samediff.compiler.kernels import Step
from samediff.core.sizes import Size
from samediff.primitives.value import Primitive, Value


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
    return [placer.fill(p.zeros_like(root)), part]


BUILDERS: dict[Primitive, Builder] = {p.CONCAT: _concat, p.EMBED: _embed}
