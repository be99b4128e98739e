"""Lowers tiled regions, such as attention, whose kernels all run on one tile before the next.

The inner kernels are ordinary ones, whose sizes and offsets use the symbols of a `Tiling`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.indexing import flatten, position_in, strided_position
from samediff.compiler.loop_ir.steps import (
    Provenance,
    Step,
    Store,
    current,
    map_kernel,
    provenance_of,
)
from samediff.compiler.lowering.control_flow import ScheduleValues
from samediff.compiler.lowering.copies import with_copy_kernels
from samediff.compiler.lowering.custom.store_builder import loop_axes
from samediff.compiler.lowering.outputs import with_own_buffers
from samediff.ir.regions import inputs_of
from samediff.ir.value import Label, Value, toposort
from samediff.primitives.compiler_only import OutputTile, Tiling
from samediff.shapes.sizes import Shape


@dataclass(frozen=True, eq=False)
class TiledRegion(Step):
    tiling: Tiling
    steps: Sequence[Step]
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    # Whether the outputs are sums over row tiles. One thread must then run all the tiles of a
    # matrix in order, and at least one.
    in_order: bool

    def accesses(self) -> list[Access]:
        return [Access(buffer, Index()) for buffer in (*self.inputs, *self.outputs)]

    def written(self) -> list[Buffer]:
        return list(self.outputs)

    def describe(self) -> str:
        extents = ", ".join(map(str, self.tiling.extents))
        return f"attention [{extents}] in {len(self.steps)} parts"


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
    for (label, whole), part, source in zip(results.items(), parts, buffers, strict=True):
        steps.append(_write_back(ops, part.shape, source, whole, tiles[label], tiling))
    written = {buffer for step in steps for buffer in step.written()}
    read = {x.buffer: None for step in steps for x in step.accesses() if x.buffer not in written}
    in_order = any(tiles[label].is_partial_sum for label in results)
    return [TiledRegion(ops, tiling, steps, list(read), list(results.values()), in_order)]


def _write_back(
    ops: Provenance, shape: Shape, part: Buffer, whole: Buffer, tile: OutputTile, tiling: Tiling
) -> Step:
    """The kernel that copies one tile's result into the full output, or adds it there."""
    position = position_in(shape, range(len(shape)))
    placed = strided_position(position, tile.starts, [1] * len(shape))
    access = Access(whole, flatten(tuple(placed[axis] for axis in tile.order), tile.shape))
    value = ir.load(Access(part, flatten(position, shape)))
    if tile.is_partial_sum:
        is_first = ir.index_value(Index(tiling.positions[-1].size)).equals(0)
        value = ir.select(is_first, value, current(access) + value)
    return map_kernel(ops, loop_axes(shape), [Store(access, value, in_order=tile.is_partial_sum)])
