"""Software prefetch: a matmul queues addresses, and the microkernel prefetches them as it works.

Hardware prefetches only along a stream that is already being read. Without this, the kernel would
stall on the next panel and the epilogue operands, after leaving memory idle while it computed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff.backends.cpu.kernels.gemm.offsets import Layout, fill_table
from samediff.backends.llvm.builder import Code, Int, IntLike
from samediff.backends.llvm.target import Target
from samediff.core.cpus import CACHE_LINE

# Only a couple of dozen cache lines can be in flight.
_MAX_LINES_PER_PREFETCH = 16


class PrefetchQueue:
    """The start addresses of byte ranges to prefetch, which all have one length."""

    def __init__(self, code: Code, target: Target, capacity: int) -> None:
        self._code, self._table = code, code.stack("i64", capacity + target.lanes)
        self._end = code.variable("i64", 0)

    def add(
        self,
        address: str,
        layout: Layout,
        span: tuple[IntLike, IntLike],
        copies: tuple[IntLike, IntLike] = (1, 0),
    ) -> None:
        """Queue the positions in a span of a layout. See `fill_table`."""
        code, end = self._code, self._code.int(self._end.get())
        entry = code.at("i64", self._table, end)
        fill_table(code, entry, layout, span, self._integer(address), copies)
        self._end.set(end + (code.int(span[1]) - span[0]) * copies[0])

    def bounds(self) -> list[tuple[str, Int]]:
        """The addresses of the queue's start and end, as arguments of a call."""
        start = self._integer(self._table)
        return [("i64", start), ("i64", start + self._code.int(self._end.get()) * 8)]

    def _integer(self, address: str) -> Int:
        return self._code.int(self._code.let(f"ptrtoint ptr {address} to i64"))


def prefetcher(code: Code, bounds: Sequence[str], length: int, calls: Int) -> Callable[[], None]:
    """A function that emits a prefetch of the next few ranges, paced to finish in `calls` runs.

    It works through two queues in turn, whose `bounds` it is given.
    """
    lines = range(min(CACHE_LINE, length) - 1, length, CACHE_LINE)
    start, end, next_start, next_end = map(code.int, bounds)
    count = (end - start + next_end - next_start) >> 3
    per_call = code.variable("i64", 0)
    with code.when(count > 0):
        # The first queue's last run may be a short one.
        needed = count.ceil_div((calls - 1).maximum(1))
        per_call.set(needed.minimum(_MAX_LINES_PER_PREFETCH // len(lines)))
    is_first_empty = start.equals(end)
    head = code.variable("i64", code.choose(is_first_empty, next_start, start))
    stop = code.variable("i64", code.choose(is_first_empty, next_end, end))

    def prefetch() -> None:
        first, limit = code.int(head.get()), code.int(stop.get())
        with code.when(first < limit):
            last = (first + code.int(per_call.get()) * 8).minimum(limit)
            with code.range(first, last, 8) as entry:
                address = code.pointer(code.let(f"inttoptr i64 {entry} to ptr"), 0)
                # Use each line's last byte: an unaligned range shares its first line with another.
                for offset in lines:
                    code.prefetch(code.at("i8", address, offset))
            head.set(last)
            with code.when(last.equals(end), is_rare=True):
                head.set(next_start)
                stop.set(next_end)

    return prefetch
