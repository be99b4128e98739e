"""Windows that are added up where they overlap, as in the gradient of a convolution."""

from __future__ import annotations

import operator

from samediff import primitives as p
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr, Index
from samediff.compiler.loop_ir.indexing import position_in, walked
from samediff.compiler.loop_ir.steps import Axis, LoopKernel, Stage, Step, Store
from samediff.compiler.lowering.custom.store_builder import Builder, StoreBuilder, loop_axes
from samediff.core.dtypes import BOOL
from samediff.ir.value import Primitive, Value
from samediff.primitives.windows import OVERLAP_ADD, may_overlap
from samediff.shapes import sizes


def _scattered(root: Value, placer: StoreBuilder) -> list[Step]:
    """Lanes run along one axis, whose step is positive, so no two of them share an address."""
    (parts,), walks = root.inputs, root.attributes["walks"]
    combine = operator.add if may_overlap(walks, parts.shape) else None
    walked_axes = [axis for axis, _ in walks]
    alone = next((i for i, x in enumerate(walked_axes) if walked_axes.count(x) > 1), parts.ndim)
    placed = placer.place(parts, lambda _, at: walked(at, walks, root.ndim), combine, alone)
    covered = combine is None and parts.size == root.size
    return [placed] if covered else [placer.fill(p.zeros_like(root)), placed]


def _collected(root: Value, placer: StoreBuilder) -> list[Step]:
    """Each element sums what falls on it, so that all can be computed at once."""
    (parts,), walks, lowering = root.inputs, root.attributes["walks"], placer.lowering()
    if not may_overlap(walks, parts.shape):
        return _scattered(root, placer)
    here, source = position_in(root.shape, range(root.ndim)), [Index()] * parts.ndim
    # Without parts there is nothing to read, not even in place of those that miss.
    tried = [Axis(root.ndim + parts.ndim, sizes.minimum(parts.size, 1))]
    hits = ir.literal(True, BOOL)
    for axis, rest in enumerate(here):
        walkers = [i for i, (each, _) in enumerate(walks) if each == axis and parts.shape[i] != 1]
        # The longest one's position follows from the others', which are all tried.
        walkers.sort(key=lambda i: sizes.bounds(parts.shape[i])[1])
        for i in walkers[:-1]:
            tried.append(Axis(root.ndim + i, parts.shape[i]))
            source[i] = Index.along(root.ndim + i)
            rest = rest + source[i] * -walks[i][1]
        if not walkers:
            hits &= ir.index_value(rest).equals(0)
            continue
        step, count = walks[walkers[-1]][1], parts.shape[walkers[-1]]
        if len(walkers) > 1 or count != root.shape[axis]:
            distance = ir.index_value(rest)
            at = ir.operation("quotient", distance, step)
            fits = (at * step).equals(distance) & (at >= 0) & (at < ir.index_value(Index(count)))
            hits, rest = hits & fits, Index(computed=((ir.select(fits, at, 0), 1),))
        source[walkers[-1]] = rest
    term = ir.select(hits, lowering.element(parts, tuple(source)), 0)
    total = Expr("reduce", root.dtype, (term,), "sum")
    stages, results = [Stage([], [total])], [Store(placer.access(here), total)]
    return [LoopKernel(placer.ops(lowering), loop_axes(root.shape), tried, stages, results)]


BUILDERS: dict[Primitive, Builder] = {OVERLAP_ADD: _scattered}
GPU_BUILDERS: dict[Primitive, Builder] = {OVERLAP_ADD: _collected}
