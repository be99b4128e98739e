"""Running sums and products."""

from __future__ import annotations

from typing import Literal, TypeAlias

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, Array
from samediff.ir.batching import ALONG_AXES
from samediff.ir.value import Gradients, Primitive, Value
from samediff.primitives.recurrence import recurrence
from samediff.primitives.reductions import (
    UFUNCS,
    accumulator_type,
    check_reducible,
    neutral_element,
)

Cumulation: TypeAlias = Literal["sum", "prod"]


def _cumulate_reference(
    x: Array, kind: Cumulation, axis: int, exclusive: bool, reverse: bool
) -> Array:
    wide, direction = accumulator_type(kind, x.dtype), -1 if reverse else 1
    rows = np.moveaxis(x, axis, 0)[::direction].astype(wide)
    start = np.full((1, *rows.shape[1:]), neutral_element(kind, wide), wide)
    totals = UFUNCS[kind].accumulate(np.concatenate([start, rows]), 0, wide)
    return np.moveaxis((totals[:-1] if exclusive else totals[1:])[::direction], 0, axis)


def _cumulate_vjp(
    grad: Value, out: Value, x: Value, kind: Cumulation, axis: int, exclusive: bool, reverse: bool
) -> Gradients:
    if kind == "sum":
        return (cumulate("sum", grad, axis, exclusive=exclusive, reverse=not reverse),)
    # The product of the factors before an element, times the sum of the later cotangents, each
    # scaled by the factors in between.
    grad, factors = p.cast(grad, FLOAT64), p.cast(x, FLOAT64)
    before = cumulate("prod", factors, axis, exclusive=True, reverse=reverse)
    if exclusive:
        after = recurrence(factors, grad, axis, reverse=not reverse)
    else:
        after = grad + recurrence(factors, factors * grad, axis, reverse=not reverse)
    return (p.cast(before * after, x.dtype),)


CUMULATE = Primitive(
    "cumulate", "custom_lowering", _cumulate_reference, _cumulate_vjp, batching=ALONG_AXES
)


def cumulate(
    kind: Cumulation, x: Value, axis: int, *, exclusive: bool = False, reverse: bool = False
) -> Value:
    """The total up to each element, which it includes unless `exclusive`."""
    check_reducible(kind, x.dtype)
    return CUMULATE.apply(
        (x,), x.dtype, x.shape, kind=kind, axis=axis, exclusive=exclusive, reverse=reverse
    )
