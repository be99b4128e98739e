"""Functions that rearrange the elements of one array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.numpy_functions.operands import (
    Table,
    arange,
    at_least_rank,
    forward_to,
    rank,
    size,
    tensor,
)
from samediff.graph_api.registry import execute
from samediff.graph_api.settings import read_axes, read_axis


def _reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    if order == "C":
        return execute("reshape", a, shape)
    if order != "F":
        raise ArgumentError(f"a Variable has no layout, so order must be 'C' or 'F', got {order!r}")
    return execute("reshape", tensor(a).T, shape[::-1] if rank(shape) else shape).T


def _move_axes(move: Callable[..., Any], a: Any, first: Any, second: Any) -> Any:
    # NumPy works out the order, on an empty array whose sizes are the numbers of its axes.
    return execute("transpose", a, move(np.empty(range(rank(a))), first, second).shape)


def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = read_axes(tuple(axes), rank(m))
    flipped = execute("reverse", m, [[], [second], [first, second], [first]][k % 4])
    return np.swapaxes(flipped, first, second) if k % 2 else flipped


def _for_each(function: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda *arys: function(arys[0]) if len(arys) == 1 else tuple(map(function, arys))


def _at_least_3d(x: Any) -> Any:
    return at_least_rank(2, x)[..., None] if rank(x) < 3 else tensor(x)


def _broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    whole, *others = arrays = list(map(tensor, args))
    for x in others:
        whole = execute("broadcast_to", whole, execute("shape_of", x), both_ways=True)
    sizes = [size(whole, axis) for axis in range(max(map(rank, arrays)))]
    return tuple(execute("broadcast_to", x, sizes) for x in arrays)


def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = None) -> Any:
    if constant_values is None or not rank(constant_values):
        return execute("pad", array, pad_width, mode, constant_values)
    pairs = (rank(array), 2)
    widths, values = (
        np.broadcast_to(pad_width, pairs),
        np.broadcast_to(tensor(constant_values), pairs),
    )
    for axis in range(rank(array)):
        array = execute("pad", array, (widths[axis, 0], 0), mode, values[axis, 0], axes=axis)
        array = execute("pad", array, (0, widths[axis, 1]), mode, values[axis, 1], axes=axis)
    return array


def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    widths = np.atleast_1d(window_shape).tolist()
    axes = range(rank(x)) if axis is None else np.atleast_1d(axis).tolist()
    if len(axes) != len(widths):
        raise ShapeError(f"sliding_window_view got {len(widths)} widths for {len(axes)} axes")
    for each, width in zip([read_axis(each, rank(x)) for each in axes], widths, strict=True):
        positions = arange(size(x, each) - width + 1)[:, None] + np.arange(width)
        x = np.moveaxis(np.take(x, positions, each), each + 1, -1)
    return x


FUNCTIONS: Table = {
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
    np.reshape: _reshape,
    np.ravel: lambda a, order="C": _reshape(a, -1, order),
    np.transpose: forward_to("transpose", "a axes?"),
    np.swapaxes: lambda a, axis1, axis2: _move_axes(np.swapaxes, a, axis1, axis2),
    np.moveaxis: lambda a, source, destination: _move_axes(np.moveaxis, a, source, destination),
    np.rollaxis: lambda a, axis, start=0: _move_axes(np.rollaxis, a, axis, start),
    np.matrix_transpose: lambda x: x.mT,
    np.linalg.matrix_transpose: lambda x: x.mT,
    np.expand_dims: forward_to("expand_dims", "a axis"),
    np.squeeze: forward_to("squeeze", "a axis?"),
    np.atleast_1d: _for_each(lambda x: at_least_rank(1, x)),
    np.atleast_2d: _for_each(lambda x: at_least_rank(2, x)),
    np.atleast_3d: _for_each(_at_least_3d),
    np.broadcast_to: forward_to("broadcast_to", "array shape"),
    np.broadcast_arrays: _broadcast_arrays,
    np.pad: _pad,
    np.tile: forward_to("tile", "A reps"),
    np.repeat: forward_to("repeat", "a repeats axis?"),
    np.flip: forward_to("reverse", "m axis?"),
    np.flipud: lambda m: np.flip(m, 0),
    np.fliplr: lambda m: np.flip(m, 1),
    np.rot90: _rot90,
    np.roll: forward_to("roll", "a shift axis?"),
    np.lib.stride_tricks.sliding_window_view: _sliding_window_view,
}
