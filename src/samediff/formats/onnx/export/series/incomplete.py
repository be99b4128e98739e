"""The incomplete gamma and beta functions and their derivatives in the shapes, in float64.

All come from the quadrature of `incomplete_gradients.py`. Unlike a continued fraction, it
takes the same number of steps for every argument.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from samediff import primitives as p
from samediff.formats.onnx.export.series import gamma, zeta
from samediff.formats.onnx.export.series.elementary import expm1, log1p
from samediff.formats.onnx.export.series.floats import at_most, on_new_axis, reduce_first_axis
from samediff.primitives import Value, loops
from samediff.primitives.incomplete_gradients import (
    Library,
    Orders,
    from_tail,
    of_beta,
    of_gamma,
    quadrature,
)

# Enough terms of the exponential series for arguments up to 1.
_TAYLOR_TERMS = 20


def _polygamma(order: int, x: Value) -> Value:
    if not order:
        return gamma.unreflected_digamma(x)
    factor = (-1.0) ** (order + 1) * math.factorial(order)
    return zeta.of_positive(p.constant(order + 1, x.dtype), x, 0) * factor


def _integrate(integrand: Callable[[Value], Value], width: Value) -> Value:
    """Integrates one quadrature panel at a time, which bounds the memory."""

    def add_panel(totals: list[Value], panel: list[Value]) -> tuple[list[Value], list[Value]]:
        nodes, weights = (on_new_axis(width, row) for row in panel)
        return [totals[0] + reduce_first_axis("sum", weights * integrand(nodes * width))], []

    (total,), _ = loops.scan(add_panel, [p.zeros_like(width)], [*map(p.constant, quadrature())])
    return total


_PRIMITIVES = Library(
    select=p.select,
    equal=p.equal,
    absolute=p.absolute,
    sqrt=p.sqrt,
    exp=p.exp,
    expm1=expm1,
    log=p.log,
    log1p=log1p,
    polygamma=_polygamma,
    log_gamma_weight=gamma.log_gamma_weight,
    integrate=_integrate,
)


def _with_limits(value: Value, a: Value, x: Value, at_zero: int) -> Value:
    """Gives an incomplete gamma function SciPy's values where a or x is 0 or infinite."""
    none = p.equal(x, 0) | p.equal(a, math.inf)
    everything = p.equal(a, 0) | p.equal(x, math.inf)
    value = p.select(none, at_zero, p.select(everything, 1 - at_zero, at_most(value, 1)))
    undecided = p.equal(a, x) & (none | everything)
    return p.select((a >= 0) & (x >= 0) & ~undecided, value, math.nan)


def igamma(a: Value, x: Value, order: int) -> Value:
    result: Value = of_gamma(a, x, order, _PRIMITIVES)
    return result if order else _with_limits(result, a, x, at_zero=0)


def igammac(a: Value, x: Value) -> Value:
    """The upper tail. If a and x are below 1, the part up to 1 is integrated term by term."""
    near = (a < 1) & (x < 1)
    edge = p.select(near, 1, x)
    start = gamma.log_gamma_weight(a, edge)

    def backwards(step: Value) -> Value:
        return p.exp(start - a * step - edge * expm1(-step))

    tail: Value = from_tail(_PRIMITIVES, backwards, edge - a, edge, whole=1)
    exponents = a + on_new_axis(a, range(_TAYLOR_TERMS))
    weights = on_new_axis(a, [(-1) ** (n + 1) / math.factorial(n) for n in range(_TAYLOR_TERMS)])
    rest = reduce_first_axis("sum", weights * expm1(exponents * p.log(x)) / exponents)
    return _with_limits(p.select(near, tail + rest * p.exp(start + 1), tail), a, x, at_zero=1)


def betainc(a: Value, b: Value, x: Value, orders: Orders) -> Value:
    result: Value = of_beta(a, b, x, orders, _PRIMITIVES)
    if any(orders):
        return result
    # At 1 the result so far is 0, or NaN outside the domain. Rounding may have left [0, 1].
    result = p.select(p.equal(x, 1), result + 1, at_most(p.absolute(result), 1))
    return p.select((a < math.inf) & (b < math.inf), result, math.nan)
