"""A list of steps, loaded and ready for the driver."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.tiled_regions import PLANNED_THREADS
from samediff.backends.cpu.python.fast_call import MAX_ARENA_BYTES, ArrayType, make_fast_call
from samediff.backends.cpu.python.host_steps import run_on_host
from samediff.backends.cpu.runtime import allocation
from samediff.backends.cpu.runtime.driver import (
    END,
    HOST,
    JUMP,
    JUMP_UNLESS,
    NEEDS_STACK_CHECK,
    RECORD_HEADER_WORDS,
    ROW_POINTER,
    driver,
    make_plan,
)
from samediff.backends.cpu.runtime.loader import load_kernels
from samediff.backends.cpu.runtime.timing import STAMP, Stopwatch
from samediff.backends.executable import FastCall
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.stacks import with_enough_stack
from samediff.backends.observers import step_timer
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.steps import HostStep, LoopKernel, MatmulKernel, Step
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, RowPointer
from samediff.compiler.memory.planning import ALIGNMENT, plan_memory
from samediff.core import memory, settings
from samediff.core.dtypes import Array
from samediff.core.locks import cached_property
from samediff.shapes.sizes import Size, Symbol, evaluate, product

Arrays = tuple[Array, ...]
Launch = Callable[[Arrays, Arrays, Arrays], None]


@dataclass(frozen=True)
class _Table:
    """The table of steps that the driver walks, and the step at each record's position."""

    words: Array
    step_at: dict[int, Step]
    # The words that must hold the address of the timing log, which each launch fills in.
    log_positions: list[int]


def _iteration_count(step: Step) -> Size:
    """The size of the loops that no buffer bounds, as in the sum of a broadcast.

    It may overflow.
    """
    if isinstance(step, LoopKernel):
        return product(axis.size for axis in (*step.kept, *step.reduced))
    return product(axis.size for axis in step.a_k_axes) if isinstance(step, MatmulKernel) else 0


