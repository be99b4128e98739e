"""Running sums, running products, and the product. Floats accumulate in float64."""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.graph_api.registry import op
from samediff.ops.ordering import flat_along
from samediff.ops.promotion import as_terms
from samediff.ops.reductions import shaped
from samediff.ops.settings import Axes, Sizes, read_axes
from samediff.primitives import Value
from samediff.primitives.cumulative import cumulate


@op("cumsum", tensorflow="Cumsum", onnx="CumSum")
def cumsum(
    x: Value,
    axis: Sizes | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    dtype: Any = None,
) -> Value:
    """The sum up to each element; with no axis, in the flattened array.

    `exclusive` leaves the element itself out, and `reverse` starts from the end. As in NumPy,
    integers and bools are summed in 64 bits, unless given `dtype`.
    """
    x, along = flat_along(as_terms(x, dtype), axis)
    return cumulate("sum", x, along, exclusive=exclusive, reverse=reverse)


@op("cumprod", tensorflow="Cumprod")
def cumprod(
    x: Value,
    axis: Sizes | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    dtype: Any = None,
) -> Value:
    """The product up to each element, with the settings of `cumsum`."""
    x, along = flat_along(as_terms(x, dtype), axis)
    return cumulate("prod", x, along, exclusive=exclusive, reverse=reverse)


@op("reduce_prod", "prod", tensorflow="Prod", onnx="ReduceProd")
def reduce_prod(x: Value, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Value:
    """The product; of nothing, 1. Integers and bools take 64 bits, unless given `dtype`."""
    axes = read_axes(axis, x.ndim)
    return shaped(p.reduce("prod", as_terms(x, dtype), axes), axes, keepdims)
