"""Lowers branches and loops to a flat list of steps with jumps.

cond:   Jump(else, unless=test); then steps; Jump(end); else: else steps; end:
loop:   start: test steps; Jump(end, unless=test); body steps; Jump(start); end:
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from samediff import primitives as p
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.steps import Axis, Step, Store, map_kernel, provenance_of
from samediff.core.dtypes import INT64
from samediff.ir.regions import inputs_of, of_kind
from samediff.ir.value import Label, Labelled, Region
from samediff.primitives import Value
from samediff.primitives.control_flow import COND, COUNT, INDEX, TEST, WHILE
from samediff.shapes.sizes import Size

# Schedules values, given the buffers of their parameters. Each value gets a buffer of its own.
ScheduleValues = Callable[
    [Sequence[Value], Mapping[Value, Buffer]], tuple[list[Step], list[Buffer]]
]

_COPIES_PER_LOOP = 8


@dataclass(frozen=True, eq=False)
class JumpTarget(Step):
    """A label to jump to. It does nothing."""

    text: str
    # Buffers that are live from here on, since several branches or iterations write them.
    claims: Sequence[Buffer] = ()

    def accesses(self) -> list[Access]:
        return [Access(buffer, Index()) for buffer in self.claims]

    def written(self) -> list[Buffer]:
        return []

    def describe(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class LoopStart(JumpTarget):
    # The loop-invariant buffers: those from outside that the loop only reads.
    invariant: frozenset[Buffer] = frozenset()


@dataclass(frozen=True, eq=False)
class Jump(Step):
    """Continue at `target`: always, or only if the bool in `unless` is false."""

    text: str
    target: JumpTarget
    unless: Buffer | None = None

    def accesses(self) -> list[Access]:
        return [] if self.unless is None else [Access(self.unless, Index())]

    def written(self) -> list[Buffer]:
        return []

    def describe(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class RowPointer(Step):
    """Point `row`, which has no memory of its own, at row number `index` of `whole`."""

    row: Buffer
    whole: Buffer
    index: Buffer
    is_written: bool

    def accesses(self) -> list[Access]:
        return [Access(buffer, Index()) for buffer in (self.row, self.whole, self.index)]

    def written(self) -> list[Buffer]:
        return [self.row, self.whole] if self.is_written else [self.row]

    def describe(self) -> str:
        return "pick a row"


def control_steps(
    control: Value,
    inputs: Sequence[Buffer],
    results: Mapping[Label, Buffer],
    schedule: ScheduleValues,
) -> list[Step]:
    builder = _ControlFlowBuilder(control, inputs, results, schedule)
    return builder.branch() if control.primitive is COND else builder.loop()


class _ControlFlowBuilder:
    def __init__(
        self,
        control: Value,
        inputs: Sequence[Buffer],
        results: Mapping[Label, Buffer],
        schedule: ScheduleValues,
    ) -> None:
        self._control, self._results, self._schedule = control, results, schedule
        self._ops = provenance_of([control])
        self._regions: Sequence[Region] = control.regions
        self._inputs = dict(zip(inputs_of(control), inputs, strict=True))
        # The parameters that the regions are inlined with, and the buffer of each.
        self._arguments = {
            label: p.parameter(x.dtype, x.shape) for label, x in inputs_of(control).items()
        }
        self._buffers = {self._arguments[label]: x for label, x in self._inputs.items()}

    def branch(self) -> list[Step]:
        ops = self._ops
        middle, end = JumpTarget(ops, "else"), JumpTarget(ops, "end if")
        then, otherwise = (self._branch_steps(region) for region in self._regions)
        start = [
            JumpTarget(ops, "branch", list(self._results.values())),
            Jump(ops, "if", middle, self._inputs[TEST]),
        ]
        return [*start, *then, Jump(ops, "skip else", end), middle, *otherwise, end]

    def _branch_steps(self, region: Region) -> list[Step]:
        steps, buffers = self._compute(region.inline(self._arguments))
        return [
            *steps,
            *self._copies({target: buffers[label] for label, target in self._results.items()}),
        ]

    def loop(self) -> list[Step]:
        ops, arguments = self._ops, self._arguments
        counter = p.parameter(INT64, ())
        state = {COUNT: self._results.get(COUNT) or Buffer(INT64, 1)}
        self._buffers[counter] = state[COUNT]
        zero = Store(Access(state[COUNT], Index()), ir.literal(0, INT64))
        steps: list[Step] = [map_kernel(ops, [], [zero])]
        for label, first in self._inputs.items():
            if label[0] == "carry":
                state[label] = self._results.get(label) or Buffer(first.dtype, first.count)
                self._buffers[arguments[label]] = state[label]
        steps += self._copies(
            {x: self._inputs[label] for label, x in state.items() if label != COUNT}
        )

        test_steps, flags = self._compute(self._loop_header(counter))
        rows = {label: x for label, x in self._results.items() if label not in state}
        given, pointers = {INDEX: counter}, []
        if INDEX in flags:
            given[INDEX] = p.parameter(INT64, ())
            self._buffers[given[INDEX]] = flags[INDEX]
        for label, x in of_kind("slice", arguments).items():
            given[label] = p.parameter(x.dtype, x.shape[1:])
            row = self._buffers[given[label]] = Buffer(x.dtype, given[label].size)
            pointers.append(RowPointer(ops, row, self._inputs[label], flags[INDEX], False))
        next_values = self._regions[-1].inline(arguments | given)
        body_steps, buffers = self._compute(next_values | {COUNT: counter + 1})
        pointers += [RowPointer(ops, buffers[x], rows[x], flags[INDEX], True) for x in rows]
        # Every new value has a buffer of its own, so the order of these copies does not matter.
        body_steps += self._copies({x: buffers[label] for label, x in state.items()})

        invariant = frozenset(x for label, x in self._inputs.items() if label not in state)
        start, end = (
            LoopStart(ops, "loop", list(rows.values()), invariant),
            JumpTarget(ops, "end loop"),
        )
        leave = Jump(ops, "while", end, flags[TEST])
        return [
            *steps,
            start,
            *test_steps,
            leave,
            *pointers,
            *body_steps,
            Jump(ops, "repeat", start),
            end,
        ]

    def _loop_header(self, counter: Value) -> Labelled:
        """Whether to continue after `counter` iterations and, for a scan, the next row's index."""
        if self._control.primitive is WHILE:
            return self._regions[0].inline(self._arguments | {INDEX: counter})
        count = self._arguments[COUNT]
        index = count - 1 - counter if self._control.attributes["reverse"] else counter
        return {TEST: counter < count, INDEX: index}

    def _compute(self, values: Labelled) -> tuple[list[Step], dict[Label, Buffer]]:
        steps, buffers = self._schedule(list(values.values()), self._buffers)
        return steps, dict(zip(values, buffers, strict=True))

    def _copies(self, sources: Mapping[Buffer, Buffer]) -> list[Step]:
        """Fill each buffer from its source. Those of one length share a loop."""
        by_length: defaultdict[Size, list[Store]] = defaultdict(list)
        for target, source in sources.items():
            destination, origin = (Access(buffer, Index.along(0)) for buffer in (target, source))
            by_length[source.count].append(Store(destination, ir.load(origin)))
        return [
            map_kernel(self._ops, [Axis(0, count)], stores[first : first + _COPIES_PER_LOOP])
            for count, stores in by_length.items()
            for first in range(0, len(stores), _COPIES_PER_LOOP)
        ]
