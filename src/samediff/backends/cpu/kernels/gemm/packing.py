"""Steps that pack all of a matmul's B into panels, in the order that the microkernel reads them.

By default, a matmul kernel packs each panel as it needs it. A separate step pays only if the packed
copy serves many calls, loop iterations or blocks, or if B is contiguous along neither axis.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from samediff.backends.cpu.kernels.elements import KernelCode, define_kernel
from samediff.backends.cpu.kernels.gemm.matmul import (
    BLOCK_K,
    contiguous_axis,
    fill_offsets,
    has_memory_bound_epilogue,
    offset_table,
)
from samediff.backends.cpu.kernels.gemm.microkernel import panel_padding, panel_width
from samediff.backends.cpu.kernels.gemm.panels import Packer
from samediff.backends.llvm.builder import Int, Module, product
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import scalar_type
from samediff.compiler.loop_ir.expr import Access, Buffer, Index
from samediff.compiler.loop_ir.indexing import flatten
from samediff.compiler.loop_ir.sizing import BindSize
from samediff.compiler.loop_ir.steps import Axis, MatmulKernel, Step
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, LoopStart
from samediff.core.dtypes import Array
from samediff.shapes import sizes
from samediff.shapes.sizes import Size, Symbol

_COST_PER_ELEMENT = 8
_MANY_ROWS = 256


@dataclass(frozen=True, eq=False)
class PackKernel(Step):
    """packed[batch, panel, k, j] = source[batch, k, panel * width + j].

    The last panel is only as wide as its microkernel.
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


def with_packing(steps: Sequence[Step], constant: Container[Buffer], target: Target) -> list[Step]:
    """Insert packing steps where they pay. The `constant` buffers are the same in every call."""
    packs_before: defaultdict[Step, list[Step]] = defaultdict(list)
    rewritten: dict[Step, Step] = {}
    packed: defaultdict[Buffer, dict[object, Access]] = defaultdict(dict)
    # The loops around a step, each with the symbols that have been bound within it.
    loops: dict[Step, set[Symbol]] = {}
    for step in steps:
        if isinstance(step, LoopStart):
            loops[step] = set()
        elif isinstance(step, Jump):
            loops.pop(step.target, None)
        elif isinstance(step, BindSize):
            for bound in loops.values():
                bound.add(step.symbol)
        if isinstance(step, JumpTarget | Jump):
            packed.clear()  # a copy from before may be stale, or never have been made
        elif isinstance(step, MatmulKernel):
            pack = _pack_step(step, target)
            outermost = next((x for x in loops if _is_invariant(pack, x, loops[x])), step)
            is_prepacked = step.b.buffer in constant and Signature(pack).is_static
            if is_prepacked or outermost is not step or _is_better_packed(step, pack, target):
                key = (step.b, *pack.batch, *step.b_k_axes, step.columns)
                copies = packed[step.b.buffer]
                if key not in copies:
                    packs_before[outermost].append(pack)
                    copies[key] = pack.packed
                rewritten[step] = replace(step, b=copies[key], b_k_axes=[], is_packed=True)
        for buffer in step.written():
            packed.pop(buffer, None)
    return [x for step in steps for x in (*packs_before[step], rewritten.get(step, step))]


def _is_invariant(pack: PackKernel, loop: Step, bound: set[Symbol]) -> bool:
    if not (isinstance(loop, LoopStart) and pack.source.buffer in loop.invariant):
        return False
    used = (x for x in Signature(pack).arguments if not isinstance(x, Buffer))
    return not bound or all(bound.isdisjoint(sizes.symbols_in(size)) for size in used)


def _is_better_packed(matmul: MatmulKernel, pack: PackKernel, target: Target) -> bool:
    rows = sizes.bounds(sizes.product(axis.size for axis in matmul.rows))[0]
    has_wide_blocks = has_memory_bound_epilogue(matmul) and rows >= _MANY_ROWS
    return has_wide_blocks or packer_of(pack, target).contiguous == "neither"


