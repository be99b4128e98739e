"""A program compiled for this CPU."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from samediff.backends.cpu.kernels.tiled_regions import tiled_region_kernel
from samediff.backends.cpu.python.fast_call import ArrayType
from samediff.backends.cpu.runtime import allocation
from samediff.backends.cpu.runtime.prepacking import Phases, fold_weight_constants
from samediff.backends.cpu.runtime.sequence import StepSequence
from samediff.backends.cpu.runtime.weights import Weights
from samediff.backends.executable import FastCall, Launch, StoredArray, arrays_of
from samediff.backends.explaining import describe_steps
from samediff.backends.llvm.target import Target, host
from samediff.backends.observers import pre_run_hook
from samediff.compiler.capabilities import Capabilities
from samediff.compiler.dumps import Dumps
from samediff.compiler.loop_ir.printer import format_slots
from samediff.compiler.loop_ir.steps import Schedule
from samediff.compiler.lowering.tiled_regions import TiledRegion
from samediff.compiler.pipeline import compile_program
from samediff.core import memory
from samediff.core.dtypes import Array
from samediff.ir.program import Program
from samediff.primitives import Value
from samediff.shapes.sizes import Symbol, evaluate


def native_phases(scheduled: Schedule, target: Target) -> Phases:
    """Turn tiled regions into kernels, add packing steps, and split off the work on weights."""
    steps = [
        tiled_region_kernel(x, target) if isinstance(x, TiledRegion) else x for x in scheduled.steps
    ]
    given = [*scheduled.stored, *scheduled.constants]
    return fold_weight_constants(steps, given, scheduled.outputs, target)


class _Resident(NamedTuple):
    stored: Sequence[StoredArray]
    # What the kernels read: stored arrays, constants and packed weights.
    arrays: tuple[Array, ...]


class CpuExecutable:
    def __init__(self, program: Program) -> None:
        self._program = program
        dumps = Dumps()
        scheduled = compile_program(program, Capabilities(), dumps)
        phases = native_phases(scheduled, host())
        self._weights = Weights(phases, scheduled.stored, scheduled.constants)
        self._main = StepSequence(
            phases.main, scheduled.feeds, scheduled.outputs, self._weights.buffers
        )
        dumps.write("memory", lambda: format_slots(scheduled, self._main.memory_plan.slot_of))
        self.can_fail = self._main.can_fail

    def prepare(self, weights: Sequence[StoredArray]) -> _Resident:
        return _Resident(weights, self._weights.prepare(weights))

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        types = _types(self._program.results, sizes)
        needed = sum(math.prod(shape) * dtype.itemsize for shape, dtype in types)
        memory.require_addressable([needed], 1)
        launch, allocators = self._main.at(sizes), [allocation.result_allocator(*x) for x in types]
        # Check the total, since the system may grant each allocation though they do not fit
        # together.
        if is_large := needed > memory.UNCHECKED_BYTES:
            needed += self._main.arena_offsets(sizes)[-1]

        def run(
            resident: _Resident, feeds: tuple[Array, ...], into: Sequence[Array | None] = ()
        ) -> tuple[Array, ...]:
            if preview := pre_run_hook.get():
                preview(self._program, (*feeds, *arrays_of(resident.stored)), sizes)
            if into:
                outs = zip(into, allocators, strict=True)
                results = tuple([allocate() if out is None else out for out, allocate in outs])
            else:
                if is_large:
                    memory.require(needed)
                results = tuple([allocate() for allocate in allocators])
            launch(feeds, results, resident.arrays)
            return results

        return run

    def bind_fast_call(self, resident: _Resident, sizes: Mapping[Symbol, int]) -> FastCall | None:
        feeds, results = (
            _types(x, sizes) for x in (self._program.feeds[:-1], self._program.results)
        )
        if any(allocation.is_pooled(*x) or x[1].hasobject for x in results):
            return None
        return self._main.bind_fast_call(sizes, resident.arrays, feeds, results)

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        main, packed = self._main, f"{self._weights.kept_bytes:,} bytes of packed weights"
        memory = f"{main.arena_offsets(sizes)[-1]:,} bytes of arena, {packed}"
        return describe_steps(main.steps, main.kernel_count, main.distinct_kernels, memory)


def _types(values: Sequence[Value], sizes: Mapping[Symbol, int]) -> list[ArrayType]:
    return [(tuple(evaluate(size, sizes) for size in x.shape), x.dtype) for x in values]
