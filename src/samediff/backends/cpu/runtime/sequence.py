"""A list of steps, loaded and ready for the driver."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.tiled_regions import PLANNED_THREADS
from samediff.backends.cpu.python.entry import NEEDS_STACK_CHECK, driver
from samediff.backends.cpu.python.fast_call import MAX_ARENA_BYTES, ArrayType, make_fast_call
from samediff.backends.cpu.python.host_steps import run_on_host
from samediff.backends.cpu.runtime import allocation, size_table
from samediff.backends.cpu.runtime.blocks import Blocks
from samediff.backends.cpu.runtime.driver import JUMP, STOP
from samediff.backends.cpu.runtime.frames import FrameLayout, Plan
from samediff.backends.cpu.runtime.step_table import Records, StepTable
from samediff.backends.cpu.runtime.timing import Stopwatch
from samediff.backends.executable import FastCall
from samediff.backends.llvm.stacks import with_enough_stack
from samediff.backends.observers import step_timer
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.sizing import BindSize, CheckSizes, Reserve
from samediff.compiler.loop_ir.steps import HostStep, Step
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, RowPointer
from samediff.compiler.memory.reservations import dynamic_buffers, with_reservations
from samediff.core import memory, settings
from samediff.core.dtypes import Array
from samediff.core.locks import cached_property, state_without
from samediff.primitives import Value
from samediff.shapes.sizes import Symbol, evaluate

Arrays = tuple[Array, ...]
# Takes the feeds, the results to fill in and the resident arrays. Returns the late results.
Launch = Callable[[Arrays, Arrays, Arrays], Sequence[Array]]


class StepSequence:
    """Loaded steps. A buffer that a launch is not given lies in the arena or in a block.

    `late_results` are those whose size only the run tells. They are copied out at its end.
    """

    blocks_type = Blocks

    def __init__(
        self,
        steps: Sequence[Step],
        feeds: Sequence[Buffer],
        results: Sequence[Buffer],
        resident: Sequence[Buffer],
        late_results: Sequence[tuple[Buffer, Value]] = (),
    ) -> None:
        self.late_results = late_results
        if late_results:
            steps = [*steps, JumpTarget({}, "results", [x for x, _ in late_results])]
        rows = [step.row for step in steps if isinstance(step, RowPointer)]
        dynamic = dynamic_buffers(steps, {*feeds, *results, *resident, *rows})
        self.steps = steps = with_reservations(steps, dynamic)
        self.frame = FrameLayout(steps, (feeds, results, resident), rows, dynamic)
        self.records = Records(steps, self.frame)
        # A fast call starts again on the normal path if the driver stops.
        self._has_fast_call = not (
            dynamic
            or late_results
            or any(isinstance(x, HostStep | Jump) for x in steps)
            or not set(feeds).isdisjoint(x for step in steps for x in step.written())
        )
        self._is_straight = not any(isinstance(x, Jump | BindSize) for x in steps)
        self.can_fail = any(x.checks for x in self.records.signatures.values()) or any(
            isinstance(x, HostStep | Jump | BindSize | CheckSizes | Reserve) for x in steps
        )

    def link(self) -> None:
        """Load the kernels now, rather than when they are first needed."""
        _ = self._table

    def __getstate__(self) -> dict[str, object]:
        return state_without(self, "_table", "_timed_table")

    @cached_property
    def _table(self) -> StepTable:
        return StepTable(self.records, timed=False)

    @cached_property
    def _timed_table(self) -> StepTable:
        return StepTable(self.records, timed=True)

    def plan(self, sizes: Mapping[Symbol, int]) -> Plan:
        plan = self.frame.plan({**sizes, PLANNED_THREADS: settings.get_num_threads()})
        if plan.exact and self._is_straight:
            for words in self.records.sizes_of.values():
                _require_fit(words, plan.exact)
        return plan

    def bind_fast_call(
        self,
        sizes: Mapping[Symbol, int],
        resident: Arrays,
        feeds: Sequence[ArrayType],
        results: Sequence[ArrayType],
    ) -> FastCall | None:
        if not self._has_fast_call:
            return None
        plan = self.plan(sizes)
        if plan.exact or plan.arena_bytes > MAX_ARENA_BYTES:
            return None
        return make_fast_call(self._table.words, plan.words, resident, feeds, results, owner=self)

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        self.link()
        run, pool = driver().run, driver().pool
        planned = {settings.get_num_threads(): self.plan(sizes)}
        is_simple = not (self.can_fail or self.late_results or self.frame.memory_plan.block_count)

        def launch(*arrays: Arrays) -> Sequence[Array]:
            threads = settings.get_num_threads()
            if pool.threads != threads:
                pool.resize(threads)
            if threads not in planned:
                planned[threads] = self.plan(sizes)
            plan, keeper = planned[threads], step_timer.get()
            arena = allocation.take_arena(plan.arena_bytes)
            try:
                # Such a run stops only before its first step, to have the stack checked.
                words = self._table.words, plan.words
                if is_simple and not keeper and not run(*words, arena, *arrays, pool.address, 0):
                    return ()
                table = self._timed_table if keeper else self._table
                stopwatch = Stopwatch(self.steps, keeper) if keeper else None
                given = {**sizes, PLANNED_THREADS: threads}
                return _Run(self, table, arena, given, stopwatch).finish(plan, arrays)
            finally:
                allocation.return_arena(arena)

        return launch


class _Run:
    """One launch. It does whatever the driver stops for."""

    def __init__(
        self,
        sequence: StepSequence,
        table: StepTable,
        arena: Array,
        sizes: Mapping[Symbol, int],
        stopwatch: Stopwatch | None,
    ) -> None:
        self._sequence, self._layout, self._records = sequence, sequence.frame, sequence.records
        self._table, self._words, self._stopwatch = table, table.words, stopwatch
        self._arena, self._given = arena, sizes
        self._frame = arena[: self._layout.bytes].view(np.int64)
        self._size_words = self._frame[self._layout.first_size :][: len(self._layout.sizes)]
        self._blocks = sequence.blocks_type.take()
        if stopwatch:
            self._words = table.words.copy()
            self._words[table.log_positions] = stopwatch.address

    def finish(self, plan: Plan, arrays: Sequence[Arrays]) -> list[Array]:
        run, pool, layout = driver().run, driver().pool.address, self._layout
        try:
            if count := layout.memory_plan.block_count:
                self._frame[layout.first_block : layout.first_slot] = self._blocks.words(count)
            if plan.exact:
                self._stop_at_overflows(plan.exact)
            resume = 0
            while True:
                given = self._words, plan.words, self._arena, *arrays, pool, resume
                if (position := run(*given)) == NEEDS_STACK_CHECK:
                    position = with_enough_stack(functools.partial(run, *given))
                if not position:
                    return self._late_results()
                resume = self._handle_stop(position)
        finally:
            self._blocks.give_back(self._reserved_bytes)
            if self._stopwatch:
                self._stopwatch.report()

    def _handle_stop(self, position: int) -> int:
        """Raise the error that the driver stopped for, or else return where it resumes."""
        frame, layout = self._frame, self._layout
        if self._stopwatch and self._stopwatch.is_full:
            self._stopwatch.report()
            frame[abi.FAILURE] = 0
            return position
        step = self._table.step_at[position]
        if frame[abi.FAILURE]:
            check = list(self._records.signatures[step].checks)[int(frame[abi.FAILURE]) - 1]
            raise check.error(frame[abi.FAILED_VALUE])
        if self._words[position] != self._table.words[position]:
            # The size may have overflowed only in an earlier iteration.
            exact = layout.sizes.exact(self._size_words, self._given)
            _require_fit(self._records.sizes_of[step], exact)
            self._words[position] = self._table.words[position]
            return position
        if isinstance(step, CheckSizes):
            raise step.failure()
        if isinstance(step, BindSize):
            exact = layout.sizes.exact(self._size_words, self._given)
            self._size_words[:] = size_table.as_words(exact)
            self._stop_at_overflows(exact)
        elif isinstance(step, Reserve):
            count = self._size_words.item(self._records.sizes_of[step][0])
            block, entry = layout.memory_plan.block_of[step.buffer], layout.entry(step.buffer)
            frame[entry : entry + 2] = self._blocks.grow(block, count, step.buffer)
        else:
            assert isinstance(step, HostStep)
            addresses = [frame.item(layout.entry(x)) for x in (*step.inputs, step.output)]
            run_on_host(step.value, addresses, self._symbols())
        return self._table.after(position)

    def _stop_at_overflows(self, exact: Sequence[int]) -> None:
        """A size that does not fit is an error only if the run reaches a step that uses it."""
        self._words = self._words.copy()
        for position, step in self._table.step_at.items():
            if not all(size_table.fits(exact[x]) for x in self._records.sizes_of[step]):
                self._words[position] = STOP
                # A native loop would not stop, so each is jumped over.
                self._words[list(self._table.loop_at)] = JUMP

    def _reserved_bytes(self) -> int:
        """The sum over the blocks of the most that a step asks of each, at the latest sizes."""
        most: dict[int, int] = {}
        for step, words in self._records.sizes_of.items():
            if isinstance(step, Reserve):
                block = self._layout.memory_plan.block_of[step.buffer]
                count = self._size_words.item(words[0])
                # A step that was never reached may ask for more than there is.
                if count <= self._frame.item(self._layout.entry(step.buffer) + 1):
                    most[block] = max(most.get(block, 0), count)
        return sum(most.values())

    def _symbols(self) -> dict[Symbol, int]:
        return {**self._given, **self._layout.sizes.late_values(self._size_words)}

    def _late_results(self) -> list[Array]:
        results, symbols = [], self._symbols() if self._sequence.late_results else {}
        for buffer, value in self._sequence.late_results:
            shape = tuple(evaluate(size, symbols) for size in value.shape)
            results.append(result := allocation.result_allocator(shape, value.dtype)())
            address = self._frame.item(self._layout.entry(buffer))
            ctypes.memmove(result.ctypes.data, address, result.nbytes)
        return results


def _require_fit(words: Sequence[int], exact: Sequence[int]) -> None:
    if unfit := [abs(exact[x]) for x in words if not size_table.fits(exact[x])]:
        memory.require_addressable([max(unfit)], 1)
