"""Lowers tiled regions, such as attention, whose kernels all run on one tile before the next.

The inner kernels are ordinary ones, whose sizes and offsets use the symbols of a `Tiling`.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.indexing import Position, flatten, position_in, strided_position
from samediff.compiler.loop_ir.steps import Step, Store, current, map_kernel, provenance_of
from samediff.compiler.lowering.control_flow import ScheduleValues
from samediff.compiler.lowering.copies import with_copy_kernels
from samediff.compiler.lowering.custom.store_builder import loop_axes
from samediff.compiler.lowering.online_softmax import OnlineSoftmaxKernel, online_softmax_kernel
from samediff.compiler.lowering.outputs import with_own_buffers
from samediff.ir.regions import inputs_of
from samediff.ir.value import Label, Value, toposort
from samediff.primitives.compiler_only import OutputTile, Tiling


@dataclass(frozen=True, eq=False)
class TiledRegion(Step):
    tiling: Tiling
    steps: Sequence[Step]
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    # Whether the outputs are sums over row tiles. One thread must then run all the tiles of a
    # matrix in order, and at least one.
    in_order: bool
    # One kernel that does the work of all the steps, for a tile with enough rows.
    online: OnlineSoftmaxKernel | None

    def accesses(self) -> list[Access]:
        return [Access(buffer, Index()) for buffer in (*self.inputs, *self.outputs)]

    def written(self) -> list[Buffer]:
        return list(self.outputs)

    def describe(self) -> str:
        extents = ", ".join(map(str, self.tiling.extents))
        how = "by online softmax" if self.online else f"in {len(self.steps)} parts"
        return f"attention [{extents}] {how}"


def tiled_region_steps(
    root: Value, inputs: Sequence[Buffer], results: Mapping[Label, Buffer], schedule: ScheduleValues
) -> list[Step]:
    (region,), tiling = root.regions, root.attributes["tiling"]
    tiles: dict[Label, OutputTile] = dict(root.attributes["output_tiles"])
    given = {region.parameters[label]: x for label, x in zip(inputs_of(root), inputs, strict=True)}
    parts = [region.results[label] for label in results]
    ops = provenance_of(toposort(parts))
    steps, buffers = schedule(with_own_buffers(parts), given, {})
    steps = with_copy_kernels(steps)
    places = [functools.partial(_place, whole, tiles[label]) for label, whole in results.items()]
    for label, part, source, place in zip(results, parts, buffers, places, strict=True):
        position = position_in(part.shape, range(part.ndim))
        value = ir.load(Access(source, flatten(position, part.shape)))
        store = Store(place(position), value)
        if tiles[label].is_partial_sum:
            store = _added(store, tiling)
        steps.append(map_kernel(ops, loop_axes(part.shape), [store]))
    written = {buffer for step in steps for buffer in step.written()}
    read = {x.buffer: None for step in steps for x in step.accesses() if x.buffer not in written}
    in_order = any(tiles[label].is_partial_sum for label in results)
    destinations = list(zip(parts, places, strict=True))
    online = None if in_order else online_softmax_kernel(ops, tiling, given, destinations)
    return [TiledRegion(ops, tiling, steps, list(read), list(results.values()), in_order, online)]


def _place(whole: Buffer, tile: OutputTile, position: Position) -> Access:
    """Where an element of one tile's result goes in the full output."""
    placed = strided_position(position, tile.starts, [1] * len(position))
    return Access(whole, flatten(tuple(placed[axis] for axis in tile.order), tile.shape))


def _added(store: Store, tiling: Tiling) -> Store:
    """A store that adds to those of the matrix's earlier tiles."""
    is_first = ir.index_value(Index(tiling.positions[-1].size)).equals(0)
    total = ir.select(is_first, store.value, current(store.access) + store.value)
    return Store(store.access, total, in_order=True)
