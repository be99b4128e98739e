"""The gamma function's relatives. Integers are taken as float64."""

from __future__ import annotations

from samediff.ops.promotion import to_float
from samediff.ops.registry import op
from samediff.primitives import Value, gamma


@op("lgamma", tensorflow="Lgamma")
def lgamma(x: Value) -> Value:
    """log |gamma(x)|, which is infinite at 0 and the negative integers.

    Near its roots below -2, the error is small in absolute terms only.
    """
    return gamma.lgamma(to_float(x))


@op("digamma", tensorflow="Digamma")
def digamma(x: Value) -> Value:
    """The derivative of `lgamma`. It is -inf at 0, and NaN at the negative integers.

    Near its negative roots, the error is small in absolute terms only.
    """
    return gamma.digamma(to_float(x))
