"""Nests: several kernels that run one after another on each small part of their arrays.

The kernels inside are ordinary ones, whose sizes and offsets mention the symbols of a `Tiling`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.indexing import flatten, position_in, spread
from samediff.compiler.loop_ir.steps import Step, Store, Work, current, map_kernel, work_of
from samediff.compiler.lowering.control_flow import ScheduleValues
from samediff.compiler.lowering.custom.store_builder import loop_axes
from samediff.ir.regions import inputs_of
from samediff.ir.value import Label, Value, toposort
from samediff.primitives.compiler_only import OutputTile, Tiling
from samediff.shapes.sizes import Shape


@dataclass(frozen=True, eq=False)
class TiledRegion(Step):
    cut: Tiling
    steps: Sequence[Step]
    inputs: Sequence[Buffer]
    outputs: Sequence[Buffer]
    # Whether one thread must take all the runs of rows of a matrix, in order, and at least one.
    in_order: bool

    def accesses(self) -> list[Access]:
        return [Access(buffer, Index()) for buffer in (*self.inputs, *self.outputs)]

    def written(self) -> list[Buffer]:
        return list(self.outputs)

    def describe(self) -> str:
        extents = ", ".join(map(str, self.cut.extents))
        return f"attention [{extents}] in {len(self.steps)} parts"


def nest_steps(
    nest: Value,
    inputs: Sequence[Buffer],
    results: Mapping[Label, Buffer],
    schedule: ScheduleValues,
) -> list[Step]:
    (region,), cut = nest.regions, nest.attributes["tiling"]
    shares: dict[Label, OutputTile] = dict(nest.attributes["output_tiles"])
    given = {region.parameters[label]: x for label, x in zip(inputs_of(nest), inputs, strict=True)}
    parts = [region.results[label] for label in results]
    ops = work_of(toposort(parts))
    steps, made = schedule(parts, given)
    for (label, whole), part, source in zip(results.items(), parts, made, strict=True):
        steps.append(_hand_in(ops, part.shape, source, whole, shares[label], cut))
    written = {buffer for step in steps for buffer in step.written()}
    read = {x.buffer: None for step in steps for x in step.accesses() if x.buffer not in written}
    in_order = any(shares[label].is_partial_sum for label in results)
    return [TiledRegion(ops, cut, steps, list(read), list(results.values()), in_order)]


def _hand_in(
    ops: Work, shape: Shape, part: Buffer, whole: Buffer, share: OutputTile, cut: Tiling
) -> Step:
    position = position_in(shape, range(len(shape)))
    placed = spread(position, share.starts, [1] * len(shape))
    place = Access(whole, flatten(tuple(placed[axis] for axis in share.order), share.shape))
    value = ir.load(Access(part, flatten(position, shape)))
    if share.is_partial_sum:
        is_first = ir.index_value(Index(cut.positions[-1].size)).equals(0)
        value = ir.select(is_first, value, current(place) + value)
    return map_kernel(ops, loop_axes(shape), [Store(place, value, in_order=share.is_partial_sum)])
