"""Scatters: a copy of x, with updates combined into the elements that `gather` would read.

Updates apply in row-major order, so every update of a repeated index counts.

Args:
    x: The tensor to update. It is not changed.
    indices: Integer positions along `axis`. A negative one counts from the end, and one out of
        range raises.
    updates: Values that broadcast to the shape of the indexed elements, and promote with x.
    axis: The axis to index.
    mode: How an update is combined with an element: "update", "add", "sub", "mul", "div", "max" or
        "min"; or "rsub" and "rdiv", for update - x and update / x.

Returns:
    The updated copy of x.
"""

from __future__ import annotations

from typing import Literal, TypeAlias, get_args

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, INT64
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.promotion import promote, promote_to_float
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Sizes, read_axis, read_shape
from samediff.primitives import Value
from samediff.primitives.recurrence import Keys, recurrence
from samediff.primitives.scatters import Combiner, scatter
from samediff.shapes import guards, sizes
from samediff.shapes.guards import show_shape

Mode: TypeAlias = Literal["update", "add", "sub", "mul", "div", "max", "min", "rsub", "rdiv"]

_COMBINERS: dict[Mode, Combiner] = {
    "update": "update",
    "add": "sum",
    "mul": "prod",
    "div": "div",
    "max": "max",
    "min": "min",
}


def _scatter(mode: Mode, x: Value, positions: Value, updates: Value, axis: int) -> Value:
    """The scatter at places that are known to be valid."""
    if mode not in get_args(Mode):
        raise ArgumentError(f"mode must be one of {', '.join(get_args(Mode))}, got {mode!r}")
    x, updates = (promote_to_float if mode in ("div", "rdiv") else promote)(x, updates)
    if mode == "sub":
        return scatter("sum", x, positions, -updates, axis)
    if mode not in ("rsub", "rdiv"):
        return scatter(_COMBINERS[mode], x, positions, updates, axis)

    # Each update negates or inverts all before it, so only the parity of their number matters.
    x_flips, update_flips = _parities(x, positions, axis)
    if mode == "rsub":
        signed = p.select(update_flips, -updates, updates)
        return scatter("sum", p.select(x_flips, -x, x), positions, signed, axis)
    wide, factors = p.cast(x, FLOAT64), p.cast(updates, FLOAT64)
    over = p.select(x_flips, 1, wide), positions, p.select(update_flips, 1, factors)
    under = p.select(x_flips, wide, 1), positions, p.select(update_flips, factors, 1)
    return p.cast(scatter("prod", *over, axis) / scatter("prod", *under, axis), x.dtype)


def _parities(x: Value, positions: Value, axis: int) -> tuple[Value, Value]:
    """For x and for the updates, whether an odd number of later updates go to the same place."""
    keys = Keys(p.reshape(positions, (positions.size,)), x.shape[axis])
    ones = p.full((positions.size,), 1, INT64)
    total = p.scatter_add(p.full((keys.groups,), 0, INT64), keys.vector, ones, 0)
    later = p.reshape(recurrence(ones, 1, 0, reverse=True, keys=keys), positions.shape)
    trailing = (1,) * (x.ndim - axis - 1)
    first, second = (p.reshape(p.equal(n & 1, 1), n.shape + trailing) for n in (total, later))
    return first, second


def _along(mode: Mode, x: Value, indices: Value, updates: Value, axis: Sizes) -> Value:
    along = read_axis(axis, x.ndim)
    return _scatter(mode, x, p.valid_indices(indices, x.shape[along]), updates, along)


@op("scatter_upd", "scatter_update", tensorflow="ScatterUpdate")
@takes_complex
def scatter_update(x: Value, indices: Value, updates: Value, axis: Sizes = 0) -> Value:
    """A copy of x with x[indices] = updates along an axis. Of repeated indices the last wins."""
    return _along("update", x, indices, updates, axis)


@op("scatter_add", tensorflow="ScatterAdd")
@takes_complex
def scatter_add(x: Value, indices: Value, updates: Value, axis: Sizes = 0) -> Value:
    """A copy of x with x[indices] += updates along an axis. Repeated indices all count.

    Examples:
        >>> samediff.scatter_add(np.zeros(3), np.array([0, 2, 0]), np.array([1.0, 2.0, 3.0]))
        array([4., 0., 2.])
    """
    return _along("add", x, indices, updates, axis)


