"""A list of steps, loaded and ready for the driver."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from samediff.backends.cpu import abi, allocation
from samediff.backends.cpu.driver import driver, make_plan, make_table
from samediff.backends.cpu.host_steps import HostCall
from samediff.backends.cpu.loader import load_kernels
from samediff.backends.cpu.signature import Signature
from samediff.compiler.kernels import HostStep, Step
from samediff.compiler.loop_ir import Buffer
from samediff.compiler.memory import ALIGNMENT, plan_memory
from samediff.core import settings
from samediff.core.dtypes import Array
from samediff.core.errors import AllocationError
from samediff.core.sizes import Size, Symbol, evaluate

Launch = Callable[[tuple[Array, ...], tuple[Array, ...]], None]


class StepSequence:
    """A launch is given arrays for `passed` and for `resident`; other buffers are in the arena."""

    def __init__(
        self,
        steps: Sequence[Step],
        passed: Sequence[Buffer],
        resident: Sequence[Buffer],
        symbols: Sequence[Symbol],
    ) -> None:
        self.steps = steps
        self._array_counts = len(passed), len(resident)
        self._memory = plan_memory(steps, {*passed, *resident})
        self._signatures = {x: Signature(x) for x in steps if not isinstance(x, HostStep)}
        self._host_calls = {x: HostCall(x, symbols) for x in steps if isinstance(x, HostStep)}
        self.can_fail = bool(self._host_calls) or any(x.checks for x in self._signatures.values())
        self._kernels = load_kernels(self._signatures)

        calls: dict[Step, tuple[int, Sequence[Buffer | Size]]] = {}
        for step, (address, _) in self._kernels.items():
            calls[step] = address, list(self._signatures[step].arguments)
        for step, call in self._host_calls.items():
            calls[step] = call.address, call.arguments
        arguments = (x for _, each in calls.values() for x in each)
        self._sizes = list(dict.fromkeys(x for x in arguments if not isinstance(x, Buffer)))
        entries = {x: i for i, x in enumerate([*passed, *resident, *self._sizes], abi.HEADER_WORDS)}
        first_slot = abi.HEADER_WORDS + len(entries)
        entries |= {buffer: first_slot + slot for buffer, slot in self._memory.slot_of.items()}
        self._frame_bytes = -(-8 * (first_slot + len(self._memory.slots)) // ALIGNMENT) * ALIGNMENT
        self._table = make_table([(calls[x][0], [entries[y] for y in calls[x][1]]) for x in steps])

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
                if failed := run(table, plan, arena, passed, resident, pool.address):
                    raise self._error(self.steps[failed - 1], arena)
            finally:
                allocation.return_arena(arena)

        return launch

    def _error(self, step: Step, arena: Array) -> BaseException:
        if isinstance(step, HostStep):
            return self._host_calls[step].errors.pop(arena.ctypes.data)
        header = arena[: 8 * abi.HEADER_WORDS].view(np.int64)
        check = list(self._signatures[step].checks)[int(header[abi.FAILURE]) - 1]
        error = check.failure.error(header[abi.FAILED_VALUE])
        if check.blame:
            error.blame(check.blame.op, check.blame.origin)
        return error
