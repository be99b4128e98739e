"""A list of steps, loaded and ready for the driver."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from samediff.backends.cpu import abi, allocation
from samediff.backends.cpu.driver import (
    END,
    HOST,
    JUMP,
    JUMP_UNLESS,
    RECORD_HEADER_WORDS,
    driver,
    make_plan,
)
from samediff.backends.cpu.host_steps import run_on_host
from samediff.backends.cpu.loader import load_kernels
from samediff.backends.cpu.signature import Signature
from samediff.compiler.flow import Jump, Mark
from samediff.compiler.kernels import HostStep, Step
from samediff.compiler.loop_ir import Buffer
from samediff.compiler.memory import ALIGNMENT, plan_memory
from samediff.core import settings
from samediff.core.dtypes import Array
from samediff.core.errors import AllocationError
from samediff.core.sizes import Symbol, evaluate

Launch = Callable[[tuple[Array, ...], tuple[Array, ...]], None]


class StepSequence:
    """A launch is given arrays for `passed` and for `resident`; other buffers are in the arena."""

    def __init__(
        self, steps: Sequence[Step], passed: Sequence[Buffer], resident: Sequence[Buffer]
    ) -> None:
        self.steps = steps
        self._array_counts = len(passed), len(resident)
        self._memory = plan_memory(steps, {*passed, *resident})
        self._signatures = {
            x: Signature(x) for x in steps if not isinstance(x, HostStep | Mark | Jump)
        }
        self._kernels = load_kernels(self._signatures)
        checks = any(signature.checks for signature in self._signatures.values())
        self.can_fail = checks or any(isinstance(step, HostStep | Jump) for step in steps)

        arguments = (x for signature in self._signatures.values() for x in signature.arguments)
        self._sizes = list(dict.fromkeys(x for x in arguments if not isinstance(x, Buffer)))
        entries = {x: i for i, x in enumerate([*passed, *resident, *self._sizes], abi.HEADER_WORDS)}
        first_slot = abi.HEADER_WORDS + len(entries)
        self._entries = entries | {x: first_slot + slot for x, slot in self._memory.slot_of.items()}
        self._frame_bytes = -(-8 * (first_slot + len(self._memory.slots)) // ALIGNMENT) * ALIGNMENT
        self._step_at: dict[int, Step] = {}
        self._table = self._make_table()

    def _make_table(self) -> Array:
        words = [0]  # so that no record is at 0
        places: dict[Step, int] = {}
        for step in self.steps:
            places[step] = len(words)
            if not isinstance(step, Mark):
                self._step_at[len(words)] = step
                address, arguments = self._record(step)
                words += [address, len(arguments), *arguments]
        for place, step in self._step_at.items():
            if isinstance(step, Jump):
                words[place + RECORD_HEADER_WORDS] = places[step.target]
        return np.array([*words, END, 0], np.int64)

    def _record(self, step: Step) -> tuple[int, list[int]]:
        if isinstance(step, HostStep):
            return HOST, []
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
        return [self._frame_bytes + offset for offset in self._memory.offsets(sizes)]

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        *offsets, arena_bytes = self.arena_offsets(sizes)
        values = [evaluate(size, sizes) for size in self._sizes]
        if max([arena_bytes, *values]) >= 2**63:
            raise AllocationError(f"cannot allocate {max([arena_bytes, *values]):,} bytes")
        plan, table = make_plan(self._array_counts, values, offsets), self._table
        run, pool = driver().run, driver().pool

        def launch(passed: tuple[Array, ...], resident: tuple[Array, ...]) -> None:
            if pool.threads != settings.get_num_threads():
                pool.resize(settings.get_num_threads())
            arena = allocation.take_arena(arena_bytes)
            try:
                place = run(table, plan, arena, passed, resident, pool.address, 0)
                while place:
                    place = self._attend(place, arena[: self._frame_bytes].view(np.int64), sizes)
                    place = run(table, plan, arena, passed, resident, pool.address, place)
            finally:
                allocation.return_arena(arena)

        return launch

    def _attend(self, place: int, frame: Array, sizes: Mapping[Symbol, int]) -> int:
        """Deal with what the driver stopped for, and say where it should go on."""
        step = self._step_at.get(place)
        if step is not None and frame[abi.FAILURE]:
            check = list(self._signatures[step].checks)[int(frame[abi.FAILURE]) - 1]
            error = check.failure.error(frame[abi.FAILED_VALUE])
            if check.blame:
                error.blame(check.blame.op, check.blame.origin)
            raise error
        if not isinstance(step, HostStep):
            return place
        addresses = [int(frame[self._entries[x]]) for x in (*step.inputs, step.output)]
        run_on_host(step.value, addresses, sizes)
        return place + RECORD_HEADER_WORDS
