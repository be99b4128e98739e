"""Donated feeds: arrays that the caller lets a function overwrite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError
from samediff.core.memory import allocating
from samediff.graph.graph import Tensor


def donated_positions(inputs: Sequence[Tensor], donate: Sequence[Tensor]) -> list[int]:
    for tensor in donate:
        if tensor not in inputs:
            names = ", ".join(x.name for x in inputs) or "none"
            raise ArgumentError(
                f"cannot donate {tensor.name!r}: it is not among the function's inputs ({names})"
            )
        if donate.count(tensor) > 1:
            raise ArgumentError(f"{tensor.name!r} is listed twice in donate")
    return [position for position, x in enumerate(inputs) if x in donate]


def safe_to_overwrite(
    feeds: Sequence[Any], arrays: Sequence[Array], donated: Sequence[int]
) -> tuple[Array, ...]:
    """The `arrays` that `feeds` became, with a copy for each donated one that must not change.

    Arrays on a device are left to their back end.
    """
    safe = list(arrays)
    on_host = {position: x for position, x in enumerate(arrays) if isinstance(x, np.ndarray)}
    fed = {position: x for position, x in enumerate(feeds) if isinstance(x, np.ndarray)}
    shared = _overlapping(on_host | fed)
    for position in donated:
        if (array := on_host.get(position)) is None:
            continue
        # A converted feed may still be a view of the caller's object.
        if array is not feeds[position] or not array.flags.writeable or position in shared:
            with allocating(array.shape, array.itemsize):
                safe[position] = array.copy()
    return tuple(safe)


def _overlapping(arrays: dict[int, Array]) -> set[int]:
    """The positions of the arrays whose span of memory meets another's."""
    found: set[int] = set()
    furthest, owner = 0, 0
    spans = ((*byte_bounds(x), position) for position, x in arrays.items() if x.size)
    for start, end, position in sorted(spans):
        if start < furthest:
            found |= {position, owner}
        if end > furthest:
            furthest, owner = end, position
    return found
