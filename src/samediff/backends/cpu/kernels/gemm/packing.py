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
from numpy.lib.stride_tricks import as_strided

from samediff.backends.cpu.kernels.elements import KernelCode, define_kernel
from samediff.backends.cpu.kernels.gemm.blocking import BLOCK_K
from samediff.backends.cpu.kernels.gemm.integers import quads
from samediff.backends.cpu.kernels.gemm.integers.instructions import dot_product_for
from samediff.backends.cpu.kernels.gemm.microkernel import panel_padding, panel_width
from samediff.backends.cpu.kernels.gemm.offsets import Offsets, fill_offsets, offset_table
from samediff.backends.cpu.kernels.gemm.panels import Packer
from samediff.backends.cpu.kernels.gemm.plain import contiguous_axis, has_memory_bound_epilogue
from samediff.backends.cpu.kernels.gemm.product import Routine
from samediff.backends.llvm.builder import Int, Module, product
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import scalar_type
from samediff.compiler.loop_ir.expr import Access, Buffer, Index, storage_type
from samediff.compiler.loop_ir.indexing import flatten
from samediff.compiler.loop_ir.sizing import BindSize
from samediff.compiler.loop_ir.steps import Axis, MatmulKernel, Step
from samediff.compiler.lowering.control_flow import Jump, JumpTarget, LoopStart
from samediff.core.dtypes import UINT8, Array, DType
from samediff.primitives.compiler_only import BYTE_OFFSET
from samediff.shapes import sizes
from samediff.shapes.sizes import Size, Symbol

_COST_PER_ELEMENT = 8
_MANY_ROWS = 256


@dataclass(frozen=True, eq=False)
class PackKernel(Step):
    """packed[batch, panel, k, j] = source[batch, k, panel * width + j].

    The last panel is only as wide as its microkernel, which is a multiple of `padding`.
    """

    batch: Sequence[Axis]
    depth: Sequence[Axis]
    columns: Axis
    source: Access
    packed: Access
    width: int
    padding: int
    # Whether it has the layout of `integers/quads.py` instead.
    in_quads: bool = False

    @property
    def axes(self) -> list[Axis]:
        return [*self.batch, *self.depth, self.columns]

    def accesses(self) -> list[Access]:
        return [self.source, self.packed]

    def written(self) -> list[Buffer]:
        return [self.packed.buffer]

    def describe(self) -> str:
        return f"pack [{', '.join(str(axis.size) for axis in self.axes)}]"


def with_packing(steps: Sequence[Step], constant: Container[Buffer], target: Target) -> list[Step]:
    """Insert packing steps where they pay. The `constant` buffers are the same in every call."""
    packs_before: defaultdict[Step, list[Step]] = defaultdict(list)
    rewritten: dict[Step, Step] = {}
    packed: defaultdict[Buffer, dict[object, Buffer]] = defaultdict(dict)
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
        elif isinstance(step, MatmulKernel) and not step.is_packed:
            pack, packed_b = _pack_step(step, target)
            outermost = next((x for x in loops if _is_invariant(pack, x, loops[x])), step)
            is_prepacked = step.b.buffer in constant and Signature(pack).is_static
            if is_prepacked or outermost is not step or _is_better_packed(step, pack, target):
                key = (pack.source, len(pack.batch), *pack.axes, pack.width, pack.in_quads)
                copies = packed[step.b.buffer]
                if key not in copies:
                    packs_before[outermost].append(pack)
                    copies[key] = pack.packed.buffer
                b = Access(copies[key], packed_b)
                rewritten[step] = replace(step, b=b, b_k_axes=[], is_packed=True)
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
    is_narrow = matmul.b.buffer.dtype != matmul.product.dtype
    return is_narrow or has_wide_blocks or packer_of(pack, target).contiguous == "neither"


