"""GPU code for loop kernels: maps, reductions and scatters."""

from __future__ import annotations

from collections.abc import Mapping

from samediff.backends.cuda.threads import Thread
from samediff.backends.llvm.accumulators import emit_combine, emit_neutral
from samediff.backends.llvm.builder import Int, Variable
from samediff.backends.llvm.points import varying
from samediff.compiler.loop_ir.expr import Expr
from samediff.compiler.loop_ir.steps import BLOCK_AXIS, LoopKernel, Stage, store_expressions


def write_loop(kernel: LoopKernel, thread: Thread) -> None:
    if thread.mapping.layout == "scatter":
        with thread.code.when(thread.has_work):
            _scatter(kernel, thread)
        return
    for stage in kernel.stages:
        _run_stage(kernel, stage, thread)
    with thread.code.when(thread.has_work), thread.code.when(thread.rank.equals(0)):
        thread.item.run(kernel.results)


def _run_stage(kernel: LoopKernel, stage: Stage, thread: Thread) -> None:
    """A thread takes the same positions in every stage, so it reloads only what it has stored."""
    code, item = thread.code, thread.item
    totals = {
        x: code.variable(item.type(x.dtype), emit_neutral(item, x.detail, x.dtype))
        for x in stage.reductions
    }
    start, stop = _reduction_range(kernel, thread)
    with code.when(thread.has_work), code.when(start < stop):
        roots = [*(total.args[0] for total in totals), *store_expressions(stage.stores)]
        invariant = item.moved([], [])
        for expr, changes in varying(roots, [axis.number for axis in kernel.reduced]).items():
            if not changes:
                invariant.value(expr)
        with code.range(start, stop, thread.group_size) as number:
            point = thread.moved(invariant, kernel.reduced, number)
            for total, accumulator in totals.items():
                term = point.value(total.args[0])
                accumulator.set(
                    emit_combine(point, total.detail, total.dtype, accumulator.get(), term)
                )
            point.run(stage.stores)
    if totals:
        _reduce_over_group(totals, thread)
    item.known.update((total, variable.get()) for total, variable in totals.items())


def _reduction_range(kernel: LoopKernel, thread: Thread) -> tuple[Int, Int]:
    """This thread's first reduced position, and the end of its item's reduced positions."""
    count = thread.count(kernel.reduced)
    if kernel.blocks is None:
        return thread.rank, count
    block, blocks = thread.item.positions[BLOCK_AXIS], thread.size(kernel.blocks)
    return count * block // blocks + thread.rank, count * (block + 1) // blocks


def _reduce_over_group(totals: Mapping[Expr, Variable], thread: Thread) -> None:
    """Give every thread its group's totals, by a tree reduction in shared memory."""
    code, rank = thread.code, thread.rank
    with code.when(thread.group_size > 1):
        slots_of = {total: thread.shared_slots(total.dtype) for total in totals}
        for total, slots in slots_of.items():
            slots.set(rank, totals[total].get())
        remaining = code.variable("i64", thread.group_size)
        with code.loop(lambda: code.int(remaining.get()) > 1):
            half = code.int(remaining.get()) // 2
            remaining.set(half)
            thread.barrier()
            with code.when(rank < half):
                for total, slots in slots_of.items():
                    pair = slots.get(rank), slots.get(rank + half)
                    slots.set(rank, emit_combine(thread.item, total.detail, total.dtype, *pair))
        thread.last_barrier()
        for total, slots in slots_of.items():
            totals[total].set(slots.get(code.int(0)))


def _scatter(kernel: LoopKernel, thread: Thread) -> None:
    """Each destination belongs to one thread, which reads all updates in order and applies its own.

    Atomic operations would add floats in an order that differs from run to run.
    """
    code, axes = thread.code, thread.mapping.cooperative_axes
    (indices,) = (store.access.index.positions for store in kernel.stores if store.in_order)
    with code.range(0, thread.count(axes)) as number:
        point, key = thread.moved(thread.item, axes, number), code.int(0)
        for index in indices:
            key = key + code.int(point.value(index))
        with code.when((key & (thread.group_size - 1)).equals(thread.rank)):
            point.run(kernel.results)
