"""Unrolls the short innermost axes of a loop kernel, so that vectors run along a longer one.

For points of shape (n, 3), a vector along the last axis would be mostly empty, and a sum over it
would combine lanes for every point. Unrolled, a vector holds one coordinate of several points.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Expr, Index
from samediff.compiler.loop_ir.steps import Axis, LoopKernel, Stage, Store
from samediff.compiler.lowering import maths
from samediff.core.dtypes import INT64
from samediff.shapes import sizes

# A kept axis fills vectors well enough sooner than a reduced one does.
_MAX_KEPT, _MAX_REDUCED = 4, 8
# Bounds on the copies of the body, and on their total cost, which keep compiling quick.
_MAX_COPIES, _MAX_COST = 16, 640
_MIN_ELEMENTS, _MIN_VECTORISED = 256, 8


def unroll_short_axes(kernel: LoopKernel) -> LoopKernel:
    """An equivalent kernel whose vectors run along a long axis; failing that, the same kernel."""
    elements = sizes.product(axis.size for axis in (*kernel.kept, *kernel.reduced))
    if sizes.bounds(elements)[1] < _MIN_ELEMENTS or any(x.in_order for x in kernel.stores):
        return kernel
    result, copies = kernel, 1
    while axes := result.reduced if result.along_reduced else result.kept:
        size = axes[-1].size
        longest = _MAX_REDUCED if result.along_reduced else _MAX_KEPT
        if not isinstance(size, int) or size > longest:
            return result if sizes.bounds(size)[1] >= _MIN_VECTORISED else kernel
        copies *= size
        if not 0 < copies <= _MAX_COPIES:
            break
        unroll = _unroll_reduced if result.along_reduced else _unroll_kept
        result = _along_denser_axis(unroll(result, size))
        bodies = [x.args[0] for stage in result.stages for x in stage.reductions]
        if ir.cost([*bodies, *result.expressions()]) > _MAX_COST:
            break
    return kernel


class _Copy:
    """Rewrites expressions for one position of an axis. What does not depend on it is shared."""

    def __init__(
        self,
        axis: Axis,
        position: Expr,
        totals: Mapping[Expr, Expr],
        stored: Mapping[Access, Expr],
    ) -> None:
        self._axis, self._position, self._stored = axis.number, position, dict(stored)
        self._done = dict(totals)

    def __call__(self, root: Expr) -> Expr:
        for expr in ir.postorder([root], self._done.__contains__):
            self._done[expr] = self._rewrite(expr)
        return self._done[root]

    def stores(self, stores: Sequence[Store]) -> list[Store]:
        return [Store(self._access(store.access), self(store.value)) for store in stores]

    def _rewrite(self, expr: Expr) -> Expr:
        if expr.op == "load":
            access = self._access(expr.detail)
            return self._stored.get(access, expr if access == expr.detail else ir.load(access))
        if expr.op == "index":
            index = self._index(expr.detail)
            return expr if index == expr.detail else ir.index_value(index)
        args = tuple(self._done[arg] for arg in expr.args)
        return expr if args == expr.args else Expr(expr.op, expr.dtype, args, expr.detail)

    def _access(self, access: Access) -> Access:
        return Access(access.buffer, self._index(access.index))

    def _index(self, index: Index) -> Index:
        # The position is a computed one, since an offset would become an argument of the kernel.
        computed = [(self(position), stride) for position, stride in index.computed]
        if (stride := index.stride(self._axis)) != 0:
            computed.append((self._position, stride))
        others = frozenset(item for item in index.strides if item[0] != self._axis)
        return Index(index.offset, others, tuple(computed))


def _positions(count: int) -> list[Expr]:
    return [ir.literal(at, INT64) for at in range(count)]


def _unroll_kept(kernel: LoopKernel, count: int) -> LoopKernel:
    *kept, axis = kernel.kept
    copies = [_Copy(axis, at, {}, {}) for at in _positions(count)]
    stages = [
        Stage(
            [store for copy in copies for store in copy.stores(stage.stores)],
            list(dict.fromkeys(copy(x) for copy in copies for x in stage.reductions)),
        )
        for stage in kernel.stages
    ]
    results = [store for copy in copies for store in copy.stores(kernel.results)]
    return replace(kernel, kept=kept, stages=stages, results=results)


def _unroll_reduced(kernel: LoopKernel, count: int) -> LoopKernel:
    """With no reduced axis left, the stages become part of the results."""
    *reduced, axis = kernel.reduced
    is_looped = bool(reduced) or kernel.blocks is not None
    positions, stages = _positions(count), []
    totals: dict[Expr, Expr] = {}
    # Without loops every store comes last, so a later stage takes the value instead of loading it.
    stored: dict[Access, Expr] = {}
    for stage in kernel.stages:
        copies = [_Copy(axis, at, totals, stored) for at in positions]
        stores = [store for copy in copies for store in copy.stores(stage.stores)]
        for x in stage.reductions:
            # Starting from 0 makes a sum of negative zeros positive, as in a loop.
            start = [ir.literal(0, x.dtype)] * (x.detail == "sum" and not is_looped)
            terms = [*start, *(copy(x.args[0]) for copy in copies)]
            total = functools.reduce(functools.partial(maths.combine, x.detail), terms)
            totals[x] = Expr("reduce", x.dtype, (total,), x.detail) if is_looped else total
        if is_looped:
            stages.append(Stage(stores, [totals[x] for x in stage.reductions]))
        else:
            stored |= {store.access: store.value for store in stores}
    results = [Store(*each) for each in stored.items()]
    results += _Copy(axis, positions[0], totals, stored).stores(kernel.results)
    return replace(kernel, reduced=reduced, stages=stages, results=results)


def _along_denser_axis(kernel: LoopKernel) -> LoopKernel:
    """Vectorise the last kept axis or the last reduced one, whichever has the shorter strides."""
    if not (kernel.kept and kernel.reduced):
        return replace(kernel, along_reduced=bool(kernel.reduced))

    def spread(axis: Axis) -> int:
        strides = (x.index.stride(axis.number) for x in kernel.accesses())
        return sum(min(abs(n), _MAX_COPIES) if isinstance(n, int) else _MAX_COPIES for n in strides)

    return replace(kernel, along_reduced=spread(kernel.reduced[-1]) < spread(kernel.kept[-1]))
