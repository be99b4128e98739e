"""Software prefetch: a matmul queues addresses, and the microkernel prefetches them as it works.

Hardware prefetches only along a stream that is already being read. Without this, the kernel would
stall on the next panel and the epilogue operands, after leaving memory idle while it computed.
"""

from __future__ import annotations

from collections.abc import Callable

from samediff.backends.llvm.builder import Code, Int

_CACHE_LINE = 64
# The microkernel prefetches once in this many steps of K, and at most this many cache lines, since
# only a couple of dozen can be in flight.
K_PER_PREFETCH, _MAX_LINES_PER_PREFETCH = 16, 16


class PrefetchQueue:
    """The start addresses of byte ranges to prefetch, which all have one length."""

    def __init__(self, code: Code, capacity: int) -> None:
        self._code, self.address = code, code.stack("ptr", capacity)
        self._count = code.variable("i64", 0)

    @property
    def count(self) -> Int:
        return self._code.int(self._count.get())

    def add(self, address: str) -> None:
        count = self.count
        self._code.do(f"store ptr {address}, ptr {self._code.at('ptr', self.address, count)}")
        self._count.set(count + 1)


def prefetcher(code: Code, queue: str, count: Int, length: int, calls: Int) -> Callable[[], None]:
    """A function that emits a prefetch of the next few ranges, paced to finish in `calls` runs."""
    lines = range(min(_CACHE_LINE, length) - 1, length, _CACHE_LINE)
    per_call = count.ceil_div(calls.maximum(1)).minimum(_MAX_LINES_PER_PREFETCH // len(lines))
    done = code.variable("i64", 0)

    def prefetch() -> None:
        start = code.int(done.get())
        done.set((start + per_call).minimum(count))
        with code.range(start, code.int(done.get())) as number:
            # Use each line's last byte: an unaligned range shares its first line with another.
            for offset in lines:
                code.prefetch(code.at("i8", code.pointer(queue, number), offset))

    return prefetch
