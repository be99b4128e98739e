"""Finds the loops that each thread can run from start to end, on rows of its own.

In a recurrent layer, no kernel mixes the rows of a batch. Threads that keep their rows need not
wait for one another in every turn. Each gets a private frame, in which addresses have moved to its
first row and kernels have fewer rows, and computes scalars such as the counter for itself.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from samediff.backends.cpu import abi
from samediff.backends.cpu.runtime.driver import MAX_PRIVATE_WORDS, MIN_OWN_ROWS
from samediff.backends.cpu.runtime.frames import FrameLayout
from samediff.backends.cpu.runtime.native_loops import innermost_loops
from samediff.backends.llvm.signature import Signature
from samediff.compiler.loop_ir.expr import Access, Buffer, postorder
from samediff.compiler.loop_ir.steps import (
    Axis,
    LoopKernel,
    MatmulKernel,
    Step,
    loads,
    store_expressions,
)
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, RowPointer
from samediff.shapes import sizes
from samediff.shapes.sizes import Size, Symbol


class _UnsplittableError(Exception):
    """A thread might read or write what another writes."""


def _require(condition: object) -> None:
    if not condition:
        raise _UnsplittableError


def split_loops(steps: Sequence[Step], frame: FrameLayout) -> Iterator[SplitLoop]:
    loops = [x for x in innermost_loops(steps) if any(isinstance(y, MatmulKernel) for y in x)]
    readers: defaultdict[Buffer, set[Step]] = defaultdict(set)
    for step in steps if loops else ():
        accesses = step.accesses()
        if isinstance(step, LoopKernel) and not any(x.in_order for x in step.stores):
            accesses = loads(step.expressions())
        for access in accesses:
            readers[access.buffer].add(step)
    for loop in loops:
        try:
            yield SplitLoop(loop, frame, readers)
        except _UnsplittableError:
            continue


class SplitLoop:
    """A loop as one thread runs it. `steps` end with the label after the loop."""

    def __init__(
        self, steps: Sequence[Step], frame: FrameLayout, readers: Mapping[Buffer, set[Step]]
    ) -> None:
        matmuls = [x for x in steps if isinstance(x, MatmulKernel)]
        _require(matmuls[0].rows)
        self._rows = matmuls[0].rows[0].size
        _require(sizes.bounds(self._rows)[1] >= 2 * MIN_OWN_ROWS)
        self._own_rows = Symbol("own rows").size
        self._whole = {x.row: x.whole for x in steps if isinstance(x, RowPointer)}
        self._written = {y for x in steps if not isinstance(x, RowPointer) for y in x.written()}
        self._scalars = {x for x in self._written if x.count == 1 and x not in self._whole}
        self._written_wholes = {self._whole[x] for x in self._written & self._whole.keys()}
        self._written |= {row for row, x in self._whole.items() if x in self._written_wholes}
        # The bytes from one row of a buffer to the next, and what each row adds to a loop's length.
        self._pitches: dict[Buffer, Size] = {}
        self._lengths: dict[Size, Size] = {}
        self.steps = list(map(self._on_own_rows, steps))
        # Private scalars are lost when the loop ends.
        _require(all(x in frame.memory_plan.slot_of for x in self._scalars))
        _require(all(readers[x] <= set(steps) for x in self._scalars))
        self._require_disjoint_memory(frame)

        kernels = (x for x in self.steps if isinstance(x, LoopKernel | MatmulKernel))
        self.signatures: dict[Step, Signature] = {x: Signature(x) for x in kernels}
        _require(not any(x.checks for x in self.signatures.values()))
        items = dict.fromkeys(y for x in self.steps for y in self._items(x))
        _require(abi.HEADER_WORDS + len(items) <= MAX_PRIVATE_WORDS)
        self.entries = {x: number for number, x in enumerate(items, abi.HEADER_WORDS)}
        weights = sum(x.bytes for x in {x.b.buffer for x in matmuls})
        # See `SPLIT_LOOP`.
        self.arguments = [frame.entry(self._rows), frame.entry(weights), len(items)]
        for item in items:
            self.arguments += [*map(frame.entry, self._terms(item)), item in self._scalars]

    def _items(self, step: Step) -> Iterator[Buffer | Size]:
        if step in self.signatures:
            yield from self.signatures[step].arguments
        elif not isinstance(step, JumpTarget):
            yield from (x.buffer for x in step.accesses())
        if isinstance(step, RowPointer):
            yield step.row.bytes

    def _terms(self, item: Buffer | Size) -> tuple[Buffer | Size, Size, Size]:
        """A private word is the first, plus multiples of the thread's first row and row count."""
        if isinstance(item, Buffer):
            return item, self._pitches.get(item, 0), 0
        return (0, 0, self._lengths[item]) if item in self._lengths else (item, 0, 0)

    def _on_own_rows(self, step: Step) -> Step:
        match step:
            case JumpTarget():
                return step
            case Jump(unless=flag):
                self._require_same_in_all_threads([flag] if flag else [])
                return step
            case RowPointer():
                self._require_same_in_all_threads([step.index])
                return step
            case LoopKernel() if self._scalars.issuperset(step.written()):
                self._require_same_in_all_threads([x.buffer for x in step.accesses()])
                return step
            case LoopKernel(kept=[first, *rest], blocks=None):
                # The code for a fixed number of rows might sum in another order.
                _require(not (step.stages and isinstance(first.size, int)))
                _require(not any(x.in_order for x in step.stores))
                self._follow(step, step.accesses(), [*step.kept, *step.reduced])
                return replace(step, kept=[self._shortened(first), *rest])
            case MatmulKernel(
                batch=[], rows=[first, *rest], a_m_axes=[of_a, *more], is_packed=True, planes=[]
            ):
                self._require_same_in_all_threads([step.b.buffer])
                self._follow(step, [step.a], [*step.a_m_axes, *step.a_k_axes])
                epilogue = [
                    *loads(store_expressions(step.stores)),
                    *(x.access for x in step.stores),
                ]
                self._follow(step, epilogue, [*step.rows, step.columns])
                rows, a_m_axes = [self._shortened(first), *rest], [self._shortened(of_a), *more]
                return replace(step, rows=rows, a_m_axes=a_m_axes)
        raise _UnsplittableError

    def _per_row(self, axis: Axis) -> Size:
        count = axis.size // self._rows
        _require(count * self._rows == axis.size)
        return count

    def _shortened(self, axis: Axis) -> Axis:
        size = self._own_rows * self._per_row(axis)
        self._lengths[size] = self._per_row(axis)
        return Axis(axis.number, size)

    def _require_same_in_all_threads(self, buffers: Sequence[Buffer]) -> None:
        for buffer in buffers:
            _require(buffer in self._scalars or buffer not in self._written)
            self._set_pitch(buffer, 0)

    def _follow(
        self, kernel: LoopKernel | MatmulKernel, accesses: Sequence[Access], axes: Sequence[Axis]
    ) -> None:
        """Find how each access moves with the rows, which the first of these axes runs over."""
        first, per_row = axes[0].number, self._per_row(axes[0])
        _require(self._scalars.isdisjoint(kernel.written()))
        used = store_expressions(kernel.stores)
        if isinstance(kernel, LoopKernel):
            used = kernel.expressions()
        _require(not any(x.op == "index" and x.detail.stride(first) != 0 for x in postorder(used)))
        within_row = [Axis(first, per_row), *axes[1:]]
        for access in accesses:
            buffer, index = access.buffer, access.index
            pitch = index.stride(first) * per_row
            self._set_pitch(buffer, pitch * buffer.dtype.itemsize)
            if buffer in self._written and buffer not in self._scalars:
                strides = [index.stride(x.number) for x in within_row]
                last = index.offset + sum(index.stride(x.number) * (x.size - 1) for x in within_row)
                _require(not index.computed)
                _require(all(sizes.bounds(x)[0] >= 0 for x in (*strides, pitch - 1 - last)))

    def _set_pitch(self, buffer: Buffer, pitch: Size) -> None:
        """A stack moves in place of its rows, which are pointed into it in each turn."""
        _require(buffer not in self._written_wholes)
        _require(self._pitches.setdefault(self._whole.get(buffer, buffer), pitch) == pitch)

    def _require_disjoint_memory(self, frame: FrameLayout) -> None:
        """Threads are in different kernels at once, so buffers that share slots must share rows."""
        plan, spans = frame.memory_plan, []
        for x in (self._written - self._scalars) & plan.slot_of.keys():
            first = plan.slot_of[x]
            last = max(n for n, slot in enumerate(plan.slots) if (first, x.bytes) in slot)
            spans.append((first, last, self._pitches[x]))
        for a, b in itertools.combinations(spans, 2):
            _require(a == b or a[1] < b[0] or b[1] < a[0])
