"""Elementwise reductions over a list of tensors, which broadcast and promote.

Args:
    inputs: One or more tensors, which broadcast and promote.

Returns:
    A tensor in the broadcast shape of the inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, INTEGERS, as_dtype, extremes
from samediff.core.errors import DTypeError
from samediff.graph_api.promotion import promote, promote_to_float
from samediff.graph_api.registry import op
from samediff.ops.arithmetic import merge_add
from samediff.ops.reductions import argmax, reduce_max
from samediff.ops.shapes import at_least_one, stack
from samediff.primitives import Value


def _stacked(inputs: Sequence[Value]) -> Value:
    stacked: Value = stack(p.broadcast(*promote(*at_least_one(inputs))))
    return stacked


@op("mergeavg", "merge_avg", onnx="Mean")
def merge_avg(inputs: Sequence[Value]) -> Value:
    """The elementwise mean of a list of tensors, which is float64 for integers."""
    parts = promote_to_float(*at_least_one(inputs))
    return p.cast(merge_add([p.cast(x, FLOAT64) for x in parts]) / len(parts), parts[0].dtype)


@op("mergemax", "merge_max")
def merge_max(inputs: Sequence[Value]) -> Value:
    """The elementwise maximum of a list of tensors. Ties split the gradient evenly."""
    return reduce_max(_stacked(inputs), 0)


@op("mergemaxindex", "merge_max_index")
def merge_max_index(inputs: Sequence[Value], dtype: Any = "int64") -> Value:
    """For each element, the position in the list of the first input that is the greatest, or NaN.

    Args:
        dtype: The integer dtype of the result.
    """
    result = as_dtype(dtype)
    if result not in INTEGERS or extremes(result)[1] < len(inputs) - 1:
        raise DTypeError(f"{result} cannot hold the positions of {len(inputs)} inputs")
    return p.cast(argmax(_stacked(inputs), 0), result)