def _pack_step(matmul: MatmulKernel, target: Target) -> tuple[PackKernel, Index]:
    """The step, and the matmul's index into its result.

    The step numbers its axes from 0, so that it is the same for every matmul that reads B alike.
    """
    dtype, columns, index = matmul.b.buffer.dtype, matmul.columns, matmul.b.index
    batch = [axis for axis in matmul.batch if index.stride(axis.number) != 0]
    walked = [*batch, *matmul.b_k_axes, columns]
    axes = [Axis(number, axis.size) for number, axis in enumerate(walked)]
    strides = ((number, index.stride(axis.number)) for number, axis in enumerate(walked))
    source = replace(index, strides=frozenset(x for x in strides if x[1] != 0))
    width, padding = panel_width(dtype, target), panel_padding(dtype, columns.size, target)
    depth = sizes.product(axis.size for axis in matmul.b_k_axes)
    matrix_size = sizes.ceil_div(columns.size, padding) * padding * depth
    if matmul.is_in_bytes:
        width = padding = dot_product_for(target).panel_width(target)
        matrix_size = sizes.ceil_div(columns.size, width) * quads.panel_bytes(depth, width)
    shape = tuple(axis.size for axis in batch)

    def matrix_at(numbered: Sequence[Axis]) -> Index:
        return flatten(tuple(Index.along(axis.number) for axis in numbered), shape) * matrix_size

    pack = PackKernel(
        {max(matmul.ops, key=matmul.ops.__getitem__): 1},
        axes[: len(batch)],
        axes[len(batch) : -1],
        axes[-1],
        Access(matmul.b.buffer, source),
        Access(Buffer(dtype, sizes.product(shape) * matrix_size), matrix_at(axes[: len(batch)])),
        width,
        padding,
        matmul.is_in_bytes,
    )
    return pack, matrix_at(batch)


def with_symbolic_sizes(pack: PackKernel) -> tuple[PackKernel, dict[Symbol, int]]:
    """A step of fixed sizes as one that takes them as arguments, and their values."""
    values: dict[Symbol, int] = {}

    def symbolic(size: Size) -> Size:
        values[symbol := Symbol()] = sizes.evaluate(size, {})
        return symbol.size

    def axes(fixed: Sequence[Axis]) -> list[Axis]:
        return [Axis(axis.number, symbolic(axis.size)) for axis in fixed]

    def access(fixed: Access) -> Access:
        strides = [(n, x if x == 1 else symbolic(x)) for n, x in sorted(fixed.index.strides)]
        return Access(fixed.buffer, Index(symbolic(fixed.index.offset), frozenset(strides)))

    general = replace(
        pack,
        batch=axes(pack.batch),
        depth=axes(pack.depth),
        columns=axes([pack.columns])[0],
        source=access(pack.source),
        packed=access(pack.packed),
    )
    return general, values


@dataclass(frozen=True)
class PackedLayout:
    """Where a packing step put each element of its source."""

    dtype: DType
    # Of the batch, depth and column axes. The strides are the source's, in elements.
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    batch_axes: int
    width: int
    in_quads: bool

    def unpack(self, packed: Array) -> Array:
        """The source's elements, from the packed bytes."""
        (*leading, columns), width = self.extents, self.width
        source = np.empty(math.prod(self.extents), storage_type(self.dtype))
        *steps, across = (stride * self.dtype.itemsize for stride in self.strides)
        batch, depth = leading[: self.batch_axes], leading[self.batch_axes :]
        if self.in_quads:
            packed = quads.as_panels(packed, math.prod(depth), width, self.dtype)
        matrices = packed.view(source.dtype).reshape(math.prod(batch), -1)
        whole, end = columns // width, columns // width * width * math.prod(depth)
        steps_of_panels = [*steps[: len(batch)], across * width, *steps[len(batch) :], across]
        panels = as_strided(source, [*batch, whole, *depth, width], steps_of_panels)
        panels[...] = matrices[:, :end].reshape(panels.shape)
        if rest := columns % width:
            last = as_strided(source, self.extents, [*steps, across])[..., -rest:]
            last[...] = matrices[:, end:].reshape(*leading, -1)[..., :rest]
        return source.view(self.dtype)


