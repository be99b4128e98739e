"""Aliasing: gives the two buffers of a copy one memory, as a register allocator coalesces moves.

    y = copy x; y[i] = v; x = copy y    becomes    x[i] = v

Two buffers *interfere* if one is written while the other is live. Then their copy stays. Feeds,
weights and constants are always live, so they are never written; a donated feed is like a
temporary.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from samediff.compiler.loop_ir.expr import Access, Buffer
from samediff.compiler.loop_ir.rewriting import Rewriter
from samediff.compiler.loop_ir.sizing import BindSize, CheckSizes, Reserve
from samediff.compiler.loop_ir.steps import LoopKernel, Schedule, Step
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, LoopStart, RowPointer
from samediff.compiler.lowering.copies import Copy
from samediff.compiler.memory.liveness import StepSet, live_after
from samediff.shapes import sizes

_EVERY_STEP: StepSet = -1


def alias_buffers(schedule: Schedule, donated: Sequence[int]) -> Schedule:
    """The schedule without the copies that it can do without. `donated` has positions of feeds."""
    copies = _innermost_first(schedule.steps)
    if not copies:
        return schedule
    coalescer = _Coalescer(schedule, copies, [schedule.feeds[position] for position in donated])
    for copy in copies:
        coalescer.merge(copy.target, copy.source)
    return coalescer.rewritten()


def _innermost_first(steps: Sequence[Step]) -> list[Copy]:
    """The copies, starting with those that run most often."""
    depth, depths = 0, {}
    for step in steps:
        depth += isinstance(step, LoopStart) - _is_repeat(step)
        if isinstance(step, Copy):
            depths[step] = depth
    return sorted(depths, key=lambda copy: -depths[copy])


def _is_repeat(step: Step) -> bool:
    return isinstance(step, Jump) and isinstance(step.target, LoopStart)


@dataclass(eq=False)
class _Memory:
    """Buffers that share one memory, which `buffer` names."""

    buffer: Buffer
    members: list[Buffer]
    is_input: bool
    is_output: bool
    live: StepSet = 0
    used: StepSet = 0
    written: StepSet = 0
    # The copies that have it as their target, and as their source.
    copied_to: StepSet = 0
    copied_from: StepSet = 0

    @property
    def is_external(self) -> bool:
        return self.is_input or self.is_output


class _Coalescer:
    def __init__(self, schedule: Schedule, copies: Sequence[Copy], donated: list[Buffer]) -> None:
        self._schedule, self._steps = schedule, schedule.steps
        self._accesses = [step.accesses() for step in self._steps]
        self._late = {x.symbol for x in self._steps if isinstance(x, BindSize)}
        # A row has no memory of its own: to use it is to use the array that it points into.
        self._whole: dict[Buffer, Buffer] = {}
        for step in self._steps:
            if isinstance(step, RowPointer):
                self._whole[step.row] = self._whole.get(step.whole, step.whole)
        inputs = {*schedule.feeds, *schedule.stored, *schedule.constants}
        outputs = set(schedule.outputs)
        candidates = [x for copy in copies for x in (copy.target, copy.source)]
        self._memory = {
            x: _Memory(x, [x], x in inputs, x in outputs)
            for x in candidates
            if x not in self._whole
        }
        # The step that first gives each buffer contents, unless it is an input.
        self._births: dict[Buffer, int] = {}
        self._find_lifetimes(donated)
        for x in inputs.difference(donated) & self._memory.keys():
            self._memory[x].live = _EVERY_STEP

    def _find_lifetimes(self, donated: Sequence[Buffer]) -> None:
        used = [self._record_uses(number, step) for number, step in enumerate(self._steps)]
        started: defaultdict[int, list[Buffer]] = defaultdict(list)
        for number, step in enumerate(self._steps):
            if isinstance(step, CheckSizes) and step.restarts:
                used[number] = (
                    self._memory.keys() & donated
                )  # the next variant starts from the same feeds
            elif isinstance(step, Copy) and step.target in self._memory:
                started[number].append(step.target)
        for x, number in self._births.items():
            started[number].append(x)
        outputs = [x for x in self._schedule.outputs if x in self._memory]
        for x, live in live_after(self._steps, used, started, outputs).items():
            self._memory[x].live = live

    def _record_uses(self, number: int, step: Step) -> set[Buffer]:
        touched = {self._whole.get(x.buffer, x.buffer) for x in self._accesses[number]}
        touched &= self._memory.keys()
        if isinstance(step, JumpTarget | Reserve):
            # Each iteration writes only a part of a stack, which so starts before its loop.
            for x in touched if isinstance(step, LoopStart) else ():
                self._births.setdefault(x, number - 1)
            return set()
        bit = 1 << number
        for x in touched:
            self._memory[x].used |= bit
            if not self._memory[x].is_input:
                self._births.setdefault(x, number)
        for x in () if isinstance(step, RowPointer) else step.written():
            if memory := self._memory.get(self._whole.get(x, x)):
                memory.written |= bit
        if isinstance(step, Copy):
            if memory := self._memory.get(step.target):
                memory.copied_to |= bit
            if memory := self._memory.get(step.source):
                memory.copied_from |= bit
        return touched

    def merge(self, first: Buffer, second: Buffer) -> None:
        """Give two buffers one memory, if that changes no result."""
        a, b = self._memory.get(first), self._memory.get(second)
        if a is None or b is None or a is b or (buffer := self._common_buffer(a, b)) is None:
            return
        dropped = a.copied_to & b.copied_from | b.copied_to & a.copied_from
        if (a.written & b.live | b.written & a.live) & ~dropped:
            return
        shared = (a.written & b.used | b.written & a.used) & ~dropped
        if a.written & b.written or not all(self._runs_in_place(x, a, b) for x in _numbers(shared)):
            return
        if len(a.members) < len(b.members):
            a, b = b, a
        self._memory |= dict.fromkeys(b.members, a)
        a.buffer = buffer
        a.members += b.members
        a.is_input |= b.is_input
        a.is_output |= b.is_output
        a.live |= b.live
        a.used = (a.used | b.used) & ~dropped
        a.written = (a.written | b.written) & ~dropped
        a.copied_to |= b.copied_to
        a.copied_from |= b.copied_from

    def _common_buffer(self, a: _Memory, b: _Memory) -> Buffer | None:
        """A buffer that can stand for both, if their sizes and their owners allow one."""
        if (a.is_input and b.is_input) or (a.is_output and b.is_output):
            return None
        if b.is_input or (b.is_output and not a.is_input):
            a, b = b, a
        x, y = a.buffer, b.buffer
        # The caller owns the results, so the only input that can be one is a donated feed.
        if x.dtype != y.dtype or (b.is_output and a.live == _EVERY_STEP):
            return None
        if x.is_growable or (x.count == y.count and not y.is_growable):
            return x
        if a.is_external:
            return None
        if y.is_growable:
            return y
        is_late = (sizes.symbols_in(x.count) | sizes.symbols_in(y.count)) & self._late
        return Buffer.growable(x.dtype) if is_late else None

    def _runs_in_place(self, number: int, a: _Memory, b: _Memory) -> bool:
        """Whether the step reads each element of the two only just before it stores that one."""
        step = self._steps[number]
        if not isinstance(step, LoopKernel) or step.stages or any(x.in_order for x in step.stores):
            return False
        own = [x for x in self._accesses[number] if self._memory_of(x) in (a, b)]
        return all(x.index == own[0].index and x.buffer not in self._whole for x in own)

    def _memory_of(self, access: Access) -> _Memory | None:
        return self._memory.get(self._whole.get(access.buffer, access.buffer))

    def rewritten(self) -> Schedule:
        renamed = {x: each.buffer for x, each in self._memory.items() if each.buffer is not x}
        rewrite = Rewriter(renamed)
        reserved: defaultdict[int, list[Buffer]] = defaultdict(list)
        for x in renamed:
            if renamed[x].is_growable and not x.is_growable and x in self._births:
                reserved[self._births[x]].append(x)
        ends = {x.target: i for i, x in enumerate(self._steps) if isinstance(x, Jump)}
        for number, step in enumerate(self._steps):
            if isinstance(step, LoopStart):
                inside = (1 << ends[step]) - (1 << number)
                fixed = (x for x in step.invariant if not self._written_steps(x) & inside)
                rewrite.done[step] = rewrite(replace(step, invariant=frozenset(fixed)))
        steps: list[Step] = []
        for number, step in enumerate(self._steps):
            for x in reserved[number]:
                # A copy that stays makes its own room, and one that is dropped needs none.
                if not (isinstance(step, Copy) and (step.target, step.count) == (x, x.count)):
                    steps.append(Reserve(step.ops, renamed[x], x.count))
            is_changed = any(x.buffer in renamed for x in self._accesses[number])
            new = rewrite(step) if is_changed or isinstance(step, Jump | JumpTarget) else step
            if not (isinstance(new, Copy) and new.target is new.source):
                steps.append(new)
        return replace(self._schedule, outputs=rewrite(self._schedule.outputs), steps=steps)

    def _written_steps(self, buffer: Buffer) -> StepSet:
        return self._memory[buffer].written if buffer in self._memory else 0


def _numbers(steps: StepSet) -> Iterator[int]:
    while steps:
        number = steps.bit_length() - 1
        yield number
        steps ^= 1 << number
