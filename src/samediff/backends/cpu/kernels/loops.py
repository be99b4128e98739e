"""Code for loop kernels: maps, and reductions along or across the contiguous axis.

The contiguous axis is cut into chunks and walked in vectors. A unit of work is one chunk of the
kept positions, or one block of a reduction. Each unit is computed the same way by whichever
thread takes it, so results do not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import (
    ACCESS_COST,
    KernelCode,
    Strip,
    define_kernel,
    lanes_for,
    steps,
    vector_loop,
)
from samediff.backends.cpu.kernels.scatters import ScatterEmitter
from samediff.backends.cpu.kernels.short_axes import unroll_short_axes
from samediff.backends.cpu.kernels.streaming import streaming_stores
from samediff.backends.cpu.python.interrupts import poll_chunks
from samediff.backends.llvm.accumulators import emit_combine, emit_neutral
from samediff.backends.llvm.builder import Int, Module, Variable, product
from samediff.backends.llvm.points import Point, memory_type
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Expr
from samediff.compiler.loop_ir.steps import (
    BLOCK_AXIS,
    NO_AXIS,
    Axis,
    LoopKernel,
    Stage,
    Store,
    store_expressions,
)
from samediff.shapes import sizes

# Small enough for a chunk of accumulators to stay in the L1 cache.
_CHUNK = 1024
_MIN_CHUNK = 64
_UNROLLED_COST = 48
# A transpose touches one cache line per element of a chunk, and reuses those lines for later rows.
_TRANSPOSED_CHUNK = 32
_CHUNKS_PER_POLL = 1024


def loop_module(name: str, kernel: LoopKernel, signature: Signature, target: Target) -> Module:
    kernel = unroll_short_axes(kernel)

    def task(code: KernelCode) -> None:
        with streaming_stores(kernel, code):
            _emitter(kernel, code).run()

    return define_kernel(
        name,
        signature,
        target,
        estimate=lambda code: _emitter(kernel, code).estimate(),
        task=task,
    )


def emit_in_line(kernel: LoopKernel, code: KernelCode, check_work: Callable[[Int], None]) -> None:
    """Emit the kernel's body within another function, after a check of its estimated work."""
    if not kernel.stages and all(axis.size == 1 for axis in kernel.kept):
        # With no loop, LLVM sees constant addresses, and can keep a scalar in a register.
        Point(code, {}).run(kernel.results)
        return
    emitter = _emitter(kernel, code)
    check_work(emitter.estimate()[1])
    emitter.run()


def _emitter(
    kernel: LoopKernel, code: KernelCode
) -> ScatterEmitter | _InnerReduction | _OuterReduction:
    if any(store.in_order for store in kernel.results):
        return ScatterEmitter(kernel, code)
    return (_InnerReduction if kernel.along_reduced else _OuterReduction)(kernel, code)


