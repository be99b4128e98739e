"""GPU code for scan kernels.

Each member of a team takes one stretch of the axis. It first finds that stretch's total, and then
scans it, starting from the totals of those before.
"""

from __future__ import annotations

from samediff.backends.cuda.threads import Thread
from samediff.backends.llvm.builder import Variable
from samediff.backends.llvm.totals import combined
from samediff.compiler.loop_ir.steps import ScanKernel


def write_scan(kernel: ScanKernel, thread: Thread) -> None:
    code, unit, dtype = thread.code, thread.unit, kernel.state.dtype
    start = unit.literal(kernel.start, dtype)
    state = code.variable(unit.type(dtype), start)
    if kernel.reduction is not None:
        with code.when(thread.team_size > 1):
            _walk(kernel, thread, state, stores=False)
            totals = thread.exchange(dtype)
            totals.set(thread.member, state.get())
            thread.last_barrier()
            state.set(start)
            with code.range(0, thread.member) as earlier:
                state.set(combined(unit, kernel.reduction, dtype, state.get(), totals.get(earlier)))
    _walk(kernel, thread, state, stores=True)


def _walk(kernel: ScanKernel, thread: Thread, state: Variable, *, stores: bool) -> None:
    code, length = thread.code, thread.size(kernel.along.size)
    stretch = length.ceil_div(thread.team_size)
    first = thread.member * stretch
    with code.when(thread.has_work), code.range(first, (first + stretch).minimum(length)) as step:
        point = thread.unit.moved([kernel.along], [step])
        point.known[kernel.state] = state.get()
        state.set(point.value(kernel.following))
        if stores:
            point.run([kernel.store])
