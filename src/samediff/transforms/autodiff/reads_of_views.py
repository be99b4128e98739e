"""Sends the gradient of indexing a view straight to the array under the view.

    x.T[i]    has the gradient of    x.reshape(-1)[arange(rows) * columns + i]

The view's own VJP would transpose or pad a whole array in each iteration of a loop.
"""

from __future__ import annotations

import functools
from collections.abc import Container

from samediff import primitives as p
from samediff.ir.value import Value
from samediff.primitives.in_place import estimated_size
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape

_IN_ORDER = (p.RESHAPE, p.IDENTITY)
_VIEWS = (*_IN_ORDER, p.TRANSPOSE, p.STRIDED_SLICE)
# A read is small if its array is at least this many times as large.
_SMALL = 8


def chain_of_views(x: Value, stops: Container[Value] = ()) -> list[Value]:
    """x and the arrays that it is a view of, in turn, but none beyond one of `stops`."""
    chain = [x]
    while chain[-1].primitive in _VIEWS and chain[-1] not in stops:
        chain += chain[-1].inputs
    return chain


def as_direct_read(read: Value, stops: Container[Value]) -> tuple[Value, Value] | None:
    """For a small read of a view at a computed place: the array under it, and an equal gather."""
    if read.primitive is p.GATHER:
        is_computed = read.inputs[1].known_value is None
    elif read.primitive is p.STRIDED_SLICE:
        is_computed = sizes.when_known(*read.attributes["starts"]) != "before"
    else:
        return None
    *views, base = chain_of_views(read.inputs[0], stops)
    if not is_computed or all(x.primitive in _IN_ORDER for x in views) or read.size == 0:
        return None
    if estimated_size(read) * _SMALL > estimated_size(read.inputs[0]):
        return None
    places = [p.positions_along(n, axis, read.ndim) for axis, n in enumerate(read.shape)]
    for x in (read, *views):
        places = _in_operand(x, places)
    offsets = p.broadcast_to(_offsets(places, base.shape), read.shape)
    return base, p.gather(p.respell(base, (base.size,)), offsets, 0)


def _offsets(places: list[Value], shape: Shape) -> Value:
    pairs = zip(places, sizes.row_major_strides(shape), strict=True)
    return functools.reduce(p.add, (x * p.from_sizes(n) for x, n in pairs), p.from_sizes(0))


def _in_operand(x: Value, places: list[Value]) -> list[Value]:
    """Maps positions along each axis of x to those in its operand. A gather's must be all."""
    shape, attributes = x.inputs[0].shape, x.attributes
    if x.primitive is p.GATHER:
        indices, axis = x.inputs[1], attributes["axis"]
        picked = p.respell(indices, indices.shape + (1,) * (len(shape) - axis - 1))
        return [*places[:axis], picked, *places[axis + indices.ndim :]]
    if x.primitive is p.TRANSPOSE:
        return [places[attributes["axes"].index(axis)] for axis in range(x.ndim)]
    if x.primitive is p.STRIDED_SLICE:
        ranges = zip(places, attributes["starts"], attributes["steps"], strict=True)
        return [place * step + p.from_sizes(start) for place, start, step in ranges]
    offsets, found = _offsets(places, x.shape), []
    for size in reversed(shape):
        length = p.maximum(p.from_sizes(size), 1)
        found.append(p.floor_mod(offsets, length))
        offsets = p.floor_div(offsets, length)
    return found[::-1]
