"""Primitives as simpler primitives, for a format that has no node for them.

Each decomposition takes the primitive's inputs and attributes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.primitives import Value, blocks, quantization
from samediff.primitives.loops import scan
from samediff.primitives.scatters import SCATTERS, scatter
from samediff.primitives.views import inverse_order, move_axis
from samediff.primitives.windows import WindowSpec
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size

# What the body of a scan gives: the next carries, and one row of each stacked output.
ScanResults = tuple[list[Value], list[Value]]

OF_QUANTISATION: dict[str, Callable[..., Value]] = {
    "quantize": quantization.expanded_quantize,
    "dequantize": quantization.expanded_dequantize,
    "decode_blocks": blocks.expanded,
}


def is_nan(x: Value) -> Value:
    return ~p.equal(x, x)


def truncate_mod(x: Value, y: Value) -> Value:
    remainder = p.floor_mod(p.absolute(x), p.absolute(y))
    return p.select(x < 0, -remainder, remainder)


def truncate_div(x: Value, y: Value) -> Value:
    return p.sign(x) * p.sign(y) * p.floor_div(p.absolute(x), p.absolute(y))


def interior_pad(x: Value, starts: Shape, steps: Sequence[int], shape: Shape) -> Value:
    """Padding between elements as well as around them, as one scatter into zeros per axis."""
    for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
        zeros = p.full((*shape[: axis + 1], *x.shape[axis + 1 :]), 0, x.dtype)
        indices = p.iota(x.shape[axis]) * step + p.from_sizes(start)
        x = SCATTERS["update"].apply((zeros, indices, x), x.dtype, zeros.shape, axis=axis)
    return x


def update_slice(x: Value, update: Value, starts: Shape, steps: Sequence[int]) -> Value:
    """A scatter along the first axis that is cut, of rows that are updated along the others."""
    for axis, (start, step) in enumerate(zip(starts, steps, strict=True)):
        if (start, step, update.shape[axis]) != (0, 1, x.shape[axis]):
            indices = p.iota(update.shape[axis]) * step + p.from_sizes(start)
            rest = (*[0] * (axis + 1), *starts[axis + 1 :]), (*[1] * (axis + 1), *steps[axis + 1 :])
            rows = update_slice(p.gather(x, indices, axis), update, *rest)
            return SCATTERS["update"].apply((x, indices, rows), x.dtype, x.shape, axis=axis)
    return update


def matmul_by_rows(a: Value, b: Value) -> Value:
    """A batch of matrices times one matrix, as a single 2-D product."""
    rows = p.reshape(a, (sizes.product(a.shape[:-1]), a.shape[-1]))
    return p.reshape(p.matmul(rows, b), (*a.shape[:-1], b.shape[-1]))


def is_in(x: Value, pool: Value) -> Value:
    """Compares every element with every member of the pool."""
    same = p.equal(p.reshape(x, (*x.shape, 1)), p.reshape(pool, (pool.size,)))
    return p.reshape(p.reduce("max", same, [x.ndim]), x.shape)


def recurrence(
    scale: Value,
    shift: Value,
    *keys: Value,
    axis: int,
    reverse: bool,
    start: int,
    key_count: Size | None,
) -> Value:
    """A scan over the axis. With keys, the carry holds one state for each key."""

    def body(carries: list[Value], slices: list[Value]) -> ScanResults:
        (states,), (factor, term, *key) = carries, slices
        y = p.gather(states, key[0], 0) if key else states
        updated = p.select(p.equal(y, 0), term, factor * y + term)
        return [scatter("update", states, key[0], updated, 0) if key else updated], [y]

    rows = [move_axis(scale, axis, 0), move_axis(shift, axis, 0), *keys]
    groups = () if key_count is None else (key_count,)
    first = p.full((*groups, *rows[0].shape[1:]), start, scale.dtype)
    _, (result,) = scan(body, [first], rows, reverse=reverse)
    return move_axis(result, 0, axis)


def _window_axes(window_spec: WindowSpec, axis: int) -> list[int]:
    """The axes of the windows that stride along one axis of the input."""
    return [position for position, walk in enumerate(window_spec) if walk[0] == axis]


def _window_indices(steps: Sequence[int], shape: Shape) -> Value:
    """The index along one input axis of each element of the windows."""
    offsets = (p.positions_along(n, i, len(shape)) * steps[i] for i, n in enumerate(shape))
    return functools.reduce(p.add, offsets, p.constant(0, INT64))


def windows(x: Value, window_spec: WindowSpec, shape: Shape) -> Value:
    """Sliding windows, as one slice or gather for each axis of x."""
    order: list[int] = []
    for axis in range(x.ndim):
        group, at = _window_axes(window_spec, axis), len(order)
        steps, counts = [window_spec[i][1] for i in group], tuple(shape[i] for i in group)
        if len(group) == 1:
            x = p.narrow(x, at, 0, counts[0], steps[0])
        else:
            x = p.gather(x, _window_indices(steps, counts), at)
        order += group
    return p.transpose(x, inverse_order(order))


def overlap_add(x: Value, window_spec: WindowSpec, shape: Shape, *, unroll: int = 0) -> Value:
    """The transpose of `windows`, as one pad or scatter for each axis of the result.

    A window of up to `unroll` taps is summed as shifted copies instead of by a scatter.
    """
    groups = [_window_axes(window_spec, axis) for axis in range(len(shape))]
    x = p.transpose(x, [i for group in groups for i in group])
    for axis, group in enumerate(groups):
        x = _overlap_add_axis(x, axis, [window_spec[i][1] for i in group], shape[axis], unroll)
    return x


def _overlap_add_axis(
    x: Value, axis: int, steps: list[int], length: Size, unroll: int, start: int = 0
) -> Value:
    """Replaces the `len(steps)` window axes from `axis` on by one axis of this length."""
    before, after = x.shape[:axis], x.shape[axis + len(steps) :]
    counts, shape = x.shape[axis : axis + len(steps)], (*before, length, *after)
    if len(steps) == 1:
        zeros, ones = [0] * len(after), [1] * len(after)
        return p.pad(x, [*[0] * axis, start, *zeros], [*[1] * axis, *steps, *ones], shape)
    short = [(n, i) for i, n in enumerate(counts) if isinstance(n, int) and 0 < n <= unroll]
    if len(steps) != 2 or not short:
        return p.scatter_add(p.full(shape, 0, x.dtype), _window_indices(steps, counts), x, axis)
    taps, which = min(short)
    copies = []
    for tap in range(taps):
        part, offset = p.gather(x, p.from_sizes(tap), axis + which), tap * steps[which]
        copies.append(_overlap_add_axis(part, axis, [steps[1 - which]], length, unroll, offset))
    return functools.reduce(p.add, copies)
