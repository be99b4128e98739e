"""A program compiled for the GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from samediff.backends.cuda.arrays import DeviceArray, uploaded
from samediff.backends.cuda.donation import safe_to_overwrite
from samediff.backends.cuda.execution import Execution
from samediff.backends.cuda.gpu import Arena, empty_on_host, gpu
from samediff.backends.cuda.ptx import gpu_schedule
from samediff.backends.cuda.sequence import ARENA, FIRST_GIVEN, Plan, Segment, StepSequence
from samediff.backends.executable import ON_DEVICE, Launch, StoredArray, arrays_of
from samediff.backends.explaining import describe_steps
from samediff.backends.observers import pre_run_hook
from samediff.compiler.memory.reservations import late_symbols
from samediff.core.dtypes import Array, DType
from samediff.ir.program import Program
from samediff.shapes.sizes import Symbol, evaluate, symbols_in


class _Resident(NamedTuple):
    stored: Sequence[StoredArray]
    # The arrays keep the memory at the addresses alive.
    arrays: list[DeviceArray]
    addresses: list[int]


class CudaExecutable:
    def __init__(self, program: Program) -> None:
        self._program, scheduled = program, gpu_schedule(program)
        self._values, self._dtypes = program.results, [x.dtype for x in program.results]
        symbols, outputs = late_symbols(scheduled.steps), scheduled.outputs
        # A result is copied out after the run, or is a donated feed, or is allocated before it.
        self._late = {
            n: buffer
            for n, (buffer, value) in enumerate(zip(outputs, program.results, strict=True))
            if buffer.is_growable
            or any(symbols & symbols_in(size) for size in (buffer.count, *value.shape))
        }
        self._donations = {n: x for n, x in scheduled.donations.items() if n not in self._late}
        self._early = [
            n for n in range(len(outputs)) if n not in self._late and n not in self._donations
        ]
        early = [outputs[n] for n in self._early]
        given = [*scheduled.feeds, *early, *scheduled.stored, *scheduled.constants]
        self._sequence = StepSequence(scheduled.steps, given, list(self._late.values()))
        used = {*outputs, *(x.buffer for step in scheduled.steps for x in step.accesses())}
        self._is_used = [x in used for x in scheduled.feeds]
        changed = {*outputs, *(x for step in scheduled.steps for x in step.written())}
        self._overwritten = [n for n, x in enumerate(scheduled.feeds) if x in changed]
        self._constants = [uploaded(x.copy()) for x in scheduled.constants.values()]
        self._arenas: list[Arena] = []
        needs_host = not all(isinstance(part, Segment) for part in self._sequence.parts)
        self.can_fail = needs_host or bool(self._sequence.checks)

    def prepare(self, weights: Sequence[StoredArray]) -> _Resident:
        arrays = [*map(_on_device, weights), *self._constants]
        return _Resident(weights, arrays, [x.address for x in arrays])

    def at(self, sizes: Mapping[Symbol, int]) -> Launch:
        plan, program = Plan(self._sequence, sizes), self._program
        shapes = {
            n: tuple(evaluate(size, sizes) for size in x.shape)
            for n, x in enumerate(self._values)
            if n not in self._late
        }

        def run(
            resident: _Resident, feeds: tuple[Any, ...], out: Sequence[Any] = ()
        ) -> tuple[Any, ...]:
            if hook := pre_run_hook.get():
                given = *(x.__array__() for x in feeds), *arrays_of(resident.stored)
                hook(program, given, sizes)
            out = [*out, *[None] * (len(self._dtypes) - len(out))]
            with gpu().in_use() as stream:
                return self._run(plan, shapes, resident.addresses, feeds, out, stream)

        return run

    def _run(
        self,
        plan: Plan,
        shapes: Mapping[int, tuple[int, ...]],
        resident: list[int],
        feeds: Sequence[Any],
        out: Sequence[Any],
        stream: int,
    ) -> tuple[Any, ...]:
        device, dtypes = gpu(), self._dtypes
        results = {n: _result(out[n], shapes[n], dtypes[n]) for n in self._early}
        # The pool returns the same addresses call after call, so cached CUDA graphs are reused.
        fed = [
            _staged(x) if is_used or type(x) is DeviceArray else None
            for x, is_used in zip(feeds, self._is_used, strict=True)
        ]
        made = {n: _staged(x) for n, x in results.items()}
        with device.arena(plan.arena_bytes, self._own_arena) as arena:
            try:
                for array, copy in zip(feeds, fed, strict=True):
                    if copy is not None and copy is not array:
                        device.upload(copy.address, array, stream)
                safe = safe_to_overwrite(fed, self._overwritten, stream)
                bases = [0] * FIRST_GIVEN + [x.address if x else 0 for x in (*safe, *made.values())]
                bases[ARENA] = arena
                execution = Execution(plan, bases + resident, stream)
                execution.run()
                sources = {n: x.address for n, x in made.items()}
                for n, feed in self._donations.items():
                    results[n] = _donated_result(feeds[feed], safe[feed], out[n], shapes[n])
                    sources[n] = safe[feed].address
                for n, buffer in self._late.items():
                    shape = execution.shape(self._values[n])
                    results[n] = _result(out[n], shape, dtypes[n])
                    sources[n] = execution.address(buffer)
                execution.fetch(_deliver(results, sources, stream))
            except BaseException:
                # Queued work must finish before this call's memory is freed.
                device.wait(stream)
                raise
        return tuple([results[n] for n in range(len(dtypes))])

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


def _result(buffer: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    if type(buffer) is DeviceArray:
        buffer.on_host = None
    elif buffer is None:
        return empty_on_host(shape, dtype)
    elif buffer is ON_DEVICE:
        return DeviceArray.empty(shape, dtype)
    return buffer


def _staged(array: Any) -> DeviceArray:
    """The array if it is on the GPU, or else room for it there."""
    return array if type(array) is DeviceArray else DeviceArray.empty(array.shape, array.dtype)


def _donated_result(feed: Any, written: DeviceArray, out: Any, shape: tuple[int, ...]) -> Any:
    """The array for a result that the run has left in `written`, which stands for `feed`."""
    if out is ON_DEVICE or type(out) is DeviceArray:
        if written.shape == shape:
            return written
        return DeviceArray(shape, written.dtype, written.address, written.owner)
    if type(feed) is DeviceArray:
        return _result(out, shape, feed.dtype)
    return feed if feed.shape == shape else feed.reshape(shape)


def _deliver(
    results: Mapping[int, Any], sources: Mapping[int, int], stream: int
) -> list[tuple[Array, int]]:
    """Queue the copies to results on the GPU, and list the downloads for those on the host."""
    downloads = []
    for n, result in results.items():
        if type(result) is not DeviceArray:
            downloads.append((result, sources[n]))
        elif result.address != sources[n]:
            gpu().copy(result.address, sources[n], result.nbytes, stream)
    return downloads
