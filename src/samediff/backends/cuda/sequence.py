"""A program's loaded steps, and their plan at given sizes."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from samediff.backends.cuda.cublas import WORKSPACE_BYTES
from samediff.backends.cuda.gpu import gpu
from samediff.backends.cuda.graph_segments import ZERO, GraphSegment, LoadedKernel, Locations
from samediff.backends.cuda.grids import Kernel
from samediff.backends.cuda.matmul import Gemm
from samediff.backends.cuda.ptx import ptx_of
from samediff.backends.llvm.signature import Signature
from samediff.compiler.loop_ir.expr import Buffer, Check
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.control_flow import JumpTarget, RowPointer
from samediff.compiler.memory.planning import plan_memory
from samediff.compiler.memory.reservations import dynamic_buffers, late_symbols, with_reservations
from samediff.core.errors import AllocationError
from samediff.shapes.sizes import Size, Symbol, evaluate, symbols_in

# A run's base addresses are 0, the arena's, the given buffers', those of `RowPointer` rows, and
# the blocks'.
ARENA = ZERO + 1
FIRST_GIVEN = ARENA + 1
# The arena starts with the status, padded to this size, which aligns cuBLAS's workspace after it.
_STATUS_BYTES = 256
_MAX_LATE_SEGMENTS = 256

_functions: weakref.WeakValueDictionary[str, _Function] = weakref.WeakValueDictionary()


class _Function:
    """A loaded kernel, shared by equal kernels. CuPy's own object cannot be weakly referenced."""

    def __init__(self, kernel: Kernel, signature: Signature) -> None:
        with gpu().in_use():
            self._loaded = gpu().load(ptx_of(kernel, signature), signature.name)
        self.ptr = self._loaded.ptr
        _functions[signature.name] = self


@dataclass(frozen=True, eq=False)
class Segment:
    """Consecutive steps that run without the host, and the late symbols that they use."""

    steps: Sequence[Kernel | Gemm]
    late: Sequence[Symbol]


class StepSequence:
    """The steps with their kernels loaded. A buffer that is not `given` is in the arena or a block.

    The `late_results` are not given either, but last until the end of the run.
    """

    def __init__(
        self, steps: Sequence[Step], given: Sequence[Buffer], late_results: Sequence[Buffer]
    ) -> None:
        if late_results:
            steps = [*steps, JumpTarget({}, "results", late_results)]
        rows = [step.row for step in steps if isinstance(step, RowPointer)]
        self._bases = {x: base for base, x in enumerate([*given, *rows], FIRST_GIVEN)}
        dynamic = dynamic_buffers(steps, self._bases)
        self.steps = steps = with_reservations(steps, dynamic)
        self._memory = plan_memory(steps, self._bases, dynamic)
        first_block = FIRST_GIVEN + len(given) + len(rows)
        self._bases |= {x: first_block + block for x, block in self._memory.block_of.items()}
        self.base_count = first_block + self._memory.block_count
        self._reserved = _STATUS_BYTES + WORKSPACE_BYTES * any(isinstance(x, Gemm) for x in steps)

        self.kernels: dict[Step, LoadedKernel] = {}
        self.checks: list[Check] = []
        for step in steps:
            if isinstance(step, Kernel):
                signature = Signature(step)
                function = _functions.get(signature.name) or _Function(step, signature)
                self.kernels[step] = LoadedKernel(signature, function, len(self.checks))
                self.checks += signature.checks
        self.parts = list(self._parts())
        self.marks = {x: number for number, x in enumerate(self.parts) if isinstance(x, JumpTarget)}

    def _parts(self) -> Iterator[Segment | Step]:
        late = late_symbols(self.steps)
        for is_queued, group in itertools.groupby(self.steps, _is_gpu_step):
            if is_queued:
                steps = cast(list[Kernel | Gemm], list(group))
                sizes = {size for step in steps for size in self._sizes_of(step)} if late else ()
                yield Segment(steps, list(late & set().union(*map(symbols_in, sizes))))
            else:
                yield from group

    def _sizes_of(self, step: Kernel | Gemm) -> list[Size]:
        if isinstance(step, Gemm):
            return step.sizes()
        return [x for x in self.kernels[step].signature.arguments if not isinstance(x, Buffer)]

    def places(self, sizes: Mapping[Symbol, int]) -> tuple[Locations, int]:
        """The location of every buffer, and the size of the arena."""
        offsets = self._memory.offsets(lambda size: evaluate(size, sizes))
        *starts, end = (self._reserved + evaluate(offset, {}) for offset in offsets)
        if end >= 2**62:
            raise AllocationError(f"cannot allocate {end:,} bytes on the GPU")
        buffers = {x: (base, 0) for x, base in self._bases.items()}
        buffers |= {x: (ARENA, starts[slot]) for x, slot in self._memory.slot_of.items()}
        return Locations(buffers, (ARENA, 0), (ARENA, _STATUS_BYTES)), end


def _is_gpu_step(step: Step) -> bool:
    return isinstance(step, Kernel | Gemm)


class Plan:
    """A sequence at the sizes that are known before a call.

    A segment is planned when a run first reaches it, and again for new values of its late symbols.
    """

    def __init__(self, sequence: StepSequence, sizes: Mapping[Symbol, int]) -> None:
        places, self.arena_bytes = sequence.places(sizes)
        self.sequence, self.sizes, self.places = sequence, sizes, places

        def plan(segment: Segment, *values: int) -> GraphSegment:
            late = dict(zip(segment.late, values, strict=True))
            return GraphSegment(segment.steps, sequence.kernels, places, {**sizes, **late})

        # Two caches, so that a long loop's values do not push out the segments that never change.
        self._fixed = functools.cache(plan)
        self._late = functools.lru_cache(_MAX_LATE_SEGMENTS)(plan)

    def launches(self, segment: Segment, sizes: Mapping[Symbol, int]) -> GraphSegment:
        if not segment.late:
            return self._fixed(segment)
        return self._late(segment, *(sizes[x] for x in segment.late))
