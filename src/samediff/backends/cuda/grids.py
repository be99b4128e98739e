"""How a kernel's work is dealt out to a grid of threads.

Each position of a kernel's independent axes is a unit, and a team of threads shares the rest of
that unit's work. A team's size is a power of two that follows from the sizes alone, so a result is
the same in every run, and on every GPU.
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

BLOCK_THREADS = 256
_MAX_BLOCKS = 2**31 - 1
# About as many threads as a large GPU holds at once.
_RESIDENT_THREADS = 1 << 18
# Where a team lies along a row, each member takes about this many elements.
_ROW_SHARE = 4
# Where teams lie side by side, at least this many do, so that their loads fill whole sectors.
_ABREAST = 16
# Every owner reads all of a scatter's indices, so more would only add work.
_MAX_OWNERS = 1 << 14


@dataclass(frozen=True)
class Division:
    units: Sequence[Axis]
    shared: Sequence[Axis]
    # "alone": a thread for each unit. "along": a team is a run of a block's threads. "across":
    # neighbouring threads of a block are in different teams. "owners": a team spans blocks.
    teams: Literal["alone", "along", "across", "owners"]


def division_of(kernel: Kernel) -> Division:
    if isinstance(kernel, ScanKernel):
        units, shared = [*kernel.outer, kernel.across], [kernel.along]
        if kernel.reduction is None:
            return Division(units, shared, "alone")
        return Division(units, shared, "along" if kernel.across.size == 1 else "across")
    if ordered := [store.access.index for store in kernel.stores if store.in_order]:
        units = [x for x in kernel.kept if all(index.stride(x.number) != 0 for index in ordered)]
        return Division(units, [x for x in kernel.kept if x not in units], "owners")
    if not kernel.stages:
        return Division(kernel.kept, [], "alone")
    blocks = [] if kernel.blocks is None else [Axis(BLOCK_AXIS, kernel.blocks)]
    teams: Literal["along", "across"] = "along" if kernel.along_reduced else "across"
    return Division([*blocks, *kernel.kept], kernel.reduced, teams)


def grid_of(kernel: Kernel, sizes: Mapping[Symbol, int]) -> tuple[int, int]:
    """The number of blocks, and the binary logarithm of a team's size."""
    division = division_of(kernel)
    units, length = (
        math.prod(evaluate(axis.size, sizes) for axis in axes)
        for axes in (division.units, division.shared)
    )
    if isinstance(kernel, LoopKernel) and kernel.blocks is not None:
        length //= evaluate(kernel.blocks, sizes)
    team = min(_RESIDENT_THREADS // max(units, 1), length)
    match division.teams:
        case "alone":
            team = 1
        case "along":
            team = min(max(team, length // _ROW_SHARE), BLOCK_THREADS)
        case "across":
            team = min(team // 2, BLOCK_THREADS >> _log2_above(min(units, _ABREAST)))
        case "owners":
            team = min(team, _MAX_OWNERS)
    shift = _log2_above(team)
    blocks = -(-(units << shift) // BLOCK_THREADS)
    if blocks > _MAX_BLOCKS:
        raise AllocationError(f"a kernel of {units << shift:,} threads is too large for a GPU")
    return blocks, shift


def _log2_above(count: int) -> int:
    return max(count - 1, 0).bit_length()
