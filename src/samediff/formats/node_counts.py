"""Counts the nodes that a file would have with its functions and sub-graphs inlined.

Forty functions that each call the next twice make 10**12 nodes, so the count is checked against the
limits before any node is converted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from samediff.core import limits
from samediff.core.errors import SameDiffError

# A loop's body is converted twice: a trial pass, and then the real one.
LOOP_PASSES = 2


class Body(NamedTuple):
    nodes: Iterable[Any]
    # A function's name. None for a sub-graph.
    name: str | None = None
    # How many times the body is converted.
    passes: int = 1


class NodeCounter:
    """Counts nodes through nested bodies.

    `bodies(node)` gives the sub-graphs and functions that a node holds or calls. `recursive(name)`
    gives the error for a function that calls itself.
    """

    def __init__(
        self, bodies: Callable[[Any], Iterable[Body]], recursive: Callable[[str], SameDiffError]
    ) -> None:
        self._bodies, self._recursive = bodies, recursive
        # Each function's node count and depth. None while it is being counted, or if recursive.
        self._sizes: dict[str, tuple[int, int] | None] = {}

    def count(self, body: Body) -> int:
        """The number of nodes. Raises if that, or the nesting depth, is past its limit."""
        return self._measure(body, 0)[0]

    def _measure(self, body: Body, level: int) -> tuple[int, int]:
        if body.name in self._sizes:
            if (known := self._sizes[body.name]) is None:
                raise self._recursive(body.name)
            limits.check_depth(level + known[1])
            return known
        limits.check_depth(level)
        if body.name is not None:
            self._sizes[body.name] = None
        count = depth = 0
        for node in body.nodes:
            count += 1
            for inner in self._bodies(node):
                nodes, inner_depth = self._measure(inner, level + 1)
                count, depth = count + inner.passes * nodes, max(depth, inner_depth + 1)
        limits.current_usage().expect_nodes(count)
        if body.name is not None:
            self._sizes[body.name] = count, depth
        return count, depth
