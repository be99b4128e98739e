"""Running sums, running products, and the product. Floats accumulate in float64.

Args:
    axis: The axis to accumulate along; None for the flattened tensor.
    exclusive: Whether each element is left out of its own result.
    reverse: Whether to accumulate from the end.
    dtype: The dtype of the terms and the result. By default floats keep theirs, and integers and
        bools take 64 bits, as in NumPy.

Returns:
    A tensor in the shape of x, or a vector if `axis` is None.
"""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.graph_api.promotion import to_sum_type
from samediff.graph_api.registry import op, takes_complex
from samediff.graph_api.settings import Axes, Sizes, read_axes
from samediff.ops.ordering import flat_along
from samediff.ops.reductions import drop_axes
from samediff.primitives import Value
from samediff.primitives.cumulative import cumulate


@op("cumsum", tensorflow="Cumsum", onnx="CumSum")
@takes_complex
def cumsum(
    x: Value,
    axis: Sizes | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    dtype: Any = None,
) -> Value:
    """The cumulative sum: the sum up to each element.

    Examples:
        >>> samediff.cumsum(np.array([1, 2, 3]))
        array([1, 3, 6])
    """
    x, along = flat_along(to_sum_type(x, dtype), axis)
    return cumulate("sum", x, along, exclusive=exclusive, reverse=reverse)


@op("cumprod", tensorflow="Cumprod")
@takes_complex
def cumprod(
    x: Value,
    axis: Sizes | None = None,
    *,
    exclusive: bool = False,
    reverse: bool = False,
    dtype: Any = None,
) -> Value:
    """The cumulative product: the product up to each element."""
    x, along = flat_along(to_sum_type(x, dtype), axis)
    return cumulate("prod", x, along, exclusive=exclusive, reverse=reverse)


@op("reduce_prod", "prod", tensorflow="Prod", onnx="ReduceProd")
@takes_complex
def reduce_prod(x: Value, axis: Axes = None, *, dtype: Any = None, keepdims: bool = False) -> Value:
    """The product of the elements. An empty product is 1.

    Args:
        axis: The axis or axes to reduce; None for all.

    Returns:
        The products.
    """
    axes = read_axes(axis, x.ndim)
    return drop_axes(p.reduce("prod", to_sum_type(x, dtype), axes), axes, keepdims)
