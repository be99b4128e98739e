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
from samediff.compiler.loop_ir.steps import Schedule
from samediff.compiler.lowering.tiled_regions import TiledRegion
from samediff.compiler.memory.reservations import late_symbols
from samediff.core import memory
from samediff.core.dtypes import Array
from samediff.ir.program import Program
from samediff.primitives import Value
from samediff.shapes.sizes import Symbol, evaluate, symbols_in


def native_phases(scheduled: Schedule, target: Target) -> Phases:
    """Turn tiled regions into kernels, add packing steps, and split off the work on weights."""
    steps = [
        tiled_region_kernel(x, target) if isinstance(x, TiledRegion) else x for x in scheduled.steps
    ]
    given = [*scheduled.stored, *scheduled.constants]
    return fold_weight_constants(steps, given, [*scheduled.feeds, *scheduled.outputs], target)


class _Resident(NamedTuple):
    stored: Sequence[StoredArray]
    # What the kernels read: stored arrays, constants and packed weights.
    arrays: tuple[Array, ...]


class CpuExecutable:
    def __init__(self, program: Program) -> None:
        # An executable from the disk cache needs none of the compiler's passes.
        from samediff.compiler.capabilities import Capabilities
        from samediff.compiler.dumps import Dumps
        from samediff.compiler.loop_ir.printer import format_slots
        from samediff.compiler.pipeline import compile_program

        self._program = program
        dumps = Dumps()
        scheduled = compile_program(program, Capabilities(), dumps)
        phases = native_phases(scheduled, host())
        self._weights = Weights(phases, scheduled.stored, scheduled.constants)
        symbols, outputs = late_symbols(phases.main), scheduled.outputs
        feed_numbers = {x: number for number, x in enumerate(scheduled.feeds)}
        # A result is a donated feed, or is copied out after the run, or is allocated before it.
        late = {
            n: (buffer, value)
            for n, (buffer, value) in enumerate(zip(outputs, program.results, strict=True))
            if buffer.is_growable
            or any(symbols & symbols_in(size) for size in (buffer.count, *value.shape))
        }
        self.donations = {
            n: feed_numbers[x] for n, x in enumerate(outputs) if x in feed_numbers and n not in late
        }
        self._late = list(late)
        self._early = [n for n in range(len(outputs)) if n not in late and n not in self.donations]
        early = [outputs[n] for n in self._early]
        self._main = StepSequence(
            phases.main, scheduled.feeds, early, self._weights.buffers, list(late.values())
        )
        self._main.link()
        slots = self._main.frame.memory_plan.slot_of
        dumps.write("memory", lambda: format_slots(scheduled, slots))
        self.can_fail = self._main.can_fail

    def prepare(self, weights: Sequence[StoredArray]) -> _Resident:
        return _Resident(weights, self._weights.prepare(weights))

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        values, early = self._program.results, self._early
        types = _types([values[n] for n in early], sizes)
        donated = [(n, x, _types([values[n]], sizes)[0][0]) for n, x in self.donations.items()]
        needed = sum(math.prod(shape) * dtype.itemsize for shape, dtype in types)
        memory.require_addressable([needed], 1)
        launch, allocators = self._main.at(sizes), [allocation.result_allocator(*x) for x in types]
        # Check the total, since the system may grant each allocation though they do not fit
        # together.
        if is_large := needed > memory.UNCHECKED_BYTES:
            needed += self._main.plan(sizes).arena_bytes

        def run(
            resident: _Resident, feeds: tuple[Array, ...], into: Sequence[Array | None] = ()
        ) -> tuple[Array, ...]:
            if preview := pre_run_hook.get():
                preview(self._program, (*feeds, *arrays_of(resident.stored)), sizes)
            if into:
                outs = zip([into[n] for n in early], allocators, strict=True)
                results = tuple([allocate() if out is None else out for out, allocate in outs])
            else:
                if is_large:
                    memory.require(needed)
                results = tuple([allocate() for allocate in allocators])
            late = launch(feeds, results, resident.arrays)
            if len(results) == len(values):
                return results
            found = dict(zip((*early, *self._late), (*results, *late), strict=True))
            for number, feed, shape in donated:
                array = feeds[feed]
                found[number] = array if array.shape == shape else array.reshape(shape)
            return tuple([found[n] for n in range(len(values))])

        return run

    def bind_fast_call(self, resident: _Resident, sizes: Mapping[Symbol, int]) -> FastCall | None:
        if self._late or self.donations:
            return None
        feeds, results = (
            _types(x, sizes) for x in (self._program.feeds[:-1], self._program.results)
        )
        if any(allocation.is_pooled(*x) or x[1].hasobject for x in results):
            return None
        return self._main.bind_fast_call(sizes, resident.arrays, feeds, results)

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        main, packed = self._main, f"{self._weights.kept_bytes:,} bytes of packed weights"
        memory = f"{main.plan(sizes).arena_bytes:,} bytes of arena, {packed}"
        if blocks := main.frame.memory_plan.block_count:
            memory += f", {blocks} block{'s' * (blocks > 1)} reserved while running"
        addresses = [address for address, _ in main.records.kernels.values()]
        first, *rest = describe_steps(main.steps, len(addresses), len(set(addresses)), memory)
        loops = {"native": len(main.records.native_loops), "split": len(main.records.split_loops)}
        return [first, *(f"{kind} loops: {count}" for kind, count in loops.items() if count), *rest]


def _types(values: Sequence[Value], sizes: Mapping[Symbol, int]) -> list[ArrayType]:
    return [(tuple(evaluate(size, sizes) for size in x.shape), x.dtype) for x in values]
