"""Code for loop kernels: maps, and reductions along or across the contiguous axis.

The contiguous axis is cut into chunks and walked in vectors. A unit of work is one chunk of the
kept positions, or one block of a reduction. Each unit is computed the same way by whichever
thread takes it, so results do not depend on the number of threads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from samediff.backends.cpu.kernels.elements import (
    ACCESS_COST,
    KernelCode,
    Strip,
    define_kernel,
    lanes_for,
    vector_loop,
)
from samediff.backends.cpu.python.interrupts import stretches
from samediff.backends.llvm.builder import Int, Module, Variable, product
from samediff.backends.llvm.points import Point, memory_type, varying
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.totals import combined, neutral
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

# Small enough for a chunk of totals to stay in the first-level cache.
_CHUNK = 1024
# A transpose takes a line for each element of a chunk, and goes down the rows while those last.
_TRANSPOSED_CHUNK = 32
_CHUNKS_PER_POLL = 1024


def loop_module(name: str, kernel: LoopKernel, signature: Signature, target: Target) -> Module:
    nest = _AlongRows if kernel.along_reduced else _AcrossRows
    return define_kernel(
        name,
        signature,
        target,
        measure=lambda code: nest(kernel, code).measure(),
        task=lambda code: nest(kernel, code).run(),
    )


class _Nest:
    def __init__(self, kernel: LoopKernel, code: KernelCode) -> None:
        self.kernel, self.context, self.code = kernel, code, code.code
        self.outer, self.inner = list(kernel.kept), list(kernel.reduced)
        contiguous = self.inner if kernel.along_reduced else self.outer
        self.axis = contiguous.pop() if contiguous else NO_AXIS
        self.length = code.size(self.axis.size)
        self.blocks = code.size(1 if kernel.blocks is None else kernel.blocks)
        self.in_order = any(store.in_order for store in kernel.stores)
        self.lanes = self._choose_lanes()
        self.transposes = not (kernel.stages or self.in_order) and any(
            x.index.stride(self.axis.number) not in (-1, 0, 1)
            and any(x.index.stride(axis.number) == 1 for axis in self.outer)
            for x in kernel.accesses()
        )
        self.chunk = _TRANSPOSED_CHUNK if self.transposes else _CHUNK
        self.chunks = self.length.ceil_div(self.chunk)

    def _choose_lanes(self) -> int:
        for index in (store.access.index for store in self.kernel.stores if store.in_order):
            picks_vary = any(varying(index.positions, [self.axis.number]).values())
            if picks_vary or index.stride(self.axis.number) == 0:
                return 1  # two lanes could aim at one address
        return lanes_for(self.axis.size, self.context.target)

    def extents(self, axes: Sequence[Axis]) -> list[Int]:
        return [self.context.size(axis.size) for axis in axes]

    def unit_extents(self) -> list[Int]:
        chunks = self.code.int(1) if self.kernel.along_reduced else self.chunks
        return [self.blocks, *self.extents(self.outer), chunks]

    def measure(self) -> tuple[Int, Int]:
        kernel = self.kernel
        bodies = [total.args[0] for stage in kernel.stages for total in stage.reductions]
        cost = ir.cost([*bodies, *store_expressions(kernel.stores)])
        cost += ACCESS_COST * (len(kernel.accesses()) + len(bodies))
        elements = product(self.code, self.extents([*kernel.kept, *kernel.reduced]))
        return self._shares(), elements * cost

    def _shares(self) -> Int:
        """How many runs of units may be done in any order."""
        apart = self.outer[: self.kernel.independent]
        return product(self.code, self.extents(apart) if self.in_order else self.unit_extents())

    @contextmanager
    def units(self) -> Iterator[tuple[Point, Int]]:
        extents = self.unit_extents()
        start, stop = self.context.share(self._shares())
        if self.in_order:
            each = product(self.code, extents[1 + len(self.outer[: self.kernel.independent]) :])
            start, stop = start * each, stop * each
        order = extents[-1:] + extents[:-1] if self.transposes else extents
        with self._grid(order, start, stop, is_long=self.in_order) as position:
            block, *outer, chunk = position[1:] + position[:1] if self.transposes else position
            blocks = {} if self.kernel.blocks is None else {BLOCK_AXIS: block}
            yield Point(self.context, blocks).moved(self.outer, outer), chunk

    @contextmanager
    def reduced_positions(self, point: Point, chunks: Int) -> Iterator[tuple[Point, Int]]:
        """The part of the reduced positions that belongs to this unit's block."""
        extents = [*self.extents(self.inner), chunks]
        count = product(self.code, extents)
        block = self.code.int(0) if self.kernel.blocks is None else point.positions[BLOCK_AXIS]
        start, stop = count * block // self.blocks, count * (block + 1) // self.blocks
        # A whole row is no longer than memory allows, and polls come between rows.
        most = sizes.bounds(sizes.product(axis.size for axis in self.kernel.reduced))[1]
        is_long = most > _CHUNKS_PER_POLL and (bool(self.inner) or self.kernel.blocks is not None)
        with self._grid(extents, start, stop, is_long=is_long) as position:
            yield point.moved(self.inner, position[:-1]), position[-1]

    @contextmanager
    def _grid(
        self, extents: Sequence[Int], start: Int, stop: Int, *, is_long: bool
    ) -> Iterator[list[Int]]:
        polled = stretches(self.code, start, stop, _CHUNKS_PER_POLL)
        with (
            polled if is_long else nullcontext((start, stop)) as stretch,
            self.code.grid(extents, *stretch) as position,
        ):
            yield position

    def span(self, chunk: Int) -> tuple[Int, Int]:
        return chunk * self.chunk, (chunk * self.chunk + self.chunk).minimum(self.length)


