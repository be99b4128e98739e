"""Scatters: a copy of an array, into which updates are combined in order."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import FLOAT64, FLOATS, INT64, Array
from samediff.core.errors import DTypeError
from samediff.ir.value import Gradients, Primitive, Value
from samediff.primitives.movement import SCATTER_ADD, SCATTER_BATCHING, scatter_reference
from samediff.primitives.recurrence import Keys, product_of_others
from samediff.primitives.reductions import Reduction, check_reducible, neutral_element
from samediff.shapes.sizes import Size

Combiner: TypeAlias = Reduction | Literal["div", "update"]


def _update_reference(x: Array, indices: Array, updates: Array, axis: int) -> Array:
    # NumPy does not promise which of several assignments to one element wins.
    targets, from_end = np.unique(indices.ravel()[::-1], return_index=True)
    flat = updates.reshape(*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
    result = x.copy()
    where: Any = (*[slice(None)] * axis, targets)
    result[where] = flat.take(indices.size - 1 - from_end, axis)
    return result


def _last_places(indices: Value, length: Size) -> Value:
    """For each index, the place in row-major order of the last one that equals it."""
    order = p.reshape(p.iota(indices.size), indices.shape)
    return p.gather(scatter("update", p.undefined((length,), INT64), indices, order, 0), indices, 0)


def _update_vjp(
    grad: Value, out: Value, x: Value, indices: Value, updates: Value, axis: int
) -> Gradients:
    d_updates = p.gather(grad, indices, axis)
    if indices.size != 1:
        shape = indices.shape + (1,) * (x.ndim - axis - 1)
        last = p.reshape(_last_places(indices, x.shape[axis]), shape)
        d_updates = p.select(p.equal(last, p.reshape(p.iota(indices.size), shape)), d_updates, 0)
    return scatter("update", grad, indices, p.zeros_like(updates), axis), None, d_updates


def _product_vjp(
    grad: Value, out: Value, x: Value, indices: Value, updates: Value, axis: int
) -> Gradients:
    keys = Keys(p.reshape(indices, (indices.size,)), x.shape[axis])
    factors = p.reshape(updates, (*x.shape[:axis], indices.size, *x.shape[axis + 1 :]))
    others = product_of_others(p.cast(factors, FLOAT64), axis, keys)
    scale = p.gather(p.cast(grad, FLOAT64) * p.cast(x, FLOAT64), keys.vector, axis)
    d_updates = p.reshape(p.cast(scale * others, x.dtype), updates.shape)
    return scatter("prod", grad, indices, updates, axis), None, d_updates


def _quotient_vjp(
    grad: Value, out: Value, x: Value, indices: Value, updates: Value, axis: int
) -> Gradients:
    d_updates = p.gather(grad, indices, axis) / updates * p.gather(out, indices, axis)
    return scatter("div", grad, indices, updates, axis), None, -d_updates


def _extremum_vjp(
    kind: Reduction, grad: Value, out: Value, x: Value, indices: Value, updates: Value, axis: int
) -> Gradients:
    """Ties split the cotangent evenly. A neutral element in x is only a fill, and loses ties."""
    update_wins = p.equal(updates, p.gather(out, indices, axis))
    ties = p.scatter_add(p.full(x.shape, 0, INT64), indices, p.cast(update_wins, INT64), axis)
    x_loses = p.equal(x, neutral_element(kind, x.dtype)) & (ties > 0)
    x_wins = p.equal(x, out) & ~x_loses
    per_tie = grad / p.cast(p.maximum(ties + p.cast(x_wins, INT64), 1), x.dtype)
    dx = p.select(x_wins, per_tie, 0)
    return dx, None, p.select(update_wins, p.gather(per_tie, indices, axis), 0)


def _combining(name: str, ufunc: np.ufunc, vjp: Callable[..., Gradients]) -> Primitive:
    return Primitive(
        name,
        "custom_lowering",
        scatter_reference(ufunc),
        vjp,
        indexed_by=1,
        overwrites=0,
        batching=SCATTER_BATCHING,
    )


SCATTERS: dict[Combiner, Primitive] = {
    "sum": SCATTER_ADD,
    "update": Primitive(
        "scatter_update",
        "custom_lowering",
        _update_reference,
        _update_vjp,
        indexed_by=1,
        overwrites=0,
        accepts_storage_only=True,
        jvp="linear",
        batching=SCATTER_BATCHING,
    ),
    "prod": _combining("scatter_mul", np.multiply, _product_vjp),
    "div": _combining("scatter_div", np.divide, _quotient_vjp),
    "max": _combining("scatter_max", np.maximum, functools.partial(_extremum_vjp, "max")),
    "min": _combining("scatter_min", np.minimum, functools.partial(_extremum_vjp, "min")),
}


def scatter(kind: Combiner, x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """x, with `updates` combined into it in row-major order where `gather` would read them.

    Kernels trust the indices, so they must come from `valid_indices`.
    """
    if updates.dtype != x.dtype or (kind == "div" and x.dtype not in FLOATS):
        raise DTypeError(f"cannot {kind} {x.dtype} by {updates.dtype}")
    if kind != "update" and kind != "div":
        check_reducible(kind, x.dtype)
    working = x.dtype if kind == "update" else dtypes.working_type(x.dtype)
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    inputs = p.cast(x, working), indices, p.broadcast_to(p.cast(updates, working), shape)
    return p.cast(SCATTERS[kind].apply(inputs, working, x.shape, axis=axis), x.dtype)


def sparse_scatter(kind: Reduction, x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """As `scatter`, but it and its gradient touch only the indexed elements, for any dtype.

    Those are gathered, combined at the last place of each index, and written back.
    """
    flat = p.reshape(indices, (indices.size,))
    rows = p.cast(p.gather(x, flat, axis), updates.dtype)
    places = p.reshape(_last_places(flat, x.shape[axis]), indices.shape)
    return scatter(
        "update", x, flat, p.cast(scatter(kind, rows, places, updates, axis), x.dtype), axis
    )
