"""Conditions that are checked while a graph runs."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import BOOL, INT32
from samediff.core.errors import DTypeError, ExecutionError, Failure
from samediff.graph_api.registry import op, takes_complex
from samediff.primitives import Value


@op("checked")
@takes_complex
def checked(x: Value, condition: Value, message: str = "a check failed") -> Value:
    """Pass x through, and check a condition whenever its elements are computed.

    Args:
        condition: Bools, which must all be true.
        message: The text of the error.

    Returns:
        x.

    Raises:
        ExecutionError: At run time, if an element of `condition` is false.
    """
    if condition.dtype != BOOL:
        raise DTypeError(f"the condition must be bool, got {condition.dtype}")
    holds = p.cast(condition, INT32)
    if holds.ndim:
        holds = p.reshape(p.reduce("min", holds, range(holds.ndim)), ())
    failure = Failure(ExecutionError, str(message).replace("{}", "{ }"))
    passed = p.checked(holds, holds > 0, failure) > 0
    if passed.known_value is not None:
        return x
    x = p.cast(x, x.dtype)
    return p.select(passed, x, p.full((), 0, x.dtype))
