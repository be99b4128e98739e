"""Checks the indices of formats in which they never count from the end."""

from __future__ import annotations

from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import INTEGERS
from samediff.core.errors import DTypeError, Failure, OutOfRangeError
from samediff.formats.constants import present_value
from samediff.formats.host_ops.steps import unlisted_op
from samediff.graph_api.variable import Variable
from samediff.ir.value import Value

_NEGATIVE = Failure(OutOfRangeError, "index {} is out of range: this op takes no negative ones")


@unlisted_op
def nonnegative_indices(indices: Value) -> Value:
    """The indices, but a negative one raises."""
    if indices.dtype not in INTEGERS:
        raise DTypeError(f"indices must be integers, got {indices.dtype}")
    return p.checked(indices, indices >= 0, _NEGATIVE)


def nonnegative(indices: Variable) -> Any:
    """The indices, behind a check unless they are known to pass it."""
    known = present_value(indices)
    is_safe = indices.dtype.kind == "u" or (known is not None and (known >= 0).all())
    return indices if is_safe else nonnegative_indices(indices)