@op("scatter_sub", tensorflow="ScatterSub")
@takes_complex
def scatter_sub(x: Value, indices: Value, updates: Value, axis: Sizes = 0) -> Value:
    """A copy of x with x[indices] -= updates along an axis. Repeated indices all count."""
    return _along("sub", x, indices, updates, axis)


@op("scatter_mul", tensorflow="ScatterMul")
def scatter_mul(x: Value, indices: Value, updates: Value, axis: Sizes = 0) -> Value:
    """A copy of x with x[indices] *= updates along an axis. Repeated indices all count."""
    return _along("mul", x, indices, updates, axis)


@op("scatter_div", tensorflow="ScatterDiv")
def scatter_div(x: Value, indices: Value, updates: Value, axis: Sizes = 0) -> Value:
    """A copy of x with x[indices] /= updates along an axis. Integers give float64."""
    return _along("div", x, indices, updates, axis)


@op("scatter_max", tensorflow="ScatterMax")
def scatter_max(x: Value, indices: Value, updates: Value, axis: Sizes = 0) -> Value:
    """The greatest of each element of x and the updates for it. Ties split the gradient."""
    return _along("max", x, indices, updates, axis)


@op("scatter_min", tensorflow="ScatterMin")
def scatter_min(x: Value, indices: Value, updates: Value, axis: Sizes = 0) -> Value:
    """The least of each element of x and the updates for it. Ties split the gradient."""
    return _along("min", x, indices, updates, axis)


@op("scatter_update_along")
@takes_complex
def scatter_update_along(
    x: Value, updates: Value, indices: Value, axis: Sizes = 0, *, mode: Mode = "update"
) -> Value:
    """A scatter along an axis, which combines updates as `mode` says.

    The updates come before the indices here, as in ND4J's `ScatterUpdate`.
    """
    return _along(mode, x, indices, updates, axis)


def _at_vectors(mode: Mode, x: Value, indices: Value, updates: Value) -> Value:
    depth = guards.concrete(indices.shape[-1], guess=0) if indices.ndim else None
    if depth is None or depth > x.ndim:
        shapes = show_shape(indices.shape), show_shape(x.shape)
        raise ShapeError("indices of shape {} do not fit {}".format(*shapes))
    positions = p.full(indices.shape[:-1], 0, INT64)
    for axis, size in enumerate(x.shape[:depth]):
        column = p.reshape(p.narrow(indices, indices.ndim - 1, axis, 1), positions.shape)
        positions = positions * p.from_sizes(size) + p.valid_indices(column, size)
    table = p.reshape(x, (sizes.product(x.shape[:depth]), *x.shape[depth:]))
    return p.reshape(_scatter(mode, table, positions, updates, 0), x.shape)


@op("scatter_nd_update", tensorflow=("TensorScatterUpdate", "ScatterNdUpdate"), onnx="ScatterND")
@takes_complex
def scatter_nd_update(x: Value, indices: Value, updates: Value, *, mode: Mode = "update") -> Value:
    """A copy of x with x[i, j, ...] = update, for each vector in the last axis of `indices`.

    Of repeated vectors the last wins, unless `mode` combines them.

    Args:
        indices: Integers, whose last axis holds vectors that index the leading axes of x.
    """
    return _at_vectors(mode, x, indices, updates)


@op("scatter_nd_add", tensorflow=("TensorScatterAdd", "ScatterNdAdd"))
@takes_complex
def scatter_nd_add(x: Value, indices: Value, updates: Value) -> Value:
    """A copy of x with x[i, j, ...] += update, for each vector in the last axis of `indices`.

    Args:
        indices: Integers, whose last axis holds vectors that index the leading axes of x.
    """
    return _at_vectors("add", x, indices, updates)


@op("scatter_nd", tensorflow="ScatterNd")
@takes_complex
def scatter_nd(indices: Value, updates: Value, shape: Sizes) -> Value:
    """`scatter_nd_add` into zeros of this shape.

    Args:
        indices: Integers, whose last axis holds vectors that index the result's leading axes.
        updates: Values that broadcast to the shape of the indexed elements.
        shape: The shape of the result.

    Returns:
        A tensor of that shape, in the dtype of `updates`.
    """
    return _at_vectors("add", p.full(read_shape(shape), 0, updates.dtype), indices, updates)
