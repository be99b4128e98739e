"""Lowers cumulative reductions and linear recurrences, which carry a state along one axis."""

from __future__ import annotations

from dataclasses import replace

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index
from samediff.compiler.loop_ir.indexing import Position, flatten, loop_sizes, position_in
from samediff.compiler.loop_ir.steps import (
    NO_AXIS,
    Axis,
    ScanKernel,
    Step,
    Store,
    current,
    indices,
    map_kernel,
    merge_axes,
)
from samediff.compiler.lowering import maths
from samediff.compiler.lowering.custom.store_builder import CustomLowering, StoreBuilder, loop_axes
from samediff.compiler.lowering.elements import Lowering
from samediff.core.dtypes import Scalar
from samediff.ir.value import Primitive, Value
from samediff.primitives.cumulative import CUMULATE
from samediff.primitives.recurrence import RECURRENCE
from samediff.primitives.reductions import accumulator_type, neutral_element
from samediff.shapes import sizes


def _position(root: Value) -> Position:
    """The position that visits the scanned axis in the scan's direction."""
    position, axis = list(position_in(root.shape, range(root.ndim))), root.attributes["axis"]
    if root.attributes["reverse"]:
        position[axis] = position[axis] * -1 + Index(root.shape[axis] - 1)
    return tuple(position)


def _scan_kernel(
    builder: StoreBuilder,
    lowering: Lowering,
    state: Expr,
    start: Scalar,
    next_state: Expr,
    result: Expr,
) -> ScanKernel:
    root = builder.root
    axis, axes = root.attributes["axis"], loop_axes(root.shape)
    first, last = (len(loop_sizes(root.shape[:end])) for end in (axis, axis + 1))
    store = Store(builder.access(_position(root)), result)
    used = indices([store], [next_state])
    before, after = merge_axes(axes[:first], used), merge_axes(axes[last:], used)
    along = axes[first] if first < last else NO_AXIS
    across = after.pop() if after else NO_AXIS
    ops = builder.ops(lowering)
    return ScanKernel(ops, before + after, along, across, state, start, next_state, store)


def _cumulate(root: Value, builder: StoreBuilder) -> list[Step]:
    kind, lowering = root.attributes["kind"], builder.lowering()
    acc_type = accumulator_type(kind, root.dtype)
    state = Expr("state", acc_type)
    element = maths.cast(lowering.element(root.inputs[0], _position(root)), root.dtype, acc_type)
    next_state = maths.combine(kind, state, element)
    result = maths.cast(state if root.attributes["exclusive"] else next_state, acc_type, root.dtype)
    kernel = _scan_kernel(
        builder, lowering, state, neutral_element(kind, acc_type), next_state, result
    )
    return [replace(kernel, reduction=kind)]


def _recurrence(root: Value, builder: StoreBuilder) -> list[Step]:
    lowering, position = builder.lowering(), _position(root)
    axis, start = root.attributes["axis"], root.attributes["start"]
    scale, shift = (lowering.element(x, position) for x in root.inputs[:2])

    def advance(state: Expr) -> Expr:
        return ir.select(state.equals(0), shift, scale * state + shift)

    if root.attributes["key_count"] is None:
        state = Expr("state", root.dtype)
        return [_scan_kernel(builder, lowering, state, start, advance(state), state)]

    # One state for each key, kept in memory and updated as a scatter would.
    shape = (*root.shape[:axis], root.attributes["key_count"], *root.shape[axis + 1 :])
    states = Buffer(root.dtype, sizes.product(shape))
    cell = Access(states, flatten(lowering.indexed(root, root.inputs[2], position), shape))
    state = current(cell)
    starts = [Store(Access(states, Index.along(0)), ir.literal(start, root.dtype))]
    stores = [Store(builder.access(position), state), Store(cell, advance(state), in_order=True)]
    ops = builder.ops(lowering)
    return [
        map_kernel(ops, [Axis(0, states.count)], starts),
        map_kernel(ops, loop_axes(root.shape), stores),
    ]


LOWERINGS: dict[Primitive, CustomLowering] = {CUMULATE: _cumulate, RECURRENCE: _recurrence}
