"""Maps a kernel's iteration space to a grid of threads.

Each position of a kernel's independent axes is a work item. A group of threads cooperates on the
remaining axes of one item, such as those that are reduced. The size of a group is a power of two
that depends only on the sizes, so a result is the same in every run, and on every GPU.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from samediff.compiler.loop_ir.steps import BLOCK_AXIS, Axis, LoopKernel, ScanKernel
from samediff.core.errors import AllocationError
from samediff.shapes.sizes import Symbol, evaluate

Kernel: TypeAlias = LoopKernel | ScanKernel
_Layout: TypeAlias = Literal["single", "contiguous", "interleaved", "scatter"]

BLOCK_THREADS = 256
_MAX_BLOCKS = 2**31 - 1
# About as many threads as a large GPU holds at once.
_RESIDENT_THREADS = 1 << 18
# In a contiguous group, each thread takes about this many elements.
_ELEMENTS_PER_THREAD = 4
# At least this many groups are interleaved, so that their loads fill whole memory sectors.
_MIN_INTERLEAVED = 16
# Every thread of a scatter's group reads all the indices, so more threads would only add work.
_MAX_SCATTER_THREADS = 1 << 14


@dataclass(frozen=True)
class ThreadMapping:
    item_axes: Sequence[Axis]
    cooperative_axes: Sequence[Axis]
    # How groups are laid out over the grid:
    # "single": one thread for each item.
    # "contiguous": a group is consecutive threads of a block.
    # "interleaved": neighbouring threads of a block are in different groups.
    # "scatter": a group spans blocks, and each of its threads owns some of the destinations.
    layout: _Layout


def thread_mapping(kernel: Kernel) -> ThreadMapping:
    if isinstance(kernel, ScanKernel):
        items, cooperative = [*kernel.outer, kernel.across], [kernel.along]
        if kernel.reduction is None:
            return ThreadMapping(items, cooperative, "single")
        is_innermost = kernel.across.size == 1
        return ThreadMapping(items, cooperative, "contiguous" if is_innermost else "interleaved")
    if ordered := [store.access.index for store in kernel.stores if store.in_order]:
        items = [x for x in kernel.kept if all(index.stride(x.number) != 0 for index in ordered)]
        return ThreadMapping(items, [x for x in kernel.kept if x not in items], "scatter")
    if not kernel.stages:
        return ThreadMapping(kernel.kept, [], "single")
    blocks = [] if kernel.blocks is None else [Axis(BLOCK_AXIS, kernel.blocks)]
    layout: _Layout = "contiguous" if kernel.along_reduced else "interleaved"
    return ThreadMapping([*blocks, *kernel.kept], kernel.reduced, layout)


def grid_of(kernel: Kernel, sizes: Mapping[Symbol, int]) -> tuple[int, int]:
    """The number of blocks, and the base-2 logarithm of the group size."""
    mapping = thread_mapping(kernel)
    items, length = (
        math.prod(evaluate(axis.size, sizes) for axis in axes)
        for axes in (mapping.item_axes, mapping.cooperative_axes)
    )
    if isinstance(kernel, LoopKernel) and kernel.blocks is not None:
        length //= evaluate(kernel.blocks, sizes)
    group = min(_RESIDENT_THREADS // max(items, 1), length)
    match mapping.layout:
        case "single":
            group = 1
        case "contiguous":
            group = min(max(group, length // _ELEMENTS_PER_THREAD), BLOCK_THREADS)
        case "interleaved":
            group = min(group // 2, BLOCK_THREADS >> _ceil_log2(min(items, _MIN_INTERLEAVED)))
        case "scatter":
            group = min(group, _MAX_SCATTER_THREADS)
    shift = _ceil_log2(group)
    blocks = -(-(items << shift) // BLOCK_THREADS)
    if blocks > _MAX_BLOCKS:
        raise AllocationError(f"a kernel of {items << shift:,} threads is too large for a GPU")
    return blocks, shift


def _ceil_log2(count: int) -> int:
    return max(count - 1, 0).bit_length()