class _AcrossRows(_Nest):
    """Lanes hold different results. Their running totals are rows on the stack."""

    def run(self) -> None:
        with self.units() as (point, chunk):
            self._span = self.span(chunk)
            self._totals: dict[Expr, str] = {}
            for stage in self.kernel.stages:
                self._run_stage(point, stage)
            self._sweep(point, self.kernel.results, {})

    def _run_stage(self, point: Point, stage: Stage) -> None:
        wide = Vectors(self.code, self.lanes)
        rows = {
            x: self.code.stack(scalar_type(memory_type(x.dtype)), _CHUNK) for x in stage.reductions
        }
        with self.code.range(*self._span, self.lanes) as at:
            for total, row in rows.items():
                self._set(row, at, total, neutral(wide, total.detail, total.dtype))
        with self.reduced_positions(point, self.code.int(1)) as (inside, _):
            self._sweep(inside, stage.stores, rows)
        self._totals |= rows

    def _sweep(self, point: Point, stores: Sequence[Store], rows: dict[Expr, str]) -> None:
        def body(strip: Strip) -> None:
            for total, row in self._totals.items():
                strip.known[total] = self._get(row, strip.start, total)
            for total, row in rows.items():
                so_far = self._get(row, strip.start, total)
                self._set(
                    row,
                    strip.start,
                    total,
                    combined(strip, total.detail, total.dtype, so_far, strip.value(total.args[0])),
                )
            strip.run(stores)

        bodies = [total.args[0] for total in rows]
        vector_loop(
            point, self.axis, self._span, self.lanes, body, stores, bodies, list(self._totals)
        )

    def _slot(self, row: str, at: Int, total: Expr) -> str:
        return self.code.at(scalar_type(memory_type(total.dtype)), row, at - self._span[0])

    def _get(self, row: str, at: Int, total: Expr) -> str:
        return Vectors(self.code, self.lanes).load(self._slot(row, at, total), total.dtype)

    def _set(self, row: str, at: Int, total: Expr, value: str) -> None:
        Vectors(self.code, self.lanes).store(value, self._slot(row, at, total), total.dtype)


class _AlongRows(_Nest):
    """Lanes hold parts of one result, and are folded together at the end of each stage."""

    def run(self) -> None:
        with self.units() as (point, _):
            for stage in self.kernel.stages:
                self._run_stage(point, stage)
            point.run(self.kernel.results)

    def _run_stage(self, point: Point, stage: Stage) -> None:
        wide = Vectors(self.code, self.lanes)

        def accumulators() -> dict[Expr, Variable]:
            return {
                x: self.code.variable(wide.type(x.dtype), neutral(wide, x.detail, x.dtype))
                for x in stage.reductions
            }

        def body(strip: Strip) -> None:
            for total, variable in of_chunk.items():
                part = strip.value(total.args[0])
                if strip.mask is not None:
                    part = wide.select(
                        strip.mask, part, neutral(wide, total.detail, total.dtype), total.dtype
                    )
                variable.set(combined(wide, total.detail, total.dtype, variable.get(), part))
            strip.run(stage.stores)

        # Each chunk has totals of its own, which keeps the rounding error of long sums small.
        overall = accumulators()
        with self.reduced_positions(point, self.chunks) as (inside, chunk):
            of_chunk = accumulators()
            bodies = [total.args[0] for total in stage.reductions]
            vector_loop(inside, self.axis, self.span(chunk), self.lanes, body, stage.stores, bodies)
            for total, variable in overall.items():
                variable.set(
                    combined(wide, total.detail, total.dtype, variable.get(), of_chunk[total].get())
                )
        for total, variable in overall.items():
            point.known[total] = _fold_lanes(wide, total, variable.get())


def _fold_lanes(vectors: Vectors, total: Expr, value: str) -> str:
    lanes, kind = vectors.lanes, vectors.type(total.dtype)
    if lanes == 1:
        return value
    if lanes == 2:
        halves = [vectors.code.let(f"extractelement {kind} {value}, i32 {i}") for i in (0, 1)]
    else:
        picks = range(lanes // 2), range(lanes // 2, lanes)
        halves = [vectors.shuffle(kind, value, "poison", half) for half in picks]
    narrower = Vectors(vectors.code, lanes // 2)
    return _fold_lanes(narrower, total, combined(narrower, total.detail, total.dtype, *halves))
