"""Lowers concat and pad, which store their inputs at known offsets of the result."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from samediff import primitives as p
from samediff.compiler.loop_ir.indexing import is_append
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.custom.store_builder import CustomLowering, StoreBuilder
from samediff.compiler.passes.algebraic import broadcast_view
from samediff.ir.value import Primitive, Value
from samediff.shapes.sizes import Shape, Size

_PARTS_PER_LOOP = 4


def _concat(root: Value, builder: StoreBuilder) -> list[Step]:
    axis = root.attributes["axis"]
    starts: list[Size] = [0] * root.ndim
    alike: defaultdict[Shape, list[tuple[Value, Shape]]] = defaultdict(list)
    # Aliasing turns an append's copy of its first part into growth in place.
    first = builder.start_from(root.inputs[0]) if is_append(root) else []
    for number, part in enumerate(root.inputs):
        if number or not is_append(root):
            alike[part.shape].append((part, tuple(starts)))
        starts[axis] = starts[axis] + part.shape[axis]
    return first + [
        builder.store_parts(parts[at : at + _PARTS_PER_LOOP], [1] * root.ndim)
        for parts in alike.values()
        for at in range(0, len(parts), _PARTS_PER_LOOP)
    ]


def _pad(root: Value, builder: StoreBuilder) -> list[Step]:
    starts, steps = root.attributes["starts"], root.attributes["steps"]
    part = builder.store_parts([(root.inputs[0], starts)], steps)
    return [builder.fill(p.zeros_like(root)), part]


def border_steps(root: Value, builder: StoreBuilder) -> list[Step]:
    (inside,), zero, steps = root.inputs, p.constant(np.zeros((), root.dtype)), []
    for axis, start in enumerate(root.attributes["starts"]):
        end = start + inside.shape[axis]
        alike: defaultdict[Size, list[tuple[Value, Shape]]] = defaultdict(list)
        for first, width in ((0, start), (end, root.shape[axis] - end)):
            slab = broadcast_view(
                p.reshape(zero, [1] * root.ndim),
                (*root.shape[:axis], width, *root.shape[axis + 1 :]),
            )
            alike[width].append((slab, tuple(first if i == axis else 0 for i in range(root.ndim))))
        steps += [
            builder.store_parts(x, [1] * root.ndim) for width, x in alike.items() if width != 0
        ]
    return steps


LOWERINGS: dict[Primitive, CustomLowering] = {p.CONCAT: _concat, p.PAD: _pad}
