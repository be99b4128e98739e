"""Sorting, searching and sets."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from samediff.graph_api.numpy_functions.operands import Table, forward_to, operand, size, tensor
from samediff.graph_api.registry import execute


class UniqueCountsResult(NamedTuple):
    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    values: Any
    inverse_indices: Any


def _lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = map(tensor, keys)
    order = execute("argsort", first, axis)
    for key in others:
        ranked = execute("argsort", execute("take_along_axis", key, order, axis), axis)
        order = execute("take_along_axis", order, ranked, axis)
    return order


def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a = tensor(a) if sorter is None else execute("gather", a, sorter)
    return execute("searchsorted", a, operand(v), side)


def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins = tensor(bins)
    is_falling = np.any(bins[:1] > bins[-1:])
    below = _searchsorted(np.where(is_falling, bins[::-1], bins), x, "left" if right else "right")
    return np.where(is_falling, size(bins, 0) - below, below)


def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    asked = {"return_index": return_index, "return_inverse": return_inverse}
    return execute("unique", ar, axis, **asked, return_counts=return_counts)


def _isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    element, known = operand(element), np.sort(tensor(test_elements), None)
    first, end = (_searchsorted(known, element, side) for side in ("left", "right"))
    is_found = (first < end) & (element == element)
    return ~is_found if invert else is_found


def _distinct(ar1: Any, ar2: Any, *, shared: bool) -> Any:
    """The distinct elements of ar1 that are in ar2 or, unless `shared`, are not."""
    distinct = np.unique(tensor(ar1))
    return np.compress(_isin(distinct, ar2, invert=not shared), distinct)


FUNCTIONS: Table = {
    np.sort: forward_to("sort", "a axis?"),
    np.argsort: forward_to("argsort", "a axis?"),
    # A sorted array is partitioned at every position.
    np.partition: lambda a, kth, axis=-1: execute("sort", a, axis),
    np.argpartition: lambda a, kth, axis=-1: execute("argsort", a, axis),
    np.lexsort: _lexsort,
    np.searchsorted: _searchsorted,
    np.digitize: _digitize,
    np.unique: _unique,
    np.unique_values: lambda x: _unique(x),
    np.unique_counts: lambda x: UniqueCountsResult(*_unique(x, return_counts=True)),
    np.unique_inverse: lambda x: UniqueInverseResult(*_unique(x, return_inverse=True)),
    np.isin: _isin,
    np.union1d: lambda ar1, ar2: _unique(np.append(ar1, ar2)),
    np.intersect1d: lambda ar1, ar2: _distinct(ar1, ar2, shared=True),
    np.setdiff1d: lambda ar1, ar2: _distinct(ar1, ar2, shared=False),
}
