"""Index checks for formats in which a negative index is an error."""

from __future__ import annotations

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
    """The indices unchanged. A negative one raises an error at run time."""
    if indices.dtype not in INTEGERS:
        raise DTypeError(f"indices must be integers, got {indices.dtype}")
    return p.checked(indices, indices >= 0, _NEGATIVE)


def nonnegative(indices: Variable) -> Variable:
    """The indices with a run-time check, unless they are known not to be negative."""
    known = present_value(indices)
    is_safe = indices.dtype.kind == "u" or (known is not None and (known >= 0).all())
    return indices if is_safe else nonnegative_indices(indices)
