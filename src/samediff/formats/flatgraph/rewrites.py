"""Primitives that upstream has no op for, as simpler primitives."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOATS, INT8, INT64
from samediff.primitives import Value
from samediff.primitives.control_flow import scan
from samediff.primitives.ordering import sorted_positions
from samediff.primitives.scatters import SCATTERS
from samediff.primitives.windows import Walks
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# By the primitive's name. `rewrite(*values, **attributes)` gives None where the rule will do.
REWRITES: dict[str, Callable[..., Value | None]] = {}


def _rewrite(name: str) -> Callable[[Any], Any]:
    return lambda function: REWRITES.setdefault(name, function)


def axis_first(rank: int, axis: int) -> list[int]:
    """The order of axes that moves one to the front."""
    return [axis, *(i for i in range(rank) if i != axis)]


def inverse_order(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


REWRITES["maximum"] = lambda x, y: x | y if x.dtype == BOOL else None
REWRITES["minimum"] = lambda x, y: x & y if x.dtype == BOOL else None


@_rewrite("truncate_mod")
def _truncate_mod(x: Value, y: Value) -> Value:
    remainder = p.floor_mod(p.absolute(x), p.absolute(y))
    return p.select(x < 0, -remainder, remainder)


@_rewrite("truncate_div")
def _truncate_div(x: Value, y: Value) -> Value | None:
    """Upstream's truncates its operands too."""
    if x.dtype not in FLOATS:
        return None
    return p.sign(x) * p.sign(y) * p.floor_div(p.absolute(x), p.absolute(y))


@_rewrite("embed")
def _spread(x: Value, starts: Shape, steps: Sequence[int], shape: Shape) -> Value | None:
    if set(steps) <= {1}:
        return None
    for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
        zeros = p.full((*shape[: axis + 1], *x.shape[axis + 1 :]), 0, x.dtype)
        places = p.iota(x.shape[axis]) * step + p.from_sizes(start)
        x = SCATTERS["update"].apply((zeros, places, x), x.dtype, zeros.shape, axis=axis)
    return x


def _window_places(walks: Walks, shape: Shape, whole: Shape) -> Value:
    """Where each element of the windows is in the flattened whole."""
    strides, places = sizes.row_major_strides(whole), p.constant(0, INT64)
    for position, ((axis, step), size) in enumerate(zip(walks, shape, strict=True)):
        along = p.positions_along(size, position, len(shape))
        places = places + along * p.from_sizes(strides[axis] * step)
    return places


@_rewrite("windows")
def _windows(x: Value, walks: Walks, shape: Shape) -> Value:
    return p.gather(p.reshape(x, (x.size,)), _window_places(walks, shape, x.shape), 0)


@_rewrite("overlap_add")
def _overlap_add(x: Value, walks: Walks, shape: Shape) -> Value:
    zeros = p.full((sizes.product(shape),), 0, x.dtype)
    return p.reshape(p.scatter_add(zeros, _window_places(walks, x.shape, shape), x, 0), shape)


@_rewrite("recurrence")
def _recurrence(
    scale: Value, shift: Value, *keys: Value, axis: int, reverse: bool, start: int, key_count: Any
) -> Value | None:
    if keys:
        return None

    def step(states: Sequence[Value], slices: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        (y,), (factor, term) = states, slices
        return [p.select(p.equal(y, 0), term, factor * y + term)], [y]

    order = axis_first(scale.ndim, axis)
    rows = [p.transpose(x, order) for x in (scale, shift)]
    _, (made,) = scan(step, [p.full(rows[0].shape[1:], start, scale.dtype)], rows, reverse=reverse)
    return p.transpose(made, inverse_order(order))


@_rewrite("matmul")
def _of_equal_ranks(a: Value, b: Value) -> Value | None:
    if a.ndim == b.ndim:
        return None
    rows = p.reshape(a, (sizes.product(a.shape[:-1]), a.shape[-1]))
    return p.reshape(p.matmul(rows, b), (*a.shape[:-1], b.shape[-1]))


@_rewrite("argsort")
def _as_descending(x: Value, axis: int, descending: bool, count: Size) -> Value | None:
    if descending:
        return None
    x = p.cast(x, INT8) if x.dtype == BOOL else x
    keys = p.select(p.equal(x, x), -x, -math.inf) if x.dtype in FLOATS else ~x
    return sorted_positions(keys, axis, descending=True, count=count)


@_rewrite("is_in")
def _is_in(x: Value, pool: Value) -> Value:
    same = p.equal(p.reshape(x, (*x.shape, 1)), p.reshape(pool, (pool.size,)))
    return p.reshape(p.reduce("max", same, [x.ndim]), x.shape)
