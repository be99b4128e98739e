"""A program compiled for the GPU."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from samediff.backends.cuda.arrays import DeviceArray, uploaded
from samediff.backends.cuda.gpu import Arena, empty_on_host, gpu
from samediff.backends.cuda.ptx import gpu_schedule
from samediff.backends.cuda.sequence import ARENA, FIRST_GIVEN, Execution, Plan, StepSequence
from samediff.backends.executable import ON_DEVICE, Launch, StoredArray, arrays_of
from samediff.backends.explaining import describe_steps
from samediff.backends.observers import pre_run_hook
from samediff.compiler.loop_ir.steps import HostStep
from samediff.compiler.lowering.control_flow import Jump
from samediff.core.dtypes import Array
from samediff.ir.program import Program
from samediff.shapes.sizes import Symbol, evaluate


class _Resident(NamedTuple):
    stored: Sequence[StoredArray]
    # The arrays keep the memory at the addresses alive.
    arrays: list[DeviceArray]
    addresses: list[int]


class CudaExecutable:
    def __init__(self, program: Program) -> None:
        self._program, scheduled = program, gpu_schedule(program)
        given = [*scheduled.feeds, *scheduled.outputs, *scheduled.stored, *scheduled.constants]
        self._sequence = StepSequence(scheduled.steps, given)
        read = {access.buffer for step in scheduled.steps for access in step.accesses()}
        self._is_read = [x in read for x in scheduled.feeds]
        self._constants = [uploaded(x.copy()) for x in scheduled.constants.values()]
        self._arenas: list[Arena] = []
        needs_host = any(isinstance(step, HostStep | Jump) for step in scheduled.steps)
        self.can_fail = needs_host or bool(self._sequence.checks)

    def prepare(self, weights: Sequence[StoredArray]) -> _Resident:
        arrays = [*map(_on_device, weights), *self._constants]
        return _Resident(weights, arrays, [x.address for x in arrays])

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        plan, program = Plan(self._sequence, sizes), self._program
        types = [(tuple(evaluate(n, sizes) for n in x.shape), x.dtype) for x in program.results]

        def run(
            resident: _Resident, feeds: tuple[Any, ...], out: Sequence[Any] = ()
        ) -> tuple[Any, ...]:
            if hook := pre_run_hook.get():
                given = *(x.__array__() for x in feeds), *arrays_of(resident.stored)
                hook(program, given, sizes)
            with gpu().in_use() as stream:
                buffers = itertools.zip_longest(out, types)
                results = tuple([_result(buffer, *kind) for buffer, kind in buffers])
                self._run(plan, resident.addresses, feeds, results, stream)
            return results

        return run

    def _run(
        self,
        plan: Plan,
        resident: list[int],
        feeds: tuple[Any, ...],
        results: tuple[Any, ...],
        stream: int,
    ) -> None:
        device = gpu()
        # The pool returns the same addresses call after call, so cached CUDA graphs are reused.
        bases, staged = [0] * FIRST_GIVEN, []
        uploads: list[tuple[Array, int]] = []
        downloads: list[tuple[Array, int]] = []
        for number, array in enumerate((*feeds, *results)):
            if type(array) is DeviceArray:
                bases.append(array.address)
            elif number < len(feeds) and not self._is_read[number]:
                bases.append(0)
            else:
                staged.append(device.allocate(array.nbytes))
                bases.append(staged[-1].ptr)
                (uploads if number < len(feeds) else downloads).append((array, bases[-1]))
        with device.arena(plan.arena_bytes, self._own_arena) as bases[ARENA]:
            try:
                for array, address in uploads:
                    device.upload(address, array, stream)
                execution = Execution(plan, bases + resident, stream)
                execution.run()
                execution.fetch(downloads)
            except BaseException:
                # Queued work must finish before this call's memory is freed.
                device.wait(stream)
                raise

    def _own_arena(self, arena: Arena) -> None:
        self._arenas = [*(x for x in self._arenas if x.memory is not None), arena]

    def bind_fast_call(self, resident: _Resident, sizes: Mapping[Symbol, int]) -> None:
        return None

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        kernels = [kernel.signature.name for kernel in self._sequence.kernels.values()]
        memory = f"{self._sequence.places(sizes)[1]:,} bytes of arena on the GPU"
        return describe_steps(self._sequence.steps, len(kernels), len(set(kernels)), memory)


def _on_device(weight: StoredArray) -> DeviceArray:
    if isinstance(weight.version, DeviceArray):
        return weight.version
    return uploaded(*arrays_of([weight]))


def _result(buffer: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    if type(buffer) is DeviceArray:
        buffer.on_host = None
    elif buffer is None:
        return empty_on_host(shape, dtype)
    elif buffer is ON_DEVICE:
        return DeviceArray.empty(shape, dtype)
    return buffer
