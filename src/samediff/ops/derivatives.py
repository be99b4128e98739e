"""Ops that steer differentiation."""

from __future__ import annotations

from samediff import primitives as p
from samediff.graph_api.registry import op, takes_complex
from samediff.primitives import Value


@op("stop_gradient", tensorflow="StopGradient")
@takes_complex
def stop_gradient(x: Value) -> Value:
    """The identity, through which no gradient passes.

    Returns:
        x, which differentiation treats as a constant.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> x = sd.var("x", 3.0)
        >>> float(sd.grad(x * samediff.stop_gradient(x), x).eval())
        3.0
    """
    return p.stop_gradient(x)
