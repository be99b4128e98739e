"""Lowers scatters: start from the base, then apply the updates in order at computed indices."""

from __future__ import annotations

import functools
import operator

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.indexing import Position, flatten, position_in
from samediff.compiler.loop_ir.steps import WIDE_ROW, Axis, Step, Store, map_kernel
from samediff.compiler.lowering import maths
from samediff.compiler.lowering.custom.store_builder import (
    Combine,
    CustomLowering,
    StoreBuilder,
    block_count,
    combining,
    moved,
    ordered_kernel,
)
from samediff.core.dtypes import FLOATS
from samediff.ir.value import Primitive, Value
from samediff.primitives.reductions import Reduction, neutral_element
from samediff.primitives.scatters import SCATTERS, Combiner
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# A block's updates must outnumber the elements of its own copy of the result by this factor.
_UPDATES_PER_ELEMENT = 8


def _combine(kind: Combiner) -> Combine:
    if kind == "update":
        return lambda _, update: update
    return operator.truediv if kind == "div" else functools.partial(maths.combine, kind)


def _scatter(kind: Combiner, root: Value, builder: StoreBuilder) -> list[Step]:
    base, _, updates = root.inputs
    axis, steps, done = root.attributes["axis"], builder.start_from(base), 0
    shape = updates.shape
    if (kind == "sum" or kind == "max" or kind == "min") and (blocks := _blocks(root)) != 0:
        length = shape[axis] // sizes.maximum(blocks, 1)
        steps += _scatter_in_blocks(kind, builder, blocks, length)
        done = blocks * length
        if done == shape[axis]:
            return steps
        shape = (*shape[:axis], shape[axis] - done, *shape[axis + 1 :])
    position = position_in(shape, range(len(shape)))
    at = position if done == 0 else moved(position, axis, Index(done))
    partition = flatten(position[:axis], shape[:axis])
    start = Access(builder.storage.buffer(root), Index())
    return [*steps, _updating(kind, builder, shape, at, start, partition)]


def _updating(
    kind: Combiner, builder: StoreBuilder, loops: Shape, at: Position, start: Access, key: Index
) -> Step:
    """Combines the update `at` each position of the loops into the array at `start`."""
    root, lowering = builder.root, builder.lowering()
    _, indices, updates = root.inputs
    index = start.index + flatten(lowering.indexed(root, indices, at), root.shape)
    store = combining(Access(start.buffer, index), _combine(kind), lowering.element(updates, at))
    return ordered_kernel(builder.ops(lowering), loops, [store], key)


def _blocks(root: Value) -> Size:
    """How many blocks to cut many narrow updates of a small array into, as in a histogram."""
    axis, (_, indices, updates) = root.attributes["axis"], root.inputs
    if (
        indices.ndim == 0
        or sizes.product(root.shape[:axis]) != 1
        or sizes.bounds(sizes.product(root.shape[axis + 1 :]))[1] >= WIDE_ROW
        or sizes.symbols_in(root.size) & sizes.symbols_in(updates.size)
    ):
        return 0
    return block_count(updates.shape[axis], updates.size, _UPDATES_PER_ELEMENT * root.size)


def _scatter_in_blocks(
    kind: Reduction, builder: StoreBuilder, blocks: Size, length: Size
) -> list[Step]:
    """Each block updates an array of its own. Those are then combined into the result, in order."""
    root, axis = builder.root, builder.root.attributes["axis"]
    partials, ops = Buffer(root.dtype, blocks * root.size), builder.ops(builder.lowering())
    is_float_sum = kind == "sum" and root.dtype in FLOATS
    neutral = ir.literal(-0.0 if is_float_sum else neutral_element(kind, root.dtype), root.dtype)
    fill = Store(Access(partials, Index.along(0)), neutral)

    shape = root.inputs[2].shape
    loops = (blocks, *shape[:axis], length, *shape[axis + 1 :])
    block, *position = position_in(loops, range(len(loops)))
    at = moved(tuple(position), axis, block * length)
    scatter = _updating(kind, builder, loops, at, Access(partials, block * root.size), block)

    block, element = position_in((blocks, root.size), range(2))
    partial = ir.load(Access(partials, block * root.size + element))
    total = combining(Access(builder.storage.buffer(root), element), _combine(kind), partial)
    return [
        map_kernel(ops, [Axis(0, partials.count)], [fill]),
        scatter,
        ordered_kernel(ops, (blocks, root.size), [total], element),
    ]


LOWERINGS: dict[Primitive, CustomLowering] = {
    primitive: functools.partial(_scatter, kind) for kind, primitive in SCATTERS.items()
}
