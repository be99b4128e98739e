"""Non-temporal stores, for a kernel that moves more memory than the last-level cache holds.

An ordinary store first reads its cache line. That pays only if the line is still in the cache when
the next kernel wants it, which it is not after such a kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from samediff.backends.cpu.kernels.elements import KernelCode
from samediff.backends.llvm.builder import product
from samediff.compiler.loop_ir.expr import Access
from samediff.compiler.loop_ir.steps import LoopKernel, loads
from samediff.shapes import sizes

# In shorter rows too many cache lines would be written in part, which is very slow.
_MIN_ROW_LENGTH = 256


@contextmanager
def streaming_stores(kernel: LoopKernel, context: KernelCode) -> Iterator[None]:
    """Let the task that is emitted within stream its results, if the kernel is large enough."""
    code, axes = context.code, [*kernel.kept, *kernel.reduced]

    def is_whole(access: Access) -> bool:
        return all(access.index.stride(axis.number) != 0 for axis in axes)

    whole = {x.buffer for x in kernel.accesses() if is_whole(x)}
    element_bytes = sum(buffer.dtype.itemsize for buffer in whole)
    fewest = context.target.cache_bytes * 3 // 2 // max(element_bytes, 1)
    # A line that the kernel reads is in the cache already.
    read = {x.buffer for x in loads(kernel.expressions())}
    buffers = {x.access.buffer for x in kernel.stores if is_whole(x.access) and not x.in_order}
    row = kernel.reduced if kernel.along_reduced else kernel.kept
    if (
        not (context.target.is_x86 and buffers - read and row)
        or sizes.bounds(sizes.product(axis.size for axis in axes))[1] <= fewest
        or sizes.bounds(row[-1].size)[1] < _MIN_ROW_LENGTH
    ):
        yield
        return
    is_large = product(code, [context.size(axis.size) for axis in axes]) > fewest
    is_long = context.size(row[-1].size) > _MIN_ROW_LENGTH - 1
    streams = code.let(f"and i1 {is_large}, {is_long}")
    alignment = code.choose(streams, context.target.vector_bytes - 1, -1)
    context.streamed = dict.fromkeys(buffers - read, alignment)
    yield
    # These stores are not ordered before the one that tells other threads that the task is done.
    with code.when(streams):
        code.call("void", "llvm.x86.sse.sfence")
