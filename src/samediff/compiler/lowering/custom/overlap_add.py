"""Lowers overlap-add, which sums overlapping windows, as in the gradient of a convolution."""

from __future__ import annotations

import operator

from samediff import primitives as p
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr, Index
from samediff.compiler.loop_ir.indexing import flatten, position_in, window_source_position
from samediff.compiler.loop_ir.steps import Axis, LoopKernel, Stage, Step, Store
from samediff.compiler.lowering.custom.store_builder import (
    CustomLowering,
    StoreBuilder,
    combining,
    loop_axes,
    ordered_kernel,
)
from samediff.core.dtypes import BOOL
from samediff.ir.value import Primitive, Value
from samediff.primitives.windows import OVERLAP_ADD, may_overlap
from samediff.shapes import sizes


def _as_scatter(root: Value, builder: StoreBuilder) -> list[Step]:
    """Add each window into the result in order.

    Lanes run along one axis, whose step is positive, so no two lanes share an address.
    """
    (parts,), window_spec = root.inputs, root.attributes["window_spec"]
    zeros = builder.fill(p.zeros_like(root))
    if not may_overlap(window_spec, parts.shape):
        stores = builder.store_part(
            parts, lambda at: window_source_position(at, window_spec, root.ndim)
        )
        return [stores] if parts.size == root.size else [zeros, stores]
    lowering, position = builder.lowering(), position_in(parts.shape, range(parts.ndim))
    target = window_source_position(position, window_spec, root.ndim)
    store = combining(builder.access(target), operator.add, lowering.element(parts, position))
    # Threads share the rows of an image, so that the inner loops keep their fixed lengths, and the
    # elements of a signal.
    overlapped = [axis for axis, index in enumerate(target) if len(index.strides) > 1]
    end = overlapped[0] + 1 if len(overlapped) > 1 else root.ndim
    partition = flatten(target[:end], root.shape[:end])
    return [zeros, ordered_kernel(builder.ops(lowering), parts.shape, [store], partition)]


def _as_gather(root: Value, builder: StoreBuilder) -> list[Step]:
    """Each result element sums the window elements that land on it, so no store needs an order."""
    (parts,), window_spec, lowering = (
        root.inputs,
        root.attributes["window_spec"],
        builder.lowering(),
    )
    if not may_overlap(window_spec, parts.shape):
        return _as_scatter(root, builder)
    here, source = position_in(root.shape, range(root.ndim)), [Index()] * parts.ndim
    # If `parts` is empty the loop must not run, since even a miss loads an element.
    candidates = [Axis(root.ndim + parts.ndim, sizes.minimum(parts.size, 1))]
    is_hit = ir.literal(True, BOOL)
    for axis, rest in enumerate(here):
        inner = [
            i for i, (each, _) in enumerate(window_spec) if each == axis and parts.shape[i] != 1
        ]
        # Loop over all these axes but the longest, whose position follows from the others.
        inner.sort(key=lambda i: sizes.bounds(parts.shape[i])[1])
        for i in inner[:-1]:
            candidates.append(Axis(root.ndim + i, parts.shape[i]))
            source[i] = Index.along(root.ndim + i)
            rest = rest + source[i] * -window_spec[i][1]
        if not inner:
            is_hit &= ir.index_value(rest).equals(0)
            continue
        step, count = window_spec[inner[-1]][1], parts.shape[inner[-1]]
        if len(inner) > 1 or count != root.shape[axis]:
            distance = ir.index_value(rest)
            at = ir.operation("quotient", distance, step)
            fits = (at * step).equals(distance) & (at >= 0) & (at < ir.index_value(Index(count)))
            is_hit, rest = is_hit & fits, Index(computed=((ir.select(fits, at, 0), 1),))
        source[inner[-1]] = rest
    term = ir.select(is_hit, lowering.element(parts, tuple(source)), 0)
    total = Expr("reduce", root.dtype, (term,), "sum")
    stages, results = [Stage([], [total])], [Store(builder.access(here), total)]
    return [LoopKernel(builder.ops(lowering), loop_axes(root.shape), candidates, stages, results)]


LOWERINGS: dict[Primitive, CustomLowering] = {OVERLAP_ADD: _as_scatter}
UNORDERED_LOWERINGS: dict[Primitive, CustomLowering] = {OVERLAP_ADD: _as_gather}
