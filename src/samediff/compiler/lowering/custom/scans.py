"""Lowers cumulative reductions and linear recurrences, which carry a state along one axis."""

from __future__ import annotations

from dataclasses import replace

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index
from samediff.compiler.loop_ir.indexing import Position, flatten, loop_sizes, position_in
from samediff.compiler.loop_ir.steps import (
    NO_AXIS,
    Axis,
    LoopKernel,
    Provenance,
    ScanKernel,
    Stage,
    Step,
    Store,
    current,
    indices,
    map_kernel,
    merge_axes,
)
from samediff.compiler.lowering import maths
from samediff.compiler.lowering.custom.store_builder import (
    CustomLowering,
    StoreBuilder,
    block_count,
    loop_axes,
    moved,
    ordered_kernel,
)
from samediff.compiler.lowering.elements import Lowering
from samediff.core.dtypes import FLOAT64, Scalar
from samediff.ir.value import Primitive, Value
from samediff.primitives.cumulative import CUMULATE
from samediff.primitives.recurrence import RECURRENCE
from samediff.primitives.reductions import accumulator_type, neutral_element
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# With fewer rows than this, threads share each long row of a cumulative sum.
_MANY_ROWS = 16


def _directed(root: Value, position: Position) -> Position:
    """Where a scan is after this many steps along its axis."""
    if not root.attributes["reverse"]:
        return position
    axis = root.attributes["axis"]
    return moved(position, axis, Index(root.shape[axis] - 1) + position[axis] * -2)


def _scan_kernel(
    ops: Provenance,
    loops: Shape,
    axis: int,
    state: Expr,
    start: Scalar,
    next_state: Expr,
    store: Store,
) -> ScanKernel:
    axes, used = loop_axes(loops), indices([store], [next_state])
    first, last = (len(loop_sizes(loops[:end])) for end in (axis, axis + 1))
    before, after = merge_axes(axes[:first], used), merge_axes(axes[last:], used)
    along = axes[first] if first < last else NO_AXIS
    across = after.pop() if after else NO_AXIS
    return ScanKernel(ops, before + after, along, across, state, start, next_state, store)


def _cumulate(root: Value, builder: StoreBuilder) -> list[Step]:
    axis, kind = root.attributes["axis"], root.attributes["kind"]
    rows = sizes.product((*root.shape[:axis], *root.shape[axis + 1 :]))
    # Only an exact or a wider accumulator makes the order of a sum irrelevant.
    if kind == "sum" and root.dtype != FLOAT64 and sizes.bounds(rows)[1] < _MANY_ROWS:
        blocks = block_count(root.shape[axis], root.size)
        if blocks != 0:
            return _sum_in_blocks(builder, rows, blocks)
    return [_cumulating(builder, root.shape, axis, position_in(root.shape, range(root.ndim)))]


def _term(root: Value, lowering: Lowering, position: Position) -> Expr:
    element = lowering.element(root.inputs[0], _directed(root, position))
    return maths.cast(element, root.dtype, accumulator_type(root.attributes["kind"], root.dtype))


def _cumulating(
    builder: StoreBuilder, loops: Shape, axis: int, position: Position, earlier: Expr | None = None
) -> Step:
    """Scans an axis of the loops. `earlier` is the sum of the terms before its first."""
    root, lowering = builder.root, builder.lowering()
    kind, term = root.attributes["kind"], _term(root, lowering, position)
    state, start = Expr("state", term.dtype), neutral_element(kind, term.dtype)
    next_state = maths.combine(kind, state, term)
    total = state if root.attributes["exclusive"] else next_state
    result = maths.cast(total if earlier is None else earlier + total, term.dtype, root.dtype)
    store = Store(builder.access(_directed(root, position)), result)
    kernel = _scan_kernel(builder.ops(lowering), loops, axis, state, start, next_state, store)
    return replace(kernel, reduction=kind)


def _sum_in_blocks(builder: StoreBuilder, rows: Size, blocks: Size) -> list[Step]:
    """Sum each block, scan those sums, and then scan each block and the remainder."""
    root, lowering, axis = builder.root, builder.lowering(), builder.root.attributes["axis"]
    before, after = root.shape[:axis], root.shape[axis + 1 :]
    length = root.shape[axis] // sizes.maximum(blocks, 1)
    sums = Buffer(accumulator_type("sum", root.dtype), (blocks + 1) * rows)
    starts = Buffer(sums.dtype, sums.count)

    def cell(buffer: Buffer, block: Index, at: Position) -> Access:
        return Access(buffer, block * rows + flatten((*at[:axis], *at[axis + 1 :]), before + after))

    loops = (blocks, *before, length, *after)
    block, *inside = position_in(loops, range(len(loops)))
    at = moved(tuple(inside), axis, block * length)
    total = Expr("reduce", sums.dtype, (_term(root, lowering, at),), "sum")
    ops, kept = builder.ops(lowering), loop_axes(loops)
    reduced = [kept.pop(len(loop_sizes(loops[: axis + 1])))]
    stages, results = [Stage([], [total])], [Store(cell(sums, block, at), total)]
    summing = LoopKernel(ops, kept, reduced, stages, results, along_reduced=not loop_sizes(after))
    scanning = _cumulating(builder, loops, axis + 1, at, ir.load(cell(starts, block, at)))

    # The scan is exclusive, so the last sum, which nothing writes, is never used.
    loops, state = (blocks + 1, rows), Expr("state", sums.dtype)
    index = flatten(position_in(loops, range(2)), loops)
    next_state, store = state + ir.load(Access(sums, index)), Store(Access(starts, index), state)
    steps = [summing, _scan_kernel(ops, loops, 0, state, 0, next_state, store), scanning]

    loops = (*before, root.shape[axis] - blocks * length, *after)
    at = moved(position_in(loops, range(len(loops))), axis, Index(blocks * length))
    rest = _cumulating(builder, loops, axis, at, ir.load(cell(starts, Index(blocks), at)))
    return steps if loops[axis] == 0 else [*steps, rest]


def _recurrence(root: Value, builder: StoreBuilder) -> list[Step]:
    lowering, loops = builder.lowering(), position_in(root.shape, range(root.ndim))
    position = _directed(root, loops)
    axis, start = root.attributes["axis"], root.attributes["start"]
    scale, shift = (lowering.element(x, position) for x in root.inputs[:2])

    def advance(state: Expr) -> Expr:
        return ir.select(state.equals(0), shift, scale * state + shift)

    if root.attributes["key_count"] is None:
        state = Expr("state", root.dtype)
        store, ops = Store(builder.access(position), state), builder.ops(lowering)
        return [_scan_kernel(ops, root.shape, axis, state, start, advance(state), store)]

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
        ordered_kernel(ops, root.shape, stores, flatten(loops[:axis], root.shape[:axis])),
    ]


LOWERINGS: dict[Primitive, CustomLowering] = {CUMULATE: _cumulate, RECURRENCE: _recurrence}
