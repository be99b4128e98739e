"""Copies between buffers. They stay steps of their own until aliasing has removed those it can."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.sizing import Reserve
from samediff.compiler.loop_ir.steps import Axis, Step, Store, map_kernel
from samediff.shapes.sizes import Size

_COPIES_PER_LOOP = 8


@dataclass(frozen=True, eq=False)
class Copy(Step):
    """Start `target` anew, with the first `count` elements of `source`."""

    target: Buffer
    source: Buffer
    count: Size

    def accesses(self) -> list[Access]:
        return [Access(buffer, Index.along(0)) for buffer in (self.source, self.target)]

    def written(self) -> list[Buffer]:
        return [self.target]

    def describe(self) -> str:
        return f"copy [{self.count}]"


def parallel_copies(copies: Sequence[Copy]) -> list[Step]:
    """Steps that act as if every source were read before any target is written, as in a swap."""
    moves = [x for x in copies if x.source is not x.target]
    targets = {x.target for x in moves}
    saved = {
        x: Copy(x.ops, Buffer(x.source.dtype, x.count), x.source, x.count)
        for x in moves
        if x.source in targets
    }
    return [
        *saved.values(),
        *(replace(x, source=saved[x].target) if x in saved else x for x in moves),
    ]


def with_copy_kernels(steps: Sequence[Step]) -> list[Step]:
    """The steps, with kernels in place of the copies, after room for the targets that can grow."""
    result: list[Step] = []
    for is_copy, run in itertools.groupby(steps, lambda step: isinstance(step, Copy)):
        group = list(run)
        copies = [x for x in group if isinstance(x, Copy)]
        result += [Reserve(x.ops, x.target, x.count) for x in copies if x.target.is_growable]
        result += _kernels(copies) if is_copy else group
    return result


def _kernels(copies: Sequence[Copy]) -> Iterator[Step]:
    """Copies of one length share a loop, unless one touches a buffer that another writes."""
    batches: dict[Size, list[Copy]] = {}
    for copy in copies:
        waiting = [x for batch in batches.values() for x in batch]
        is_full = len(batches.get(copy.count, ())) == _COPIES_PER_LOOP
        if is_full or any(_conflict(copy, x) for x in waiting):
            yield from map(_kernel, batches.values())
            batches = {}
        batches.setdefault(copy.count, []).append(copy)
    yield from map(_kernel, batches.values())


def _conflict(a: Copy, b: Copy) -> bool:
    return a.target in (b.source, b.target) or b.target is a.source


def _kernel(copies: Sequence[Copy]) -> Step:
    stores = [Store(target, ir.load(source)) for source, target in (x.accesses() for x in copies)]
    kernel = map_kernel(copies[0].ops, [Axis(0, copies[0].count)], stores)
    return replace(kernel, copies=len(copies))
