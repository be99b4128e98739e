"""Lays the right operand of a matmul out in panels, in the order that the tiles read it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from samediff.backends.cpu.assembly import Int, Module, product
from samediff.backends.cpu.elements import KernelCode, Point, Strip, define_kernel
from samediff.backends.cpu.signature import Signature
from samediff.backends.cpu.target import Target
from samediff.backends.cpu.tiles import choose_tile
from samediff.backends.cpu.vectors import Vectors, scalar_type
from samediff.compiler.flow import Jump, LoopStart, Mark
from samediff.compiler.kernels import Axis, MatmulKernel, Step
from samediff.compiler.loop_ir import Access, Buffer, Index, load
from samediff.compiler.views import flatten
from samediff.core import sizes

_COST_PER_ELEMENT = 8


@dataclass(frozen=True, eq=False)
class PackKernel(Step):
    """packed[batch, panel, k, j] = source[batch, k, panel * width + j]; the padding is unused."""

    batch: Sequence[Axis]
    depth: Axis
    columns: Axis
    width: int
    lanes: int
    source: Access
    packed: Access

    def accesses(self) -> list[Access]:
        return [self.source, self.packed]

    def describe(self) -> str:
        extents = ", ".join(str(axis.size) for axis in (*self.batch, self.depth, self.columns))
        return f"pack [{extents}]"


def with_packing(steps: Sequence[Step], target: Target) -> list[Step]:
    """Make every matmul read a packed copy of its right operand, and add the steps that pack."""
    packs_before: defaultdict[Step, list[Step]] = defaultdict(list)
    rewritten: dict[Step, Step] = {}
    packed: dict[object, Access] = {}
    loops: list[LoopStart] = []
    for step in steps:
        if isinstance(step, LoopStart):
            loops.append(step)
        elif isinstance(step, Jump) and step.target in loops:
            loops.pop()
        if isinstance(step, Mark | Jump):
            packed.clear()  # a copy from before may be stale, or never have been made
        elif isinstance(step, MatmulKernel):
            batch = [axis for axis in step.batch if step.b.index.stride(axis.number) != 0]
            key = (step.b, *batch, step.depth, step.columns)
            if key not in packed:
                pack = _pack_step(step, batch, target)
                outermost = next((x for x in loops if step.b.buffer in x.invariant), step)
                packs_before[outermost].append(pack)
                packed[key] = pack.packed
            rewritten[step] = replace(step, b=packed[key])
    return [x for step in steps for x in (*packs_before[step], rewritten.get(step, step))]


def _pack_step(matmul: MatmulKernel, batch: list[Axis], target: Target) -> PackKernel:
    dtype, columns = matmul.b.buffer.dtype, matmul.columns
    tile = choose_tile(dtype, columns.size, target)
    each = sizes.ceil_div(columns.size, tile.width) * tile.width * matmul.depth.size
    shape = tuple(axis.size for axis in batch)
    index = flatten(tuple(Index.along(axis.number) for axis in batch), shape) * each
    packed = Access(Buffer(dtype, sizes.product(shape) * each), index)
    heaviest = max(matmul.ops, key=matmul.ops.__getitem__)
    return PackKernel(
        {heaviest: 1}, batch, matmul.depth, columns, tile.width, tile.lanes, matmul.b, packed
    )


def pack_module(name: str, kernel: PackKernel, signature: Signature, target: Target) -> Module:
    def extents(context: KernelCode) -> list[Int]:
        panels = context.size(kernel.columns.size).ceil_div(kernel.width)
        return [*(context.size(axis.size) for axis in kernel.batch), panels]

    def measure(context: KernelCode) -> tuple[Int, Int]:
        units = product(context.code, extents(context))
        return units, units * context.size(kernel.depth.size) * kernel.width * _COST_PER_ELEMENT

    def task(context: KernelCode) -> None:
        code, grid = context.code, extents(context)
        with code.grid(grid, *context.share(product(code, grid))) as position:
            point = Point(context, {}).moved(kernel.batch, position[:-1])
            first = position[-1] * kernel.width
            panel = point.address(kernel.packed, first * context.size(kernel.depth.size))
            index = kernel.source.index
            transposed = (
                index.stride(kernel.depth.number) == 1 != index.stride(kernel.columns.number)
            )
            (_pack_transposed if transposed else _pack_rows)(kernel, point, first, panel)

    return define_kernel(name, signature, target, measure, task)


def _pack_rows(kernel: PackKernel, point: Point, first: Int, panel: str) -> None:
    code, size, dtype = point.code, point.kernel.size, kernel.source.buffer.dtype
    wide = Vectors(code, kernel.lanes)
    starts = range(0, kernel.width, kernel.lanes)
    masks = [
        wide.first_lanes((size(kernel.columns.size) - first - start).maximum(0)) for start in starts
    ]
    is_whole = isinstance(kernel.columns.size, int) and kernel.columns.size % kernel.width == 0
    with code.range(0, size(kernel.depth.size)) as k:
        row = point.moved([kernel.depth], [k])
        for start, mask in zip(starts, masks, strict=True):
            strip = Strip(
                row,
                kernel.columns.number,
                first + start,
                kernel.lanes,
                None if is_whole else mask,
                {},
            )
            address = code.at(scalar_type(dtype), panel, k * kernel.width + start)
            wide.store(strip.value(load(kernel.source)), address, dtype)


def _pack_transposed(kernel: PackKernel, point: Point, first: Int, panel: str) -> None:
    """Load squares along the contiguous depth, and transpose them in registers."""
    code, size, dtype = point.code, point.kernel.size, kernel.source.buffer.dtype
    lanes, depth, last = kernel.lanes, size(kernel.depth.size), size(kernel.columns.size) - 1
    wide = Vectors(code, lanes)
    with code.range(0, kernel.width, lanes) as start, code.range(0, depth, lanes) as k:
        mask = wide.first_lanes(depth - k)
        columns = [
            point.moved([kernel.columns], [(first + start + j).minimum(last)]) for j in range(lanes)
        ]
        square = [wide.load(column.address(kernel.source, k), dtype, mask) for column in columns]
        for step, row in enumerate(_transposed(wide, wide.type(dtype), square)):
            with code.when(k + step < depth):
                wide.store(
                    row,
                    code.at(scalar_type(dtype), panel, (k + step) * kernel.width + start),
                    dtype,
                )


def _transposed(wide: Vectors, kind: str, rows: list[str]) -> list[str]:
    """Interleaving the two halves of the rows, log2(n) times over, transposes an n x n square."""
    half = len(rows) // 2
    low = [lane + offset for lane in range(half) for offset in (0, len(rows))]
    high = [lane + half for lane in low]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [wide.shuffle(kind, a, b, picks) for a, b in pairs for picks in (low, high)]
    return rows