def reversible_layout(pack: PackKernel) -> PackedLayout | None:
    """The layout, if the step copies every element of its source exactly once."""
    source = pack.source
    extents = _static(axis.size for axis in pack.axes)
    strides = _static(source.index.stride(axis.number) for axis in pack.axes)
    covered = 1
    for stride, size in sorted(zip(strides, extents, strict=True)):
        covered = covered * size if stride == covered else 0
    if covered != source.buffer.count or source.index.offset != 0:
        return None
    return PackedLayout(
        source.buffer.dtype, extents, strides, len(pack.batch), pack.width, pack.in_quads
    )


def _static(values: Iterable[Size]) -> tuple[int, ...]:
    return tuple(sizes.evaluate(size, {}) for size in values)


def packer_of(kernel: PackKernel, target: Target) -> Packer:
    contiguous = contiguous_axis(kernel.source.index, kernel.depth, kernel.columns)
    return Packer(storage_type(kernel.source.buffer.dtype), contiguous, target)


def _quad_packer(kernel: PackKernel, target: Target) -> quads.QuadPacker:
    offset = BYTE_OFFSET * (kernel.source.buffer.dtype == UINT8)
    return quads.QuadPacker(kernel.width, offset, dot_product_for(target).saturates)


def pack_routines(kernel: PackKernel, target: Target) -> list[Routine]:
    shared: list[Routine] = [packer_of(kernel, target), Offsets(target)]
    return [*shared, _quad_packer(kernel, target)] if kernel.in_quads else shared


def pack_module(name: str, kernel: PackKernel, signature: Signature, target: Target) -> Module:
    dtype, index = kernel.source.buffer.dtype, kernel.source.index
    full, unit = kernel.width, kernel.padding
    longest = quads.SLICE_K if kernel.in_quads else BLOCK_K

    def k_size_of(context: KernelCode) -> Int:
        return product(context.code, [context.size(axis.size) for axis in kernel.depth])

    def extents(context: KernelCode) -> list[Int]:
        panels = context.size(kernel.columns.size).ceil_div(full)
        batch = (context.size(axis.size) for axis in kernel.batch)
        return [*batch, panels, k_size_of(context).ceil_div(longest)]

    def estimate(context: KernelCode) -> tuple[Int, Int]:
        units = product(context.code, extents(context))
        return units, units * k_size_of(context).minimum(longest) * full * _COST_PER_ELEMENT

    def task(context: KernelCode) -> None:
        code, grid, depth = context.code, extents(context), k_size_of(context)
        offsets = offset_table(context, longest)
        stride = context.size(index.stride(kernel.columns.number))
        with code.grid(grid, *context.task_range(product(code, grid))) as (*batch, panel, part):
            point, first, k = (
                Point(context, {}).moved(kernel.batch, batch),
                panel * full,
                part * longest,
            )
            end = (k + longest).minimum(depth)
            count = (context.size(kernel.columns.size) - first).minimum(full)
            width = count.ceil_div(unit) * unit
            fill_offsets(context, offsets, index, kernel.depth, (k, end))
            source = code.at(scalar_type(dtype), point.address(kernel.source), first * stride)

            def fill(panel: str) -> None:
                code.call(
                    "void",
                    packer_of(kernel, target).name,
                    *(("ptr", x) for x in (source, offsets)),
                    *(("i64", x) for x in (stride, count, end - k)),
                    ("ptr", panel),
                    ("i64", width),
                )

            if kernel.in_quads:
                layout = quads.Layout(depth, full)
                address = point.address(kernel.packed, layout.offset(panel, part))
                fill(plain := code.stack("i8", longest * full))
                places = ("ptr", plain), ("i64", end - k), ("ptr", address), ("i64", layout.header)
                code.call("void", _quad_packer(kernel, target).name, *places)
            else:
                fill(point.address(kernel.packed, first * depth + k * width))

    return define_kernel(name, signature, target, estimate, task)
