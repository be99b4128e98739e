"""Code for tiled regions (fused attention).

A unit of work is one tile of rows of one matrix. Each thread fills in a frame of its own for the
tile, and calls the region's inner kernels with that frame. Threads claim units as they go, since a
mask makes some tiles much cheaper than others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import KernelCode, define_kernel
from samediff.backends.cpu.kernels.gemm.packing import with_packing
from samediff.backends.cpu.kernels.online_softmax import queries_per_panel, with_scratch
from samediff.backends.cpu.python.interrupts import leave_if_stopped, poll_chunks
from samediff.backends.llvm.builder import Int, Module, product
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.steps import Step
from samediff.compiler.lowering.tiled_regions import TiledRegion
from samediff.compiler.memory.planning import ALIGNMENT, plan_memory
from samediff.core.dtypes import UINT8
from samediff.shapes import sizes
from samediff.shapes.sizes import Size, Symbol

# How many threads a launch sets memory aside for.
PLANNED_THREADS = Symbol("threads")
# Enough rows to repay packing the keys and values, and few enough to keep the scores in cache.
_MAX_TILE_ROWS = 128
# The online softmax keeps no scores, so its tiles can be taller.
_MAX_ONLINE_ROWS = 256
# With this many units for each thread, the threads finish close together.
_UNITS_PER_THREAD = 4
# Small units are claimed several at a time.
_CLAIMS_PER_THREAD = 32
# The nominal work of a tile, which is always enough to be worth a thread.
_UNIT_WORK = 1 << 16
_UNITS_PER_POLL = 8


# An inner kernel's name, and the entries that it takes.
_Call: TypeAlias = tuple[str, Sequence[int]]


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
    calls: Sequence[_Call]
    # It replaces `calls` if there are at least `panel` rows.
    online: _Call | None
    panel: int
    # A line for the number of the next unit, and then each thread's memory.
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
    tiling, (fewest, most) = region.tiling, sizes.bounds(region.tiling.extents[-1])
    panel = queries_per_panel(region.online, target) if region.online else 0
    online = [with_scratch(region.online, target)] if region.online and most >= panel else []
    steps = [] if online and fewest >= panel else with_packing(region.steps, (), target)
    inner = {step: Signature(step) for step in (*steps, *online)}
    offsets, per_thread = _plan(region, steps, panel if online else _MAX_TILE_ROWS)
    online_offsets, online_bytes = _plan(region, online, _MAX_ONLINE_ROWS)
    offsets, per_thread = offsets | online_offsets, sizes.maximum(per_thread, online_bytes)
    scratch = Buffer(UINT8, per_thread * PLANNED_THREADS.size + ALIGNMENT)
    symbols = *tiling.positions, tiling.rows

    def entry(item: Buffer | Size) -> _Entry:
        if not isinstance(item, Buffer):
            return _Entry(None, [*_linear_parts(item, symbols), 0])
        if item not in offsets:
            return _Entry(item, [0] * (len(symbols) + 2))
        return _Entry(scratch, [offsets[item] + ALIGNMENT, *[0] * len(symbols), per_thread])

    items = list(dict.fromkeys(x for signature in inner.values() for x in signature.arguments))
    calls = [(x.name, [items.index(item) for item in x.arguments]) for x in inner.values()]
    return TiledRegionKernel(
        region.ops,
        tiling.extents,
        region.in_order,
        PLANNED_THREADS.size,
        list(map(entry, items)),
        calls[: len(steps)],
        calls[-1] if online else None,
        panel,
        scratch,
        region,
        inner,
    )


def _plan(region: TiledRegion, steps: Sequence[Step], rows: int) -> tuple[dict[Buffer, Size], Size]:
    """The offsets of the steps' temporaries and the bytes in all, for tiles of up to these rows."""
    memory = plan_memory(steps, {*region.inputs, *region.outputs})
    most_rows = {region.tiling.rows: sizes.minimum(region.tiling.extents[-1], rows)}
    offsets = memory.offsets(lambda size: sizes.substitute(size, most_rows))
    return {buffer: offsets[slot] for buffer, slot in memory.slot_of.items()}, offsets[-1]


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
        self.threads = self.code.word("%frame", abi.THREADS)
        self.matrices = product(self.code, self.batch)
        self.is_online = self.rows > kernel.panel - 1 if kernel.online else "false"
        self.row_tiles = self.rows.ceil_div(_MAX_TILE_ROWS).maximum(int(kernel.in_order))
        if kernel.online:
            self.row_tiles = self.code.choose(self.is_online, self._online_tiles(), self.row_tiles)
        self.units = self.matrices if kernel.in_order else self.matrices * self.row_tiles

    def _online_tiles(self) -> Int:
        """The last panel overlaps the one before, so a tile that is not alone has two or more."""
        panels = self.rows.ceil_div(self.kernel.panel)
        wanted = ((self.threads - 1) * _UNITS_PER_THREAD).ceil_div(self.matrices.maximum(1))
        return wanted.minimum(panels // 2).maximum(self.rows.ceil_div(_MAX_ONLINE_ROWS))

    def estimate(self) -> tuple[Int, Int]:
        # This runs once, before any task.
        self.code.set_word(self.context.addresses[self.kernel.scratch], 0, 0)
        tasks = self.units.minimum(self.threads).minimum(self.context.size(self.kernel.threads))
        return tasks, self.matrices * self.row_tiles * _UNIT_WORK

    def run(self) -> None:
        code, kernel = self.code, self.kernel
        frame = code.stack("i64", abi.HEADER_WORDS + len(kernel.entries))
        for word in (abi.POOL, abi.ROOT_FRAME):
            code.set_word(frame, word, code.word("%frame", word))
        # With only one task, the inner kernels may use the threads instead.
        code.set_word(frame, abi.THREADS, code.choose(code.int("%count") > 1, 1, self.threads))
        paths = [(code.let(f"xor i1 {self.is_online}, true"), self._tables(kernel.calls))]
        if kernel.online:
            paths.append((self.is_online, self._tables([kernel.online])))
        with self._claimed_tiles() as (*batch, tile):
            first, end = self._first_row(tile), self._first_row(tile + 1)
            unit = [code.int(1), *batch, first, end - first, code.int("%number")]
            for number, entry in enumerate(kernel.entries, abi.HEADER_WORDS):
                code.set_word(frame, number, self._value(entry, unit))
            for is_taken, calls in paths:
                with code.when(is_taken):
                    for name, table in calls:
                        code.call("void", name, ("ptr", frame), ("ptr", table))

    def _tables(self, calls: Sequence[_Call]) -> list[tuple[str, str]]:
        tables = [self.code.stack("i64", max(len(arguments), 1)) for _, arguments in calls]
        for table, (_, arguments) in zip(tables, calls, strict=True):
            for number, entry in enumerate(arguments):
                self.code.set_word(table, number, abi.HEADER_WORDS + entry)
        return [(name, table) for (name, _), table in zip(calls, tables, strict=True)]

    @contextmanager
    def _claimed_tiles(self) -> Iterator[list[Int]]:
        code, counter = self.code, self.context.addresses[self.kernel.scratch]
        per_unit = self.row_tiles if self.kernel.in_order else 1
        share = self.units.ceil_div(code.int("%count") * _CLAIMS_PER_THREAD)
        claimed = code.variable("i64", 0)

        def claim() -> str:
            claimed.set(code.let(f"atomicrmw add ptr {counter}, i64 {share} monotonic"))
            return code.int(claimed.get()) < self.units

        with code.loop(claim):
            first = code.int(claimed.get())
            start, stop = first * per_unit, (first + share).minimum(self.units) * per_unit
            with (
                poll_chunks(code, start, stop, _UNITS_PER_POLL) as poll_chunk,
                code.grid([*self.batch, self.row_tiles], *poll_chunk) as (*batch, tile),
            ):
                # Under a causal mask the last rows take longest, so they should not come last.
                yield [*batch, tile if self.kernel.in_order else self.row_tiles - 1 - tile]
            leave_if_stopped(code)

    def _first_row(self, tile: Int) -> Int:
        unit = self.code.choose(self.is_online, self.kernel.panel, 1)
        first = self.rows.ceil_div(unit) * tile // self.row_tiles.maximum(1) * unit
        return first.minimum(self.rows)

    def _value(self, entry: _Entry, unit: Sequence[Int]) -> Int:
        total = self.code.int(0)
        if entry.base is not None:
            address = self.context.addresses[entry.base]
            total = self.code.int(self.code.let(f"ptrtoint ptr {address} to i64"))
        for factor, at in zip(entry.factors, unit, strict=True):
            if factor != 0:
                total = total + self.context.size(factor) * at
        return total
