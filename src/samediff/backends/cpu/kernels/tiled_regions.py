"""Code for nests. Each thread fills in a frame of its own, and calls the inner kernels with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import KernelCode, define_kernel
from samediff.backends.cpu.kernels.gemm.packing import with_packing
from samediff.backends.cpu.python.interrupts import stretches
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
# Enough to repay packing the keys and values, and few enough for their scores to stay in the cache.
_MAX_ROWS = 128
# A unit is never too small to share out.
_UNIT_WORK = 1 << 16
_UNITS_PER_POLL = 8


@dataclass(frozen=True)
class _Entry:
    """A word of the inner frame: an address or 0, plus a linear function of the unit."""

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
    # These do not bear on the code.
    nest: TiledRegion = field(compare=False)
    inner: dict[Step, Signature] = field(compare=False)

    def accesses(self) -> list[Access]:
        return [*self.nest.accesses(), Access(self.scratch, Index())]

    def written(self) -> list[Buffer]:
        return self.nest.written()

    def describe(self) -> str:
        return self.nest.describe()


def nest_kernel(nest: TiledRegion, target: Target) -> TiledRegionKernel:
    cut, steps = nest.cut, with_packing(nest.steps, (), target)
    inner = {step: Signature(step) for step in steps}
    memory = plan_memory(steps, {*nest.inputs, *nest.outputs})
    most_rows = {cut.rows: sizes.minimum(cut.extents[-1], _MAX_ROWS)}
    offsets = memory.offsets(lambda size: sizes.substitute(size, most_rows))
    scratch, symbols = Buffer(UINT8, offsets[-1] * PLANNED_THREADS.size), (*cut.positions, cut.rows)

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
        nest.ops, cut.extents, nest.in_order, threads, entries, calls, scratch, nest, inner
    )


def _linear_parts(size: Size, symbols: Sequence[Symbol]) -> list[Size]:
    origin = dict.fromkeys(symbols, 0)
    constant = sizes.substitute(size, origin)
    factors = [sizes.substitute(size, origin | {x: 1}) - constant for x in symbols]
    terms = (factor * x.size for factor, x in zip(factors, symbols, strict=True))
    assert sum(terms, constant) == size, "a kernel in a nest takes only strides and extents"
    return [constant, *factors]


def nest_module(
    name: str, kernel: TiledRegionKernel, signature: Signature, target: Target
) -> Module:
    return define_kernel(
        name,
        signature,
        target,
        measure=lambda context: _Units(kernel, context).measure(),
        task=lambda context: _Units(kernel, context).run(),
    )


class _Units:
    def __init__(self, kernel: TiledRegionKernel, context: KernelCode) -> None:
        self.kernel, self.context, self.code = kernel, context, context.code
        *self.batch, self.rows = map(context.size, kernel.extents)
        self.runs = self.rows.ceil_div(_MAX_ROWS).maximum(int(kernel.in_order))
        self.threads = self.code.word("%frame", abi.THREADS)
        self.matrices = product(self.code, self.batch)
        self.shares = self.matrices if kernel.in_order else self.matrices * self.runs

    def measure(self) -> tuple[Int, Int]:
        tasks = self.shares.minimum(self.threads).minimum(self.context.size(self.kernel.threads))
        return tasks, self.matrices * self.runs * _UNIT_WORK

    def run(self) -> None:
        code, kernel = self.code, self.kernel
        frame = code.stack("i64", abi.HEADER_WORDS + len(kernel.entries))
        for word in (abi.POOL, abi.OUTERMOST):
            code.set_word(frame, word, code.word("%frame", word))
        # If there is only one task, its kernels can share their work instead.
        code.set_word(frame, abi.THREADS, code.choose(code.int("%count") > 1, 1, self.threads))
        tables = [code.stack("i64", max(len(taken), 1)) for _, taken in kernel.calls]
        for table, (_, taken) in zip(tables, kernel.calls, strict=True):
            for number, entry in enumerate(taken):
                code.set_word(table, number, abi.HEADER_WORDS + entry)
        each = self.runs if kernel.in_order else 1
        start, stop = (x * each for x in self.context.share(self.shares))
        height = self.rows.ceil_div(self.runs.maximum(1))
        with (
            stretches(code, start, stop, _UNITS_PER_POLL) as stretch,
            code.grid([*self.batch, self.runs], *stretch) as (*batch, run),
        ):
            first = run * height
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
