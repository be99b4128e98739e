"""The first-order linear recurrence. Its VJP is also a recurrence, so it has every derivative.

It gives the partial derivatives of a product without dividing by a factor, which may be 0.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from samediff.core.dtypes import Array
from samediff.ir.batching import BatchAxis, BatchRule, other_axes, with_batch_axis
from samediff.ir.value import Gradients, Operand, Primitive, Value, constant
from samediff.primitives.views import broadcast_to, repeated
from samediff.shapes.sizes import Size


class Keys(NamedTuple):
    """The group of each position along an axis: unchecked int64 values from 0 to `groups` - 1."""

    vector: Value
    groups: Size


def _recurrence_reference(
    scale: Array,
    shift: Array,
    keys: Array | None = None,
    *,
    axis: int,
    reverse: bool,
    start: int,
    key_count: int | None,
) -> Array:
    scale, shift = np.moveaxis(scale, axis, 0), np.moveaxis(shift, axis, 0)
    states = np.full((key_count or 1, *scale.shape[1:]), start, scale.dtype)
    result = np.empty_like(scale)
    for i in range(len(scale))[:: -1 if reverse else 1]:
        key = 0 if keys is None else keys[i]
        result[i] = states[key]
        states[key] = np.where(result[i] == 0, shift[i], scale[i] * result[i] + shift[i])
    return np.moveaxis(result, 0, axis)


def _recurrence_vjp(
    grad: Value, out: Value, scale: Value, shift: Value, *keys: Value, **attributes: Any
) -> Gradients:
    backwards = attributes | {"reverse": not attributes["reverse"], "start": 0}
    adjoint = RECURRENCE.apply((scale, grad, *keys), out.dtype, out.shape, **backwards)
    return adjoint * out, adjoint, *[None] * len(keys)


def _batch_axes(value: Value) -> Iterator[BatchAxis]:
    keys = (None,) * (len(value.inputs) - 2)
    return (BatchAxis((*x.inputs[:2], *keys), x.result) for x in other_axes(value))


def _vectorise(value: Value, count: Size, mapped: Sequence[bool], *operands: Value) -> Value | None:
    if any(mapped[2:]):
        return None
    terms = (x if own else repeated(x, count) for x, own in zip(operands[:2], mapped, strict=False))
    return with_batch_axis(value, count, *terms, *operands[2:])


RECURRENCE = Primitive(
    "recurrence",
    "custom_lowering",
    _recurrence_reference,
    _recurrence_vjp,
    batching=BatchRule(_batch_axes, _vectorise),
)


def recurrence(
    scale: Value,
    shift: Operand,
    axis: int,
    *,
    start: int = 0,
    reverse: bool = False,
    keys: Keys | None = None,
) -> Value:
    """y[0] = start and y[i + 1] = scale[i] * y[i] + shift[i]. Not for half types.

    A y of 0 is not scaled, even by an infinity. With `keys`, each group has its own recurrence.
    """
    shift = shift if isinstance(shift, Value) else constant(shift, scale.dtype)
    inputs = [scale, broadcast_to(shift, scale.shape), *([keys.vector] if keys else [])]
    attributes = {"axis": axis, "reverse": reverse, "start": start}
    key_count = keys.groups if keys else None
    return RECURRENCE.apply(inputs, scale.dtype, scale.shape, key_count=key_count, **attributes)


def product_of_others(x: Value, axis: int, keys: Keys | None = None) -> Value:
    """For each element, the product of the rest along the axis, or of the rest of its group."""
    before = recurrence(x, 0, axis, start=1, keys=keys)
    return before * recurrence(x, 0, axis, start=1, reverse=True, keys=keys)
