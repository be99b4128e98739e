"""Lays the right operand of a matmul out in panels, in the order that the tiles read it.

A kernel packs what it needs as it goes. A step of its own pays only if the copy serves many runs,
iterations or blocks, or if the elements have to be picked one by one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from samediff.backends.cpu.kernels.elements import KernelCode, define_kernel
from samediff.backends.cpu.kernels.gemm.matmul import (
    BLOCK_DEPTH,
    fill_offsets,
    offset_table,
    order_of,
    streams_much,
)
from samediff.backends.cpu.kernels.gemm.microkernel import panel_width, width_unit
from samediff.backends.cpu.kernels.gemm.panels import Packer
from samediff.backends.llvm.builder import Int, Module, product
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import scalar_type
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.indexing import flatten
from samediff.compiler.loop_ir.steps import Axis, MatmulKernel, Step
from samediff.compiler.lowering.control_flow import Jump, LoopStart, Mark
from samediff.core.dtypes import Array
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

_COST_PER_ELEMENT = 8
_MANY_ROWS = 256


@dataclass(frozen=True, eq=False)
class PackKernel(Step):
    """packed[batch, panel, k, j] = source[batch, k, panel * width + j].

    The last panel is only as wide as its tile.
    """

    batch: Sequence[Axis]
    depth: Sequence[Axis]
    columns: Axis
    source: Access
    packed: Access

    def accesses(self) -> list[Access]:
        return [self.source, self.packed]

    def written(self) -> list[Buffer]:
        return [self.packed.buffer]

    def describe(self) -> str:
        extents = ", ".join(str(axis.size) for axis in (*self.batch, *self.depth, self.columns))
        return f"pack [{extents}]"


def with_packing(steps: Sequence[Step], steady: Container[Buffer], target: Target) -> list[Step]:
    """Add the steps that pack. The `steady` buffers are the same in every run."""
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
            pack = _pack_step(step, target)
            outermost = next((x for x in loops if step.b.buffer in x.invariant), step)
            lasts = step.b.buffer in steady and Signature(pack).is_static
            if lasts or outermost is not step or _is_better_packed(step, pack, target):
                key = (step.b, *pack.batch, *step.b_depth, step.columns)
                if key not in packed:
                    packs_before[outermost].append(pack)
                    packed[key] = pack.packed
                rewritten[step] = replace(step, b=packed[key], b_depth=[], is_packed=True)
    return [x for step in steps for x in (*packs_before[step], rewritten.get(step, step))]


def _is_better_packed(matmul: MatmulKernel, pack: PackKernel, target: Target) -> bool:
    rows = sizes.bounds(sizes.product(axis.size for axis in matmul.rows))[0]
    has_flat_blocks = streams_much(matmul) and rows >= _MANY_ROWS
    return has_flat_blocks or packer_of(pack, target).order == "neither"


def _pack_step(matmul: MatmulKernel, target: Target) -> PackKernel:
    dtype, columns = matmul.b.buffer.dtype, matmul.columns
    batch = [axis for axis in matmul.batch if matmul.b.index.stride(axis.number) != 0]
    unit, depth = width_unit(dtype, columns.size, target), (axis.size for axis in matmul.b_depth)
    each = sizes.ceil_div(columns.size, unit) * unit * sizes.product(depth)
    shape = tuple(axis.size for axis in batch)
    index = flatten(tuple(Index.along(axis.number) for axis in batch), shape) * each
    packed = Access(Buffer(dtype, sizes.product(shape) * each), index)
    heaviest = max(matmul.ops, key=matmul.ops.__getitem__)
    return PackKernel({heaviest: 1}, batch, matmul.b_depth, columns, matmul.b, packed)


def is_reversible(pack: PackKernel) -> bool:
    """Whether every element of its source is copied exactly once."""
    index, axes = pack.source.index, [*pack.batch, *pack.depth, pack.columns]
    covered = 1
    for stride, size in sorted(_fixed((index.stride(x.number), x.size)) for x in axes):
        covered = covered * size if stride == covered else 0
    return covered == pack.source.buffer.count and index.offset == 0


def unpacked(pack: PackKernel, packed: Array, shape: tuple[int, ...], target: Target) -> Array:
    """The source of a reversible step, from the bytes that it wrote."""
    dtype, axes = pack.source.buffer.dtype, [*pack.batch, *pack.depth, pack.columns]
    source = np.empty(shape, dtype)
    *leading, columns = extents = _fixed(x.size for x in axes)
    strides = _fixed(pack.source.index.stride(x.number) * dtype.itemsize for x in axes)
    view = np.lib.stride_tricks.as_strided(source, extents, strides)
    full, depth = panel_width(dtype, target), math.prod(leading[len(pack.batch) :])
    matrices = packed.view(dtype).reshape(math.prod(leading) // depth, -1)
    for first in range(0, columns, full):
        panel = matrices[:, first * depth : (first + full) * depth].reshape(*leading, -1)
        view[..., first : first + full] = panel[..., : columns - first]
    return source


def _fixed(values: Iterable[Size]) -> tuple[int, ...]:
    return tuple(sizes.evaluate(size, {}) for size in values)


def packer_of(kernel: PackKernel, target: Target) -> Packer:
    order = order_of(kernel.source.index, kernel.depth, kernel.columns)
    return Packer(kernel.source.buffer.dtype, order, target)


def pack_module(name: str, kernel: PackKernel, signature: Signature, target: Target) -> Module:
    dtype, index = kernel.source.buffer.dtype, kernel.source.index
    full, unit = panel_width(dtype, target), width_unit(dtype, kernel.columns.size, target)

    def depth_of(context: KernelCode) -> Int:
        return product(context.code, [context.size(axis.size) for axis in kernel.depth])

    def extents(context: KernelCode) -> list[Int]:
        panels = context.size(kernel.columns.size).ceil_div(full)
        batch = (context.size(axis.size) for axis in kernel.batch)
        return [*batch, panels, depth_of(context).ceil_div(BLOCK_DEPTH)]

    def measure(context: KernelCode) -> tuple[Int, Int]:
        units = product(context.code, extents(context))
        return units, units * depth_of(context).minimum(BLOCK_DEPTH) * full * _COST_PER_ELEMENT

    def task(context: KernelCode) -> None:
        code, grid, depth = context.code, extents(context), depth_of(context)
        offsets = offset_table(context, BLOCK_DEPTH)
        stride = context.size(index.stride(kernel.columns.number))
        with code.grid(grid, *context.share(product(code, grid))) as (*batch, panel, part):
            point, first, k = (
                Point(context, {}).moved(kernel.batch, batch),
                panel * full,
                part * BLOCK_DEPTH,
            )
            end = (k + BLOCK_DEPTH).minimum(depth)
            count = (context.size(kernel.columns.size) - first).minimum(full)
            width = count.ceil_div(unit) * unit
            fill_offsets(context, offsets, index, kernel.depth, (k, end))
            source = code.at(scalar_type(dtype), point.address(kernel.source), first * stride)
            code.call(
                "void",
                packer_of(kernel, target).name,
                *(("ptr", x) for x in (source, offsets)),
                *(("i64", x) for x in (stride, count, end - k)),
                ("ptr", point.address(kernel.packed, first * depth + k * width)),
                ("i64", width),
            )

    return define_kernel(name, signature, target, measure, task)
