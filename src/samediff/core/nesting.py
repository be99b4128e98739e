"""Trees of nested lists and tuples, such as the arguments of an op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same tree as nested tuples, with `function` applied to each leaf."""
    if isinstance(tree, list | tuple):
        return tuple(map_leaves(function, item) for item in tree)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
