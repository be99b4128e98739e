"""Measures what nodes grow into once their functions and sub-graphs are filled in.

Forty functions that each call the next twice make 10**12 nodes, so this is worked out before any
node is converted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from samediff.core import limits
from samediff.core.errors import SameDiffError

# A loop's body is converted once on trial, and again for good.
LOOP_PASSES = 2


class Body(NamedTuple):
    nodes: Iterable[Any]
    # That of a function. A sub-graph has none.
    name: str | None = None
    passes: int = 1


class Expansion:
    """`bodies` gives what a node holds or calls, and `recursive` the error for a function."""

    def __init__(
        self, bodies: Callable[[Any], Iterable[Body]], recursive: Callable[[str], SameDiffError]
    ) -> None:
        self._bodies, self._recursive = bodies, recursive
        # Each function's nodes and depth, or None while it is open or once it proved recursive.
        self._measured: dict[str, tuple[int, int] | None] = {}

    def count(self, body: Body) -> int:
        """The number of nodes. Raises if they, or their depth, are past the limit."""
        return self._measure(body, 0)[0]

    def _measure(self, body: Body, level: int) -> tuple[int, int]:
        if body.name in self._measured:
            if (known := self._measured[body.name]) is None:
                raise self._recursive(body.name)
            limits.check_depth(level + known[1])
            return known
        limits.check_depth(level)
        if body.name is not None:
            self._measured[body.name] = None
        count = depth = 0
        for node in body.nodes:
            count += 1
            for inner in self._bodies(node):
                nodes, below = self._measure(inner, level + 1)
                count, depth = count + inner.passes * nodes, max(depth, below + 1)
        limits.tally().expect_nodes(count)
        if body.name is not None:
            self._measured[body.name] = count, depth
        return count, depth