class _LoopEmitter:
    def __init__(self, kernel: LoopKernel, code: KernelCode) -> None:
        self.kernel, self.context, self.code = kernel, code, code.code
        self.outer, self.inner = list(kernel.kept), list(kernel.reduced)
        contiguous = self.inner if kernel.along_reduced else self.outer
        self.axis = contiguous.pop() if contiguous else NO_AXIS
        self.length = code.size(self.axis.size)
        self.blocks = code.size(1 if kernel.blocks is None else kernel.blocks)
        self.lanes = lanes_for(self.axis.size, code.target)
        self.vec = Vectors(self.code, self.lanes)
        self.transposes = not kernel.stages and any(
            x.index.stride(self.axis.number) not in (-1, 0, 1)
            and any(x.index.stride(axis.number) == 1 for axis in self.outer)
            for x in kernel.accesses()
        )
        bodies = [reduction.args[0] for stage in kernel.stages for reduction in stage.reductions]
        self.cost = ir.cost([*bodies, *store_expressions(kernel.stores)])
        self.cost += ACCESS_COST * (len(kernel.accesses()) + len(bodies))
        self.chunk = self._choose_chunk()
        self.chunks = self.length.ceil_div(self.chunk)

    def _choose_chunk(self) -> Int:
        kernel, code = self.kernel, self.code
        if (
            kernel.along_reduced
            or not kernel.stages
            or sizes.bounds(self.axis.size)[1] <= _MIN_CHUNK
        ):
            return code.int(_TRANSPOSED_CHUNK if self.transposes else _CHUNK)
        # Each lane has its own result, so the chunks may suit the number of threads.
        others = product(code, [self.blocks, *self.extents(self.outer)]).maximum(1)
        wanted = code.word("%frame", abi.THREADS).ceil_div(others)
        multiple = self.length.ceil_div(wanted * _MIN_CHUNK).maximum(1)
        return (multiple * _MIN_CHUNK).minimum(_CHUNK)

    def extents(self, axes: Sequence[Axis]) -> list[Int]:
        return [self.context.size(axis.size) for axis in axes]

    def unit_extents(self) -> list[Int]:
        chunks = self.code.int(1) if self.kernel.along_reduced else self.chunks
        return [self.blocks, *self.extents(self.outer), chunks]

    def estimate(self) -> tuple[Int, Int]:
        kernel = self.kernel
        elements = product(self.code, self.extents([*kernel.kept, *kernel.reduced]))
        return product(self.code, self.unit_extents()), elements * self.cost

    @contextmanager
    def units(self) -> Iterator[tuple[Point, Int]]:
        extents = self.unit_extents()
        start, stop = self.context.task_range(product(self.code, extents))
        order = extents[-1:] + extents[:-1] if self.transposes else extents
        with self.code.grid(order, start, stop) as position:
            block, *outer, chunk = position[1:] + position[:1] if self.transposes else position
            blocks = {} if self.kernel.blocks is None else {BLOCK_AXIS: block}
            yield Point(self.context, blocks).moved(self.outer, outer), chunk

    @contextmanager
    def reduced_positions(self, point: Point, chunks: Int) -> Iterator[tuple[Point, Int]]:
        """Loop over the reduced positions that belong to this unit's block."""
        extents = [*self.extents(self.inner), chunks]
        count = product(self.code, extents)
        block = self.code.int(0) if self.kernel.blocks is None else point.positions[BLOCK_AXIS]
        start, stop = count * block // self.blocks, count * (block + 1) // self.blocks
        # One row is bounded by memory, so it needs no polls within it. Polls come between rows.
        most = sizes.bounds(sizes.product(axis.size for axis in self.kernel.reduced))[1]
        is_long = most > _CHUNKS_PER_POLL and (bool(self.inner) or self.kernel.blocks is not None)
        with self._grid(extents, start, stop, is_long=is_long) as position:
            yield point.moved(self.inner, position[:-1]), position[-1]

    @contextmanager
    def _grid(
        self, extents: Sequence[Int], start: Int, stop: Int, *, is_long: bool
    ) -> Iterator[list[Int]]:
        polled = poll_chunks(self.code, start, stop, _CHUNKS_PER_POLL)
        with (
            polled if is_long else nullcontext((start, stop)) as poll_chunk,
            self.code.grid(extents, *poll_chunk) as position,
        ):
            yield position

    def span(self, chunk: Int) -> tuple[Int, Int]:
        if self.chunks.value == 1:
            return self.code.int(0), self.length
        return chunk * self.chunk, (chunk * self.chunk + self.chunk).minimum(self.length)


