"""Code for tiled regions (fused attention).

A unit of work is one tile of rows of one matrix. Each thread fills in a frame of its own for the
tile, and calls the region's inner kernels with that frame.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import KernelCode, define_kernel
from samediff.backends.cpu.kernels.gemm.packing import with_packing
from samediff.backends.cpu.python.interrupts import poll_chunks
from samediff.backends.llvm.builder import Int, Module, product
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.tiled_regions import TiledRegion
from samediff.compiler.memory.planning import plan_memory
from samediff.core.dtypes import UINT8
from samediff.shapes import sizes
from samediff.shapes.sizes import Size, Symbol

# How many threads a launch sets memory aside for.
PLANNED_THREADS = Symbol("threads")
# Enough rows to repay packing the keys and values, and few enough to keep the scores in cache.
_MAX_TILE_ROWS = 128
# The nominal work of a tile, which is always enough to be worth a thread.
_UNIT_WORK = 1 << 16
_UNITS_PER_POLL = 8


@dataclass(frozen=True)
class _Entry:
    """A word of the inner frame: a buffer's address or 0, plus a linear function of the tile."""

    base: Buffer | None
    # The constant, and then the factors of the positions, the rows and the thread's number.
    factors: Sequence[Size]


@dataclass(frozen=True, eq=False)
class TiledRegionKernel(Step):
    extents: Sequence[Size]
    in_order: bool
    threads: Size
    entries: Sequence[_Entry]
    # Each inner kernel's name, and the entries that it takes.
    calls: Sequence[tuple[str, Sequence[int]]]
    scratch: Buffer
    # These do not affect the generated code.
    region: TiledRegion = field(compare=False)
    inner: dict[Step, Signature] = field(compare=False)

    def accesses(self) -> list[Access]:
        return [*self.region.accesses(), Access(self.scratch, Index())]

    def written(self) -> list[Buffer]:
        return self.region.written()

    def describe(self) -> str:
        return self.region.describe()


def tiled_region_kernel(region: TiledRegion, target: Target) -> TiledRegionKernel:
    tiling, steps = region.tiling, with_packing(region.steps, (), target)
    inner = {step: Signature(step) for step in steps}
    memory = plan_memory(steps, {*region.inputs, *region.outputs})
    most_rows = {tiling.rows: sizes.minimum(tiling.extents[-1], _MAX_TILE_ROWS)}
    offsets = memory.offsets(lambda size: sizes.substitute(size, most_rows))
    scratch = Buffer(UINT8, offsets[-1] * PLANNED_THREADS.size)
    symbols = *tiling.positions, tiling.rows

    def entry(item: Buffer | Size) -> _Entry:
        if not isinstance(item, Buffer):
            return _Entry(None, [*_linear_parts(item, symbols), 0])
        if item not in memory.slot_of:
            return _Entry(item, [0] * (len(symbols) + 2))
        return _Entry(scratch, [offsets[memory.slot_of[item]], *[0] * len(symbols), offsets[-1]])

    items = list(dict.fromkeys(x for signature in inner.values() for x in signature.arguments))
    calls = [(x.name, [items.index(item) for item in x.arguments]) for x in inner.values()]
    entries, threads = list(map(entry, items)), PLANNED_THREADS.size
    return TiledRegionKernel(
        region.ops, tiling.extents, region.in_order, threads, entries, calls, scratch, region, inner
    )


def _linear_parts(size: Size, symbols: Sequence[Symbol]) -> list[Size]:
    origin = dict.fromkeys(symbols, 0)
    constant = sizes.substitute(size, origin)
    factors = [sizes.substitute(size, origin | {x: 1}) - constant for x in symbols]
    terms = (factor * x.size for factor, x in zip(factors, symbols, strict=True))
    assert sum(terms, constant) == size, "a kernel in a tiled region takes only strides and extents"
    return [constant, *factors]


def tiled_region_module(
    name: str, kernel: TiledRegionKernel, signature: Signature, target: Target
) -> Module:
    return define_kernel(
        name,
        signature,
        target,
        estimate=lambda context: _TileEmitter(kernel, context).estimate(),
        task=lambda context: _TileEmitter(kernel, context).run(),
    )


class _TileEmitter:
    def __init__(self, kernel: TiledRegionKernel, context: KernelCode) -> None:
        self.kernel, self.context, self.code = kernel, context, context.code
        *self.batch, self.rows = map(context.size, kernel.extents)
        self.row_tiles = self.rows.ceil_div(_MAX_TILE_ROWS).maximum(int(kernel.in_order))
        self.threads = self.code.word("%frame", abi.THREADS)
        self.matrices = product(self.code, self.batch)
        self.units = self.matrices if kernel.in_order else self.matrices * self.row_tiles

    def estimate(self) -> tuple[Int, Int]:
        tasks = self.units.minimum(self.threads).minimum(self.context.size(self.kernel.threads))
        return tasks, self.matrices * self.row_tiles * _UNIT_WORK

    def run(self) -> None:
        code, kernel = self.code, self.kernel
        frame = code.stack("i64", abi.HEADER_WORDS + len(kernel.entries))
        for word in (abi.POOL, abi.ROOT_FRAME):
            code.set_word(frame, word, code.word("%frame", word))
        # With only one task, the inner kernels may use the threads instead.
        code.set_word(frame, abi.THREADS, code.choose(code.int("%count") > 1, 1, self.threads))
        tables = [code.stack("i64", max(len(arguments), 1)) for _, arguments in kernel.calls]
        for table, (_, arguments) in zip(tables, kernel.calls, strict=True):
            for number, entry in enumerate(arguments):
                code.set_word(table, number, abi.HEADER_WORDS + entry)
        per_unit = self.row_tiles if kernel.in_order else 1
        start, stop = (x * per_unit for x in self.context.task_range(self.units))
        height = self.rows.ceil_div(self.row_tiles.maximum(1))
        with (
            poll_chunks(code, start, stop, _UNITS_PER_POLL) as poll_chunk,
            code.grid([*self.batch, self.row_tiles], *poll_chunk) as (*batch, tile),
        ):
            first = tile * height
            unit = [code.int(1), *batch, first, (self.rows - first).minimum(height).maximum(0)]
            for number, each_entry in enumerate(kernel.entries, abi.HEADER_WORDS):
                code.set_word(frame, number, self._value(each_entry, [*unit, code.int("%number")]))
            for table, (name, _) in zip(tables, kernel.calls, strict=True):
                code.call("void", name, ("ptr", frame), ("ptr", table))

    def _value(self, entry: _Entry, unit: Sequence[Int]) -> Int:
        total = self.code.int(0)
        if entry.base is not None:
            address = self.context.addresses[entry.base]
            total = self.code.int(self.code.let(f"ptrtoint ptr {address} to i64"))
        for factor, at in zip(entry.factors, unit, strict=True):
            if factor != 0:
                total = total + self.context.size(factor) * at
        return total
