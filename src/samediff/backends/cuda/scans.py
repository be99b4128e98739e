"""GPU code for scan kernels.

Each thread of a group takes one chunk of the axis. It first reduces its chunk, and then scans it,
starting from the totals of the earlier chunks.
"""

from __future__ import annotations

from samediff.backends.cuda.threads import Thread
from samediff.backends.llvm.accumulators import emit_combine
from samediff.backends.llvm.builder import Variable
from samediff.compiler.loop_ir.steps import ScanKernel


def write_scan(kernel: ScanKernel, thread: Thread) -> None:
    code, item, dtype = thread.code, thread.item, kernel.state.dtype
    start = item.literal(kernel.start, dtype)
    state = code.variable(item.type(dtype), start)
    if kernel.reduction is not None:
        with code.when(thread.group_size > 1):
            _scan_chunk(kernel, thread, state, stores=False)
            totals = thread.shared_slots(dtype)
            totals.set(thread.rank, state.get())
            thread.last_barrier()
            state.set(start)
            with code.range(0, thread.rank) as earlier:
                state.set(
                    emit_combine(item, kernel.reduction, dtype, state.get(), totals.get(earlier))
                )
    _scan_chunk(kernel, thread, state, stores=True)


def _scan_chunk(kernel: ScanKernel, thread: Thread, state: Variable, *, stores: bool) -> None:
    code, length = thread.code, thread.size(kernel.along.size)
    chunk = length.ceil_div(thread.group_size)
    first = thread.rank * chunk
    with code.when(thread.has_work), code.range(first, (first + chunk).minimum(length)) as step:
        point = thread.item.moved([kernel.along], [step])
        point.known[kernel.state] = state.get()
        state.set(point.value(kernel.next_state))
        if stores:
            point.run([kernel.store])