class _OuterReduction(_LoopEmitter):
    """A map, or a reduction over outer axes.

    Each lane has its own result, kept on the stack.
    """

    @property
    def _in_registers(self) -> bool:
        """Whether to unroll the sweeps, so that LLVM can keep the accumulators in registers."""
        kernel, length = self.kernel, self.axis.size
        if not kernel.stages or not isinstance(length, int) or length > _MIN_CHUNK:
            return False
        vectors = -(-length // self.lanes) * sum(len(stage.reductions) for stage in kernel.stages)
        return vectors <= self.context.target.vector_registers // 2 and self.cost <= _UNROLLED_COST

    def run(self) -> None:
        with self.units() as (point, chunk):
            self._span = self.span(chunk)
            self._accumulators: dict[Expr, str] = {}
            for stage in self.kernel.stages:
                self._run_stage(point, stage)
            self._sweep(point, self.kernel.results, {})

    def _run_stage(self, point: Point, stage: Stage) -> None:
        accumulators = {
            x: self.code.stack(scalar_type(memory_type(x.dtype)), _CHUNK) for x in stage.reductions
        }
        for at in steps(*self._span, self.lanes, unroll=self._in_registers):
            for reduction, array in accumulators.items():
                empty = _neutral(self.vec, reduction)
                self.vec.store(empty, self._slot(array, at, reduction), reduction.dtype)
        with self.reduced_positions(point, self.code.int(1)) as (inside, _):
            self._sweep(inside, stage.stores, accumulators)
        self._accumulators |= accumulators

    def _sweep(self, point: Point, stores: Sequence[Store], accumulators: dict[Expr, str]) -> None:
        def body(strip: Strip) -> None:
            for reduction, array in self._accumulators.items():
                slot = self._slot(array, strip.start, reduction)
                strip.known[reduction] = strip.load(slot, reduction.dtype)
            for reduction, array in accumulators.items():
                slot, part = self._slot(array, strip.start, reduction), reduction.args[0]
                total = strip.load(slot, reduction.dtype)
                total = _combine(strip, reduction, total, strip.value(part))
                strip.store(total, slot, reduction.dtype)
            strip.run(stores)

        roots = stores, [x.args[0] for x in accumulators], list(self._accumulators)
        loop = point, self.axis, self._span, self.lanes
        vector_loop(*loop, body, *roots, interleave=True, unroll=self._in_registers)

    def _slot(self, array: str, at: Int, reduction: Expr) -> str:
        return self.code.at(scalar_type(memory_type(reduction.dtype)), array, at - self._span[0])


class _InnerReduction(_LoopEmitter):
    """A reduction along the contiguous axis. The lanes are combined at the end of each stage."""

    def run(self) -> None:
        with self.units() as (point, _):
            for stage in self.kernel.stages:
                self._run_stage(point, stage)
            point.run(self.kernel.results)

    def _run_stage(self, point: Point, stage: Stage) -> None:
        vec = self.vec

        def accumulators() -> dict[Expr, Variable]:
            return {
                x: self.code.variable(vec.type(x.dtype), _neutral(vec, x)) for x in stage.reductions
            }

        def body(strip: Strip) -> None:
            for reduction, variable in per_chunk.items():
                part = strip.value(reduction.args[0])
                if strip.mask is not None:
                    empty = _neutral(vec, reduction)
                    part = vec.select(strip.mask, part, empty, reduction.dtype)
                part = _fold_lanes(strip, reduction, part, vec.lanes)
                variable.set(_combine(vec, reduction, variable.get(), part))
            strip.run(stage.stores)

        # Each chunk has its own accumulators, which keeps the rounding error of long sums small.
        overall = accumulators()
        with self.reduced_positions(point, self.chunks) as (inside, chunk):
            per_chunk = accumulators()
            span, roots = self.span(chunk), (stage.stores, [x.args[0] for x in stage.reductions])
            vector_loop(inside, self.axis, span, self.lanes, body, *roots, interleave=True)
            for reduction, variable in overall.items():
                total = _combine(vec, reduction, variable.get(), per_chunk[reduction].get())
                variable.set(total)
        for reduction, variable in overall.items():
            point.known[reduction] = _fold_lanes(vec, reduction, variable.get(), 1)


def _fold_lanes(vec: Vectors, reduction: Expr, value: str, wanted: int) -> str:
    """Combine the halves of a vector until it has this many lanes."""
    lanes, kind = vec.lanes, vec.type(reduction.dtype)
    if lanes == wanted:
        return value
    if lanes == 2:
        halves = [vec.code.let(f"extractelement {kind} {value}, i32 {i}") for i in (0, 1)]
    else:
        lane_ranges = range(lanes // 2), range(lanes // 2, lanes)
        halves = [vec.shuffle(kind, value, "poison", half) for half in lane_ranges]
    narrower = Vectors(vec.code, lanes // 2)
    return _fold_lanes(narrower, reduction, _combine(narrower, reduction, *halves), wanted)


def _neutral(vec: Vectors, reduction: Expr) -> str:
    return emit_neutral(vec, reduction.detail, reduction.dtype)


def _combine(vec: Vectors, reduction: Expr, a: str, b: str) -> str:
    return emit_combine(vec, reduction.detail, reduction.dtype, a, b)
