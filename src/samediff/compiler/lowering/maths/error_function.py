"""erf and erfc. `tools/fit_polynomials.py` says what each polynomial approximates."""

from __future__ import annotations

from samediff.compiler.loop_ir.expr import Expr, copysign, fma, mad, select
from samediff.compiler.lowering.maths import coefficients
from samediff.compiler.lowering.maths.exponential import exp, exp_in_range
from samediff.compiler.lowering.maths.floats import at_most, polynomial
from samediff.core.dtypes import FLOAT32


def _erf_below_one(x: Expr) -> Expr:
    table = coefficients.ERF_32 if x.dtype == FLOAT32 else coefficients.ERF_64
    return mad(x, polynomial(x * x, table), x)


def _erfc_of_positive(x: Expr) -> Expr:
    # (1 + 2x) exp(x**2) erfc(x) is nearly flat in (x - 3) / (x + 3), as Shepherd and
    # Laframboise (1981) observed.
    x = at_most(x, 28)
    table = coefficients.ERFC_32 if x.dtype == FLOAT32 else coefficients.ERFC_64
    scaled = polynomial((x - 3) / (x + 3), table) / mad(x, 2, 1)
    square = x * x
    rounding_error = fma(x, x, -square)
    return mad(-scaled, rounding_error, scaled) * exp(-square)


def erf(x: Expr) -> Expr:
    abs_x = abs(x)
    if x.dtype == FLOAT32:
        complement = exp_in_range(polynomial(at_most(abs_x, 4) - 1, coefficients.LOG_ERFC_32), 6)
    else:
        complement = _erfc_of_positive(at_most(abs_x, 6))
    return select(abs_x < 1, _erf_below_one(x), copysign(1 - complement, x))


def erfc(x: Expr) -> Expr:
    tail = _erfc_of_positive(abs(x))
    return select(abs(x) < 0.5, 1 - _erf_below_one(x), select(x < 0, 2 - tail, tail))
