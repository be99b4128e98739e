"""Nests: several kernels that run one after another on each small part of their arrays.

The kernels inside are ordinary ones, whose sizes and offsets mention the symbols of a `Cut`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from samediff.compiler import loop_ir as ir
from samediff.compiler.assemble.placer import loop_axes
from samediff.compiler.flow import ScheduleValues
from samediff.compiler.kernels import Step, Store, Work, current, map_kernel, work_of
from samediff.compiler.loop_ir import Access, Buffer, Index
from samediff.compiler.views import flatten, position_in, spread
from samediff.core.sizes import Shape, Symbol
from samediff.primitives.regions import Label, control_primitive, inputs_of
from samediff.primitives.value import Value, values_behind

NEST = control_primitive("nest")


@dataclass(frozen=True)
class Cut:
    """A unit of work is one position of the batch axes, and a run of the rows."""

    # The sizes of the batch axes, and then the number of rows.
    extents: Shape
    # The unit's position along each.
    positions: tuple[Symbol, ...]
    rows: Symbol

    @classmethod
    def over(cls, extents: Shape) -> Cut:
        return cls(extents, tuple(Symbol("at") for _ in extents), Symbol("rows"))

    def starts(self, shape: Shape, axis: int | None) -> Shape:
        """Where a unit's part of an array begins, if its rows lie along `axis`: -1, -2 or none."""
        *batch, first = (x.size for x in self.positions)
        starts = (*batch, *(first if axis == i else 0 for i in (-2, -1)))
        return tuple(0 if size == 1 else at for size, at in zip(shape, starts, strict=True))

    def shape(self, shape: Shape, axis: int | None) -> Shape:
        matrix = (self.rows.size if axis == i and shape[i] != 1 else shape[i] for i in (-2, -1))
        return (*[1] * (len(shape) - 2), *matrix)


@dataclass(frozen=True)
class Share:
    """A unit's part goes at `starts` of an array whose transpose by `order` is the result."""

    starts: Shape
    order: tuple[int, ...]
    shape: Shape
    # Whether the parts of all the runs of rows are added up.
    is_term: bool


@dataclass(frozen=True, eq=False)
class Nest(Step):
    cut: Cut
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
    (region,), cut = nest.attributes["regions"], nest.attributes["cut"]
    shares: dict[Label, Share] = dict(nest.attributes["shares"])
    given = {region.parameters[label]: x for label, x in zip(inputs_of(nest), inputs, strict=True)}
    parts = [region.results[label] for label in results]
    ops = work_of(values_behind(parts))
    steps, made = schedule(parts, given)
    for (label, whole), part, source in zip(results.items(), parts, made, strict=True):
        steps.append(_hand_in(ops, part.shape, source, whole, shares[label], cut))
    written = {buffer for step in steps for buffer in step.written()}
    read = {x.buffer: None for step in steps for x in step.accesses() if x.buffer not in written}
    in_order = any(shares[label].is_term for label in results)
    return [Nest(ops, cut, steps, list(read), list(results.values()), in_order)]


def _hand_in(ops: Work, shape: Shape, part: Buffer, whole: Buffer, share: Share, cut: Cut) -> Step:
    position = position_in(shape, range(len(shape)))
    placed = spread(position, share.starts, [1] * len(shape))
    place = Access(whole, flatten(tuple(placed[axis] for axis in share.order), share.shape))
    value = ir.load(Access(part, flatten(position, shape)))
    if share.is_term:
        is_first = ir.index_value(Index(cut.positions[-1].size)).equals(0)
        value = ir.select(is_first, value, current(place) + value)
    return map_kernel(ops, loop_axes(shape), [Store(place, value, in_order=share.is_term)])
