"""A program's loaded steps. The host queues them, and waits for the GPU only where it must."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from samediff.backends.cuda.cublas import WORKSPACE_BYTES
from samediff.backends.cuda.gpu import empty_on_host, gpu
from samediff.backends.cuda.graph_segments import ZERO, GraphSegment, LoadedKernel, Locations
from samediff.backends.cuda.grids import Kernel
from samediff.backends.cuda.matmul import Gemm
from samediff.backends.cuda.ptx import ptx_of
from samediff.backends.llvm.signature import Signature
from samediff.backends.reference.executable import run_primitive
from samediff.compiler.loop_ir.expr import Buffer, Check
from samediff.compiler.loop_ir.steps import HostStep, Step
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, RowPointer
from samediff.compiler.memory.planning import plan_memory
from samediff.core.dtypes import Array
from samediff.core.errors import AllocationError
from samediff.shapes.sizes import Symbol, evaluate

# A run's base addresses are 0, the arena's, the given buffers', and those of `RowPointer` rows.
ARENA = ZERO + 1
FIRST_GIVEN = ARENA + 1
# The arena starts with the status, padded to this size, which aligns cuBLAS's workspace after it.
_STATUS_BYTES = 256

_functions: weakref.WeakValueDictionary[str, _Function] = weakref.WeakValueDictionary()


class _Function:
    """A loaded kernel, shared by equal kernels. CuPy's own object cannot be weakly referenced."""

    def __init__(self, kernel: Kernel, signature: Signature) -> None:
        with gpu().in_use():
            self._loaded = gpu().load(ptx_of(kernel, signature), signature.name)
        self.ptr = self._loaded.ptr
        _functions[signature.name] = self


class StepSequence:
    """The steps with their kernels loaded. Buffers that are not `given` are in the arena."""

    def __init__(self, steps: Sequence[Step], given: Sequence[Buffer]) -> None:
        self.steps = steps
        self.kernels: dict[Step, LoadedKernel] = {}
        self.checks: list[Check] = []
        for step in steps:
            if isinstance(step, Kernel):
                signature = Signature(step)
                function = _functions.get(signature.name) or _Function(step, signature)
                self.kernels[step] = LoadedKernel(signature, function, len(self.checks))
                self.checks += signature.checks
        self.rows = [step.row for step in steps if isinstance(step, RowPointer)]
        self._bases = {x: base for base, x in enumerate([*given, *self.rows], FIRST_GIVEN)}
        self._memory = plan_memory(steps, self._bases)
        self._reserved = _STATUS_BYTES + WORKSPACE_BYTES * any(isinstance(x, Gemm) for x in steps)

    def places(self, sizes: Mapping[Symbol, int]) -> tuple[Locations, int]:
        """The location of every buffer, and the size of the arena."""
        offsets = self._memory.offsets(lambda size: evaluate(size, sizes))
        *starts, end = (self._reserved + evaluate(offset, {}) for offset in offsets)
        if end >= 2**62:
            raise AllocationError(f"cannot allocate {end:,} bytes on the GPU")
        buffers = {x: (base, 0) for x, base in self._bases.items()}
        buffers |= {x: (ARENA, starts[slot]) for x, slot in self._memory.slot_of.items()}
        return Locations(buffers, (ARENA, 0), (ARENA, _STATUS_BYTES)), end


class Plan:
    """A sequence at given sizes, split into graph segments and the steps that need the host."""

    def __init__(self, sequence: StepSequence, sizes: Mapping[Symbol, int]) -> None:
        self.checks, self.row_count, self.sizes = sequence.checks, len(sequence.rows), sizes
        self.places, self.arena_bytes = sequence.places(sizes)
        self.parts: list[GraphSegment | Step] = []
        for is_queued, steps in itertools.groupby(sequence.steps, _is_gpu_step):
            if is_queued:
                queued = cast(list[Kernel | Gemm], list(steps))
                self.parts.append(GraphSegment(queued, sequence.kernels, self.places, sizes))
            else:
                self.parts += steps
        self.marks = {x: number for number, x in enumerate(self.parts) if isinstance(x, JumpTarget)}


def _is_gpu_step(step: Step) -> bool:
    return isinstance(step, Kernel | Gemm)


class Execution:
    """One run of a plan."""

    def __init__(self, plan: Plan, bases: list[int], stream: int) -> None:
        self._plan, self._stream, self._gpu = plan, stream, gpu()
        self._bases = np.array(bases + [0] * plan.row_count, np.int64)
        self._status = bases[ARENA]
        # Branch flags and row indices by address. Valid until the GPU is given more work.
        self._scalars: dict[int, int] = {}

    def run(self) -> None:
        """Run the plan. The last of the work is only queued: `fetch` waits for it."""
        plan, number = self._plan, 0
        self._gpu.clear(self._status, 16, self._stream)
        while number < len(plan.parts):
            part, number = plan.parts[number], number + 1
            if isinstance(part, GraphSegment):
                part.queue(self._bases, self._stream)
                self._scalars.clear()
            elif isinstance(part, HostStep):
                self._run_on_host(part)
                self._scalars.clear()
            elif isinstance(part, RowPointer):
                offset = self._scalar(part.index) * evaluate(part.row.bytes, plan.sizes)
                self._bases[plan.places.buffers[part.row][0]] = self._address(part.whole) + offset
            elif isinstance(part, Jump) and (part.unless is None or not self._scalar(part.unless)):
                number = plan.marks[part.target]

    def fetch(self, downloads: Sequence[tuple[Array, int]]) -> None:
        """Copy from each address to its array once the work is done. Raises if a check failed."""
        status = np.zeros(2, np.int64)
        for array, address in [*downloads, *[(status, self._status)] * bool(self._plan.checks)]:
            self._gpu.download(array, address, self._stream)
        self._gpu.wait(self._stream)
        if status[0]:
            raise self._plan.checks[status[0] - 1].error(status[1])

    def _address(self, buffer: Buffer) -> int:
        base, offset = self._plan.places.buffers[buffer]
        return int(self._bases[base]) + offset

    def _scalar(self, buffer: Buffer) -> int:
        address = self._address(buffer)
        if address not in self._scalars:
            array = np.empty((), buffer.dtype)
            self.fetch([(array, address)])
            self._scalars[address] = int(array)
        return self._scalars[address]

    def _run_on_host(self, step: HostStep) -> None:
        value, sizes = step.value, self._plan.sizes
        *inputs, result = (
            empty_on_host(tuple(evaluate(size, sizes) for size in x.shape), x.dtype)
            for x in (*value.inputs, value)
        )
        self.fetch(list(zip(inputs, map(self._address, step.inputs), strict=True)))
        for array in inputs:
            array.flags.writeable = False
        result[...] = run_primitive(value, inputs, sizes)
        self._gpu.upload(self._address(step.output), result, self._stream)
        self._gpu.wait(self._stream)
