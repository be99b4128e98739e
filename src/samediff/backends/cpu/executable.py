"""A program compiled for this CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from samediff.backends.cpu import allocation
from samediff.backends.cpu.packing import PackKernel, with_packing
from samediff.backends.cpu.sequence import StepSequence
from samediff.backends.cpu.signature import Signature
from samediff.backends.cpu.target import host
from samediff.backends.executable import Run
from samediff.backends.observers import previewer
from samediff.compiler.kernels import HostStep, Step, op_names
from samediff.compiler.loop_ir import Buffer
from samediff.compiler.program import Program
from samediff.compiler.schedule import schedule
from samediff.compiler.simplify import simplify
from samediff.core.dtypes import Array
from samediff.core.sizes import Symbol, SymbolicSize, evaluate


class CpuExecutable:
    def __init__(self, program: Program) -> None:
        self._program = program
        scheduled = schedule(simplify(program))
        steps = with_packing(scheduled.steps, host())
        self._result_types = [(x.shape, x.dtype) for x in program.outputs]
        self._constants = tuple(np.ascontiguousarray(x) for x in scheduled.constants.values())
        self._resident: tuple[Array, ...] = ()

        # Weights are packed when they are stored, and not in each run.
        given = [*scheduled.stored, *scheduled.constants]
        lasting = set(given)
        early = {
            x: x.packed.buffer for x in steps if isinstance(x, PackKernel) and _lasts(x, lasting)
        }
        self._packed = list(early.values())
        self._setup = StepSequence(list(early), self._packed, given)
        self._main = StepSequence(
            [step for step in steps if step not in early],
            [*scheduled.feeds, *scheduled.outputs],
            [*given, *self._packed],
        )

    def store(self, arrays: Sequence[Array]) -> None:
        given = (*arrays, *self._constants)
        packed = tuple(allocation.aligned_bytes(evaluate(x.bytes, {})) for x in self._packed)
        if packed:
            self._setup.at({})(packed, given)
        self._resident = given + packed

    def at(self, sizes: Mapping[Symbol, int]) -> Run:
        launch = self._main.at(sizes)
        allocators = [
            allocation.result_allocator(tuple(evaluate(size, sizes) for size in shape), dtype)
            for shape, dtype in self._result_types
        ]

        def run(feeds: tuple[Array, ...], into: Sequence[Array | None] = ()) -> tuple[Array, ...]:
            if preview := previewer.get():
                stored = self._resident[: len(self._program.stored)]
                preview(self._program, (*feeds, *stored), sizes)
            # A run that can fail must not leave the caller's arrays half written.
            if into and not self._main.can_fail:
                offers = zip(into, allocators, strict=True)
                results = tuple(
                    [allocate() if offer is None else offer for offer, allocate in offers]
                )
            else:
                results = tuple([allocate() for allocate in allocators])
            launch(feeds + results, self._resident)
            return results

        return run

    def describe(self, sizes: Mapping[Symbol, int]) -> list[str]:
        steps = self._main.steps
        on_host = [step.value.primitive.name for step in steps if isinstance(step, HostStep)]
        packed_bytes = sum(evaluate(buffer.bytes, {}) for buffer in self._packed)
        return [
            f"kernels: {self._main.kernel_count} ({self._main.distinct_kernels} distinct)",
            f"host steps: {', '.join(on_host) or 'none'}",
            f"memory: {self._main.arena_offsets(sizes)[-1]:,} bytes of arena, "
            f"{packed_bytes:,} bytes of packed weights",
            "steps:",
            *(f"  {number:>3}  {_line(step)}" for number, step in enumerate(steps)),
        ]


def _lasts(pack: PackKernel, lasting: set[Buffer]) -> bool:
    """Whether the packed copy is the same in every run."""
    varies = any(isinstance(x, SymbolicSize) for x in Signature(pack).arguments)
    return pack.source.buffer in lasting and not varies


def _line(step: Step) -> str:
    return f"{step.describe()}: {', '.join(op_names(step.ops))}"
