"""A queue of places that a matmul will soon read or write. Its tiles fetch them as they work.

Hardware fetches ahead only along a stream that is being read. A block's next panel and the arrays
of its fused work would otherwise be waited for, while the memory has been idle throughout.
"""

from __future__ import annotations

from collections.abc import Callable

from samediff.backends.llvm.builder import Code, Int

_CACHE_LINE = 64
# A tile takes places off the queue once in this many steps of the depth, and at most this many
# lines of them, since only a couple of dozen can be on their way at once.
STEPS_PER_FETCH, _MAX_LINES_PER_FETCH = 16, 16


class Queue:
    """Addresses of runs of bytes, all of one length."""

    def __init__(self, code: Code, capacity: int) -> None:
        self._code, self.address = code, code.stack("ptr", capacity)
        self._count = code.variable("i64", 0)

    @property
    def count(self) -> Int:
        return self._code.int(self._count.get())

    def add(self, place: str) -> None:
        count = self.count
        self._code.do(f"store ptr {place}, ptr {self._code.at('ptr', self.address, count)}")
        self._count.set(count + 1)


def fetcher(code: Code, queue: str, count: Int, run_bytes: int, turns: Int) -> Callable[[], None]:
    """A writer of code that fetches the next few runs, so that `turns` uses fetch all."""
    lines = range(min(_CACHE_LINE, run_bytes) - 1, run_bytes, _CACHE_LINE)
    pace = count.ceil_div(turns.maximum(1)).minimum(_MAX_LINES_PER_FETCH // len(lines))
    done = code.variable("i64", 0)

    def fetch() -> None:
        start = code.int(done.get())
        done.set((start + pace).minimum(count))
        with code.range(start, code.int(done.get())) as number:
            # By each line's last byte: a run that straddles lines shares its first with another.
            for offset in lines:
                code.prefetch(code.at("i8", code.pointer(queue, number), offset))

    return fetch
