"""Lists and tuples that may hold more of themselves, as the arguments of an op do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """Nested lists and tuples as nested tuples, with `function` applied to what they hold."""
    if isinstance(tree, list | tuple):
        return tuple(map_leaves(function, item) for item in tree)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
