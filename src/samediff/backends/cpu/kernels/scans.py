"""Code for scan kernels.

Each lane holds an independent scan, and the states are an array on the stack. A unit of work runs
one chunk of these scans along the whole scanned axis. A scan along the contiguous axis has one
lane.
"""

from __future__ import annotations

from samediff.backends.cpu import abi
from samediff.backends.cpu.kernels.elements import (
    ACCESS_COST,
    KernelCode,
    Strip,
    define_kernel,
    lanes_for,
    vector_loop,
)
from samediff.backends.cpu.python.interrupts import poll_chunks
from samediff.backends.llvm.builder import Int, Module, product
from samediff.backends.llvm.points import Point
from samediff.backends.llvm.signature import Signature
from samediff.backends.llvm.target import Target
from samediff.backends.llvm.vectors import Vectors, scalar_type
from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.steps import ScanKernel
from samediff.shapes import sizes

# Shorter than a loop kernel's chunk, since the scanned axis cannot be shared among threads.
_MIN_CHUNK, _CHUNK = 32, 256
_STEPS_PER_POLL = 1 << 16


def scan_module(name: str, kernel: ScanKernel, signature: Signature, target: Target) -> Module:
    return define_kernel(
        name,
        signature,
        target,
        estimate=lambda context: _measure(kernel, context),
        task=lambda context: _run(kernel, context),
    )


def _chunk(kernel: ScanKernel, context: KernelCode) -> Int:
    """A narrower chunk, where that gives each thread one."""
    code, across = context.code, context.size(kernel.across.size)
    if sizes.bounds(kernel.across.size)[1] <= _MIN_CHUNK:
        return code.int(_MIN_CHUNK)
    outer = product(code, [context.size(axis.size) for axis in kernel.outer])
    pieces = code.word("%frame", abi.THREADS).ceil_div(outer.maximum(1))
    return ((across // pieces // _MIN_CHUNK).maximum(1) * _MIN_CHUNK).minimum(_CHUNK)


def _unit_extents(kernel: ScanKernel, context: KernelCode) -> list[Int]:
    outer = [context.size(axis.size) for axis in kernel.outer]
    return [*outer, context.size(kernel.across.size).ceil_div(_chunk(kernel, context))]


def _measure(kernel: ScanKernel, context: KernelCode) -> tuple[Int, Int]:
    axes = *kernel.outer, kernel.along, kernel.across
    elements = product(context.code, [context.size(axis.size) for axis in axes])
    cost = ir.cost(kernel.expressions()) + ACCESS_COST * len(kernel.accesses())
    return product(context.code, _unit_extents(kernel, context)), elements * cost


def _run(kernel: ScanKernel, context: KernelCode) -> None:
    code, extents, width = context.code, _unit_extents(kernel, context), _chunk(kernel, context)
    with code.grid(extents, *context.task_range(product(code, extents))) as (*outer, chunk):
        # With a constant span, LLVM keeps the states in registers.
        start = code.int(0) if extents[-1].value == 1 else chunk * width
        stop = (start + width).minimum(context.size(kernel.across.size))
        point = Point(context, {}).moved(kernel.outer, outer)
        _scan_chunk(kernel, point, (start, stop), lanes_for(kernel.across.size, context.target))


def _scan_chunk(kernel: ScanKernel, point: Point, span: tuple[Int, Int], lanes: int) -> None:
    context, code, dtype = point.kernel, point.code, kernel.state.dtype
    vec = Vectors(code, lanes)
    states = code.stack(scalar_type(dtype), _CHUNK)

    def slot(at: Int) -> str:
        return code.at(scalar_type(dtype), states, at - span[0])

    def advance(strip: Strip) -> None:
        strip.known[kernel.state] = vec.load(slot(strip.start), dtype)
        vec.store(strip.value(kernel.next_state), slot(strip.start), dtype)
        strip.run([kernel.store])

    with code.range(*span, vec.lanes) as at:
        vec.store(vec.literal(kernel.start, dtype), slot(at), dtype)
    length = context.size(kernel.along.size)
    with poll_chunks(code, 0, length, _STEPS_PER_POLL) as bounds, code.range(*bounds) as step:
        inside = point.moved([kernel.along], [step])
        roots = [kernel.store], [kernel.next_state], [kernel.state]
        vector_loop(inside, kernel.across, span, vec.lanes, advance, *roots)