def _pack_step(matmul: MatmulKernel, target: Target) -> PackKernel:
    dtype, columns = matmul.b.buffer.dtype, matmul.columns
    batch = [axis for axis in matmul.batch if matmul.b.index.stride(axis.number) != 0]
    unit, depth = (
        panel_padding(dtype, columns.size, target),
        (axis.size for axis in matmul.b_k_axes),
    )
    matrix_size = sizes.ceil_div(columns.size, unit) * unit * sizes.product(depth)
    shape = tuple(axis.size for axis in batch)
    index = flatten(tuple(Index.along(axis.number) for axis in batch), shape) * matrix_size
    packed = Access(Buffer(dtype, sizes.product(shape) * matrix_size), index)
    heaviest = max(matmul.ops, key=matmul.ops.__getitem__)
    return PackKernel({heaviest: 1}, batch, matmul.b_k_axes, columns, matmul.b, packed)


def is_reversible(pack: PackKernel) -> bool:
    """Whether the step copies every element of its source exactly once."""
    index, axes = pack.source.index, [*pack.batch, *pack.depth, pack.columns]
    covered = 1
    for stride, size in sorted(_static((index.stride(x.number), x.size)) for x in axes):
        covered = covered * size if stride == covered else 0
    return covered == pack.source.buffer.count and index.offset == 0


def unpacked(pack: PackKernel, packed: Array, shape: tuple[int, ...], target: Target) -> Array:
    """Rebuild the source of a reversible packing step from its packed bytes."""
    dtype, axes = pack.source.buffer.dtype, [*pack.batch, *pack.depth, pack.columns]
    source = np.empty(shape, dtype)
    *leading, columns = extents = _static(x.size for x in axes)
    strides = _static(pack.source.index.stride(x.number) * dtype.itemsize for x in axes)
    view = np.lib.stride_tricks.as_strided(source, extents, strides)
    full, depth = panel_width(dtype, target), math.prod(leading[len(pack.batch) :])
    matrices = packed.view(dtype).reshape(math.prod(leading) // depth, -1)
    for first in range(0, columns, full):
        panel = matrices[:, first * depth : (first + full) * depth].reshape(*leading, -1)
        view[..., first : first + full] = panel[..., : columns - first]
    return source


def _static(values: Iterable[Size]) -> tuple[int, ...]:
    return tuple(sizes.evaluate(size, {}) for size in values)


def packer_of(kernel: PackKernel, target: Target) -> Packer:
    contiguous = contiguous_axis(kernel.source.index, kernel.depth, kernel.columns)
    return Packer(kernel.source.buffer.dtype, contiguous, target)


def pack_module(name: str, kernel: PackKernel, signature: Signature, target: Target) -> Module:
    dtype, index = kernel.source.buffer.dtype, kernel.source.index
    full, unit = panel_width(dtype, target), panel_padding(dtype, kernel.columns.size, target)

    def k_size_of(context: KernelCode) -> Int:
        return product(context.code, [context.size(axis.size) for axis in kernel.depth])

    def extents(context: KernelCode) -> list[Int]:
        panels = context.size(kernel.columns.size).ceil_div(full)
        batch = (context.size(axis.size) for axis in kernel.batch)
        return [*batch, panels, k_size_of(context).ceil_div(BLOCK_K)]

    def estimate(context: KernelCode) -> tuple[Int, Int]:
        units = product(context.code, extents(context))
        return units, units * k_size_of(context).minimum(BLOCK_K) * full * _COST_PER_ELEMENT

    def task(context: KernelCode) -> None:
        code, grid, depth = context.code, extents(context), k_size_of(context)
        offsets = offset_table(context, BLOCK_K)
        stride = context.size(index.stride(kernel.columns.number))
        with code.grid(grid, *context.task_range(product(code, grid))) as (*batch, panel, part):
            point, first, k = (
                Point(context, {}).moved(kernel.batch, batch),
                panel * full,
                part * BLOCK_K,
            )
            end = (k + BLOCK_K).minimum(depth)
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

    return define_kernel(name, signature, target, estimate, task)
