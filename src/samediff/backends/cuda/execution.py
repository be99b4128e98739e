"""One run of a plan. The host queues the steps, and waits for the GPU only where it must."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from samediff.backends.cuda.gpu import empty_on_host, gpu
from samediff.backends.cuda.sequence import ARENA, Plan, Segment
from samediff.backends.reference.executable import run_primitive
from samediff.compiler.loop_ir.expr import Buffer
from samediff.compiler.loop_ir.sizing import BindSize, CheckSizes, Reserve
from samediff.compiler.loop_ir.steps import HostStep
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, RowPointer
from samediff.core.dtypes import Array
from samediff.core.errors import AllocationError, UnsupportedError
from samediff.ir.value import Value
from samediff.shapes.sizes import evaluate


class Execution:
    """`bases` has the addresses of the arena and the given buffers. The run adds the others."""

    def __init__(self, plan: Plan, bases: list[int], stream: int) -> None:
        self._plan, self._stream, self._gpu = plan, stream, gpu()
        self._sequence, self._sizes = plan.sequence, dict(plan.sizes)
        self._bases = np.array(bases + [0] * (plan.sequence.base_count - len(bases)), np.int64)
        self._status = bases[ARENA]
        # The memory and the bytes of each block, by its base.
        self._blocks: dict[int, tuple[Any, int]] = {}
        # Flags, row indices and sizes by address. Valid until the GPU is given more work.
        self._scalars: dict[int, int] = {}

    def run(self) -> None:
        """Run the plan. The last of the work is only queued: `fetch` waits for it."""
        parts, sizes, number = self._sequence.parts, self._sizes, 0
        self._gpu.clear(self._status, 16, self._stream)
        while number < len(parts):
            part, number = parts[number], number + 1
            match part:
                case Segment():
                    self._plan.launches(part, sizes).queue(self._bases, self._stream)
                    self._scalars.clear()
                case HostStep():
                    self._run_on_host(part)
                    self._scalars.clear()
                case RowPointer():
                    offset = self._scalar(part.index) * evaluate(part.row.bytes, sizes)
                    self._bases[self._base(part.row)] = self.address(part.whole) + offset
                case Jump():
                    if part.unless is None or not self._scalar(part.unless):
                        number = self._sequence.marks[part.target]
                case BindSize():
                    sizes[part.symbol] = self._scalar(part.source, part.position)
                case CheckSizes():
                    if not part.guard.holds(sizes):
                        self.fetch([])  # an earlier kernel's failure comes first
                        raise part.failure()
                case Reserve():
                    self._reserve(part)
                case _ if not isinstance(part, JumpTarget):
                    raise UnsupportedError(f"the cuda back end cannot run {part.describe()!r}")

    def fetch(self, downloads: Sequence[tuple[Array, int]]) -> None:
        """Copy from each address to its array once the work is done. Raises if a check failed."""
        status, checks = np.zeros(2, np.int64), self._sequence.checks
        for array, address in [*downloads, *[(status, self._status)] * bool(checks)]:
            self._gpu.download(array, address, self._stream)
        self._gpu.wait(self._stream)
        if status[0]:
            raise checks[status[0] - 1].error(status[1])

    def address(self, buffer: Buffer) -> int:
        base, offset = self._plan.places.buffers[buffer]
        return int(self._bases[base]) + offset

    def shape(self, value: Value) -> tuple[int, ...]:
        return tuple(evaluate(size, self._sizes) for size in value.shape)

    def _base(self, buffer: Buffer) -> int:
        return self._plan.places.buffers[buffer][0]

    def _scalar(self, buffer: Buffer, position: int = 0) -> int:
        address = self.address(buffer) + position * buffer.dtype.itemsize
        if address not in self._scalars:
            array = np.empty((), buffer.dtype)
            self.fetch([(array, address)])
            self._scalars[address] = int(array)
        return self._scalars[address]

    def _reserve(self, step: Reserve) -> None:
        base = self._base(step.buffer)
        needed = evaluate(step.count, self._sizes) * step.buffer.dtype.itemsize
        old, held = self._blocks.get(base, (None, 0))
        if old is not None and needed <= held:
            return
        try:
            size = max(needed, 2 * held)
            memory = self._gpu.allocate(size)
        except AllocationError:
            size, memory = needed, self._gpu.allocate(needed)
        if old is not None:
            if step.buffer.is_growable:
                self._gpu.copy(memory.ptr, old.ptr, held, self._stream)
            # Queued work still uses the old memory, which now goes back to the pool.
            self._gpu.wait(self._stream)
            self._scalars.clear()
        self._blocks[base], self._bases[base] = (memory, size), memory.ptr

    def _run_on_host(self, step: HostStep) -> None:
        value = step.value
        *inputs, result = (empty_on_host(self.shape(x), x.dtype) for x in (*value.inputs, value))
        self.fetch(list(zip(inputs, map(self.address, step.inputs), strict=True)))
        for array in inputs:
            array.flags.writeable = False
        result[...] = run_primitive(value, inputs, self._sizes)
        self._gpu.upload(self.address(step.output), result, self._stream)
        self._gpu.wait(self._stream)
