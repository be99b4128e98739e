"""GPU code for loop kernels: maps, reductions and scatters."""

from __future__ import annotations

from collections.abc import Mapping

from samediff.backends.cuda.threads import Thread
from samediff.backends.llvm.builder import Int, Variable
from samediff.backends.llvm.points import varying
from samediff.backends.llvm.totals import combined, neutral
from samediff.compiler.loop_ir.expr import Expr
from samediff.compiler.loop_ir.steps import BLOCK_AXIS, LoopKernel, Stage, store_expressions


def write_loop(kernel: LoopKernel, thread: Thread) -> None:
    if thread.division.teams == "owners":
        with thread.code.when(thread.has_work):
            _scatter(kernel, thread)
        return
    for stage in kernel.stages:
        _run_stage(kernel, stage, thread)
    with thread.code.when(thread.has_work), thread.code.when(thread.member.equals(0)):
        thread.unit.run(kernel.results)


def _run_stage(kernel: LoopKernel, stage: Stage, thread: Thread) -> None:
    """A member takes the same positions in every stage, so it reloads only what it has stored."""
    code, unit = thread.code, thread.unit
    totals = {
        x: code.variable(unit.type(x.dtype), neutral(unit, x.detail, x.dtype))
        for x in stage.reductions
    }
    start, stop = _share(kernel, thread)
    with code.when(thread.has_work), code.when(start < stop):
        roots = [*(total.args[0] for total in totals), *store_expressions(stage.stores)]
        steady = unit.moved([], [])
        for expr, changes in varying(roots, [axis.number for axis in kernel.reduced]).items():
            if not changes:
                steady.value(expr)
        with code.range(start, stop, thread.team_size) as number:
            point = thread.moved(steady, kernel.reduced, number)
            for total, so_far in totals.items():
                term = point.value(total.args[0])
                so_far.set(combined(point, total.detail, total.dtype, so_far.get(), term))
            point.run(stage.stores)
    if totals:
        _gather_totals(totals, thread)
    unit.known.update((total, variable.get()) for total, variable in totals.items())


def _share(kernel: LoopKernel, thread: Thread) -> tuple[Int, Int]:
    """This member's first reduced position, and the end of its unit's."""
    count = thread.count(kernel.reduced)
    if kernel.blocks is None:
        return thread.member, count
    block, blocks = thread.unit.positions[BLOCK_AXIS], thread.size(kernel.blocks)
    return count * block // blocks + thread.member, count * (block + 1) // blocks


def _gather_totals(totals: Mapping[Expr, Variable], thread: Thread) -> None:
    """Give every member its team's totals, which are folded in halves through shared memory."""
    code, member = thread.code, thread.member
    with code.when(thread.team_size > 1):
        exchanges = {total: thread.exchange(total.dtype) for total in totals}
        for total, exchange in exchanges.items():
            exchange.set(member, totals[total].get())
        remaining = code.variable("i64", thread.team_size)
        with code.loop(lambda: code.int(remaining.get()) > 1):
            half = code.int(remaining.get()) // 2
            remaining.set(half)
            thread.barrier()
            with code.when(member < half):
                for total, exchange in exchanges.items():
                    pair = exchange.get(member), exchange.get(member + half)
                    exchange.set(member, combined(thread.unit, total.detail, total.dtype, *pair))
        thread.last_barrier()
        for total, exchange in exchanges.items():
            totals[total].set(exchange.get(code.int(0)))


def _scatter(kernel: LoopKernel, thread: Thread) -> None:
    """Each place has one owner, who goes through all the updates in order and takes its own.

    Atomic operations would add floats in an order that differs from run to run.
    """
    code, shared = thread.code, thread.division.shared
    (picks,) = (store.access.index.positions for store in kernel.stores if store.in_order)
    with code.range(0, thread.count(shared)) as number:
        point, key = thread.moved(thread.unit, shared, number), code.int(0)
        for pick in picks:
            key = key + code.int(point.value(pick))
        with code.when((key & (thread.team_size - 1)).equals(thread.member)):
            point.run(kernel.results)