class StepSequence:
    """Loaded steps. A launch takes feeds, results and resident arrays; the rest is in the arena."""

    def __init__(
        self,
        steps: Sequence[Step],
        feeds: Sequence[Buffer],
        results: Sequence[Buffer],
        resident: Sequence[Buffer],
    ) -> None:
        self.steps = steps
        self._array_counts = len(feeds), len(results), len(resident)
        passed = [*feeds, *results]
        rows = [step.row for step in steps if isinstance(step, RowPointer)]
        self.memory_plan = plan_memory(steps, {*passed, *resident, *rows})
        self._signatures = {
            x: Signature(x)
            for x in steps
            if not isinstance(x, HostStep | JumpTarget | Jump | RowPointer)
        }
        self._kernels = load_kernels(self._signatures)
        checks = any(signature.checks for signature in self._signatures.values())
        self._can_pause = any(isinstance(step, HostStep | Jump) for step in steps)
        self.can_fail = checks or self._can_pause

        arguments = (x for signature in self._signatures.values() for x in signature.arguments)
        sizes = [*(x for x in arguments if not isinstance(x, Buffer)), *(x.bytes for x in rows)]
        filled = [*dict.fromkeys(sizes), *rows]
        self._sizes = [0 if isinstance(x, Buffer) else x for x in filled]
        entries = {x: i for i, x in enumerate([*passed, *resident, *filled], abi.HEADER_WORDS)}
        first_slot = abi.HEADER_WORDS + len(entries)
        self._entries = entries | {
            x: first_slot + slot for x, slot in self.memory_plan.slot_of.items()
        }
        self._frame_bytes = (
            -(-8 * (first_slot + len(self.memory_plan.slots)) // ALIGNMENT) * ALIGNMENT
        )
        self._table = self._make_table(timed=False)
        self._iteration_counts = {_iteration_count(step) for step in self._signatures}

    @cached_property
    def _timed_table(self) -> _Table:
        return self._make_table(timed=True)

    def _make_table(self, *, timed: bool) -> _Table:
        """If `timed`, the clock is read before each step and after the last."""
        words = [0]  # so that no record is at 0
        positions: dict[Step, int] = {}
        step_at: dict[int, Step] = {}
        log_positions: list[int] = []

        def read_clock(number: int) -> None:
            if timed:
                log_positions.append(len(words) + RECORD_HEADER_WORDS)
                words.extend([driver().library[STAMP], 2, 0, number])

        for number, step in enumerate(self.steps):
            positions[step] = len(words)
            if not isinstance(step, JumpTarget):
                read_clock(number)
                step_at[len(words)] = step
                address, arguments = self._record(step)
                words += [address, len(arguments), *arguments]
        read_clock(len(self.steps))
        for position, step in step_at.items():
            if isinstance(step, Jump):
                words[position + RECORD_HEADER_WORDS] = positions[step.target]
        return _Table(np.array([*words, END, 0], np.int64), step_at, log_positions)

    def _record(self, step: Step) -> tuple[int, list[int]]:
        if isinstance(step, HostStep):
            return HOST, []
        if isinstance(step, RowPointer):
            taken = (step.row, step.whole, step.index, step.row.bytes)
            return ROW_POINTER, [self._entries[x] for x in taken]
        if isinstance(step, Jump):
            return (
                (JUMP, [0])
                if step.unless is None
                else (JUMP_UNLESS, [0, self._entries[step.unless]])
            )
        return self._kernels[step][0], [self._entries[x] for x in self._signatures[step].arguments]

    @property
    def kernel_count(self) -> int:
        return len(self._kernels)

    @property
    def distinct_kernels(self) -> int:
        return len({address for address, _ in self._kernels.values()})

    def arena_offsets(self, sizes: Mapping[Symbol, int]) -> list[int]:
        """Where each slot starts, and then where the arena ends."""
        values = {PLANNED_THREADS: settings.get_num_threads(), **sizes}
        offsets = self.memory_plan.offsets(lambda size: evaluate(size, values))
        return [self._frame_bytes + evaluate(offset, {}) for offset in offsets]

    def _plan(self, sizes: Mapping[Symbol, int]) -> tuple[Array, int]:
        """How to fill the frame, and the size of the arena."""
        sizes = {**sizes, PLANNED_THREADS: settings.get_num_threads()}
        *offsets, arena_bytes = self.arena_offsets(sizes)
        values = [evaluate(size, sizes) for size in self._sizes]
        counts = [evaluate(size, sizes) for size in self._iteration_counts]
        memory.require_addressable([max([arena_bytes, *values, *counts])], 1)
        return make_plan(self._array_counts, values, offsets), arena_bytes

    def bind_fast_call(
        self,
        sizes: Mapping[Symbol, int],
        resident: Arrays,
        feeds: Sequence[ArrayType],
        results: Sequence[ArrayType],
    ) -> FastCall | None:
        if self._can_pause:
            return None
        plan, arena_bytes = self._plan(sizes)
        if arena_bytes > MAX_ARENA_BYTES:
            return None
        return make_fast_call(self._table.words, plan, resident, feeds, results, owner=self)

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        run, pool = driver().run, driver().pool
        planned = {settings.get_num_threads(): self._plan(sizes)}

        def launch(*arrays: Arrays) -> None:
            threads = settings.get_num_threads()
            if pool.threads != threads:
                pool.resize(threads)
            if threads not in planned:
                planned[threads] = self._plan(sizes)
            plan, arena_bytes = planned[threads]
            table, words, stopwatch = self._table, self._table.words, None
            if keeper := step_timer.get():
                table, stopwatch = self._timed_table, Stopwatch(self.steps, keeper)
                words = table.words.copy()
                words[table.log_positions] = stopwatch.address
            arena = allocation.take_arena(arena_bytes)
            try:
                resume = 0
                while position := run(words, plan, arena, *arrays, pool.address, resume):
                    if position == NEEDS_STACK_CHECK:
                        given = words, plan, arena, *arrays, pool.address, resume
                        if not (position := with_enough_stack(functools.partial(run, *given))):
                            break
                    frame, resume = arena[: self._frame_bytes].view(np.int64), position
                    if stopwatch and stopwatch.is_full:
                        stopwatch.report()
                        frame[abi.FAILURE] = 0
                    else:
                        resume = self._handle_stop(table, position, frame, sizes)
            finally:
                allocation.return_arena(arena)
                if stopwatch:
                    stopwatch.report()

        return launch

    def _handle_stop(
        self, table: _Table, position: int, frame: Array, sizes: Mapping[Symbol, int]
    ) -> int:
        """Raise a failed check's error, or run a host step and return where the driver resumes."""
        step = table.step_at[position]
        if frame[abi.FAILURE]:
            check = list(self._signatures[step].checks)[int(frame[abi.FAILURE]) - 1]
            raise check.error(frame[abi.FAILED_VALUE])
        assert isinstance(step, HostStep)
        addresses = [int(frame[self._entries[x]]) for x in (*step.inputs, step.output)]
        run_on_host(step.value, addresses, sizes)
        return position + RECORD_HEADER_WORDS
