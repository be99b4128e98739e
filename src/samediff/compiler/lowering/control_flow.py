"""Lowers branches and loops to a flat list of steps with jumps.

cond:   Jump(else, unless=test); then steps; Jump(end); else: else steps; end:
loop:   start: test steps; Jump(end, unless=test); body steps; Jump(start); end:
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from samediff import primitives as p
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.sizing import BindSize, Reserve
from samediff.compiler.loop_ir.steps import Axis, Step, Store, map_kernel, provenance_of
from samediff.compiler.lowering.copies import Copy, parallel_copies
from samediff.compiler.lowering.outputs import with_own_buffers
from samediff.core.dtypes import INT64
from samediff.ir.regions import inputs_of, of_kind, with_own_symbols
from samediff.ir.size_statements import without_statements
from samediff.ir.value import Label, Labelled, Region
from samediff.primitives import Value
from samediff.primitives.control_flow import COND, COUNT, INDEX, TEST, WHILE
from samediff.primitives.views import under_reshapes
from samediff.shapes.sizes import Size, Symbol

# Schedules values, given the buffers of their parameters, and the parameter whose memory each of
# some values should take. Gives the buffer of each value but a size statement, which may be a given
# one, or repeat.
ScheduleValues = Callable[
    [Sequence[Value], Mapping[Value, Buffer], Mapping[Value, Value]],
    tuple[list[Step], list[Buffer]],
]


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


def result_buffer(value: Value) -> Buffer:
    """The buffer for a result of a branch or loop, which grows if only the run tells its size."""
    (control,), label = value.inputs, value.attributes["label"]
    is_stack = control.primitive is WHILE and label[0] not in ("carry", "count")
    if is_stack or any(label in control.attributes.get(x, ()) for x in ("resized", "ragged")):
        return Buffer.growable(value.dtype)
    return Buffer(value.dtype, value.size)


def control_steps(
    control: Value,
    inputs: Sequence[Buffer],
    results: Mapping[Label, Buffer],
    schedule: ScheduleValues,
) -> list[Step]:
    builder = _ControlFlowBuilder(control, inputs, results, schedule)
    return builder.branch() if control.primitive is COND else builder.loop()


def _as_row(value: Value) -> Value:
    """A row's buffer points into its stack, so it cannot be one that the step sizes."""
    return value if under_reshapes(value).size == value.size else p.identity(value)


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
        self._regions = list(map(with_own_symbols, control.regions))
        self._operands = inputs_of(control)
        self._inputs = dict(zip(self._operands, inputs, strict=True))
        # The buffer of each parameter that the regions are inlined with.
        self._buffers: dict[Value, Buffer] = {}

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
        values = self._inline(region, self._inputs)
        steps, buffers = self._compute(values)
        results = self._results.items()
        return steps + [Copy(self._ops, x, buffers[k], values[k].size) for k, x in results]

    def loop(self) -> list[Step]:
        ops, step = self._ops, self._regions[-1]
        state = {label: self._state_buffer(label) for label in of_kind("carry", self._operands)}
        counter = self._results.get(COUNT) or Buffer(INT64, 1)
        stacks = {label: x for label, x in self._results.items() if label not in (*state, COUNT)}
        # How many elements each ragged stack holds so far.
        ends = {
            x: Buffer(INT64, 1) for x in self._control.attributes.get("ragged", ()) if x in stacks
        }
        steps: list[Step] = [
            *(Copy(ops, x, self._inputs[k], self._operands[k].size) for k, x in state.items()),
            self._set(dict.fromkeys([counter, *ends.values()], 0)),
        ]

        given = self._inputs | state
        test_steps, flags = self._compute(self._loop_header(given | {INDEX: counter}))
        index, pointers = flags.get(INDEX, counter), list[Step]()
        for label, x in of_kind("slice", step.parameters).items():
            given[label] = Buffer(x.dtype, x.size)
            pointers.append(RowPointer(ops, given[label], self._inputs[label], index, False))
        arguments = self._arguments(step, given | {INDEX: index})
        values = step.inline(arguments)
        rows = {label: _as_row(values[label]) for label in stacks if label not in ends}
        values |= zip(
            rows, with_own_buffers(rows.values(), [values[k] for k in state]), strict=True
        )
        body_steps, buffers = self._compute(
            values, {k: arguments[k] for k in state if k in arguments}
        )
        pointers += self._row_pointers({buffers[label]: stacks[label] for label in rows}, index)
        for label, end in ends.items():
            body_steps += self._append(stacks[label], end, buffers[label], values[label].size)
        body_steps += parallel_copies(
            [Copy(ops, x, buffers[label], values[label].size) for label, x in state.items()]
        )
        count = Access(counter, Index())
        body_steps.append(map_kernel(ops, [], [Store(count, ir.load(count) + 1)]))

        invariant = frozenset(x for label, x in self._inputs.items() if label not in state)
        start = LoopStart(ops, "loop", [*state.values(), *stacks.values()], invariant)
        end_loop = JumpTarget(ops, "end loop")
        leave = Jump(ops, "while", end_loop, flags[TEST])
        repeat = Jump(ops, "repeat", start)
        return [*steps, start, *test_steps, leave, *pointers, *body_steps, repeat, end_loop]

    def _state_buffer(self, label: Label) -> Buffer:
        if label in self._results:
            return self._results[label]
        first = self._operands[label]
        is_resized = label in self._control.attributes.get("resized", ())
        return Buffer.growable(first.dtype) if is_resized else Buffer(first.dtype, first.size)

    def _loop_header(self, given: Mapping[Label, Buffer]) -> Labelled:
        """Whether to continue and, in reverse, the next row's index."""
        if self._control.primitive is WHILE:
            return self._inline(self._regions[0], given)
        done, count = self._parameter(given[INDEX]), self._parameter(given[COUNT])
        is_reverse = self._control.attributes["reverse"]
        return {TEST: done < count} | ({INDEX: count - 1 - done} if is_reverse else {})

    def _row_pointers(self, stacks: Mapping[Buffer, Buffer], index: Buffer) -> list[Step]:
        """Point each row into its stack. That of a while loop first grows by a row."""
        ops, steps = self._ops, list[Step]()
        if stacks and self._control.primitive is WHILE:
            done = Symbol("iteration", "per iteration")
            steps.append(BindSize(ops, done, index))
            steps += [Reserve(ops, x, (done.size + 1) * row.count) for row, x in stacks.items()]
        return [*steps, *(RowPointer(ops, row, x, index, True) for row, x in stacks.items())]

    def _append(self, stack: Buffer, end: Buffer, source: Buffer, count: Size) -> list[Step]:
        ops, start = self._ops, Symbol("end", "per iteration")
        place = Access(stack, Index(start.size) + Index.along(0))
        copy = Store(place, ir.load(Access(source, Index.along(0))))
        return [
            BindSize(ops, start, end),
            Reserve(ops, stack, start.size + count),
            map_kernel(ops, [Axis(0, count)], [copy]),
            self._set({end: start.size + count}),
        ]

    def _set(self, numbers: Mapping[Buffer, Size]) -> Step:
        stores = [
            Store(Access(x, Index()), ir.literal(0, INT64) if n == 0 else ir.index_value(Index(n)))
            for x, n in numbers.items()
        ]
        return map_kernel(self._ops, [], stores)

    def _parameter(self, buffer: Buffer, like: Value | None = None) -> Value:
        """A value that is read from this buffer: by default, an int64 scalar."""
        value = p.parameter(INT64, ()) if like is None else p.parameter(like.dtype, like.shape)
        self._buffers[value] = buffer
        return value

    def _arguments(self, region: Region, given: Mapping[Label, Buffer]) -> Labelled:
        return {label: self._parameter(given[label], x) for label, x in region.parameters.items()}

    def _inline(self, region: Region, given: Mapping[Label, Buffer]) -> Labelled:
        return region.inline(self._arguments(region, given))

    def _compute(
        self, values: Labelled, replaced: Labelled | None = None
    ) -> tuple[list[Step], dict[Label, Buffer]]:
        """`replaced` has the parameters that the values of the same labels succeed."""
        values = {label: under_reshapes(x) for label, x in values.items()}
        successors = {values[label]: x for label, x in (replaced or {}).items()}
        steps, buffers = self._schedule(list(values.values()), self._buffers, successors)
        return steps, dict(zip(without_statements(values), buffers, strict=True))
