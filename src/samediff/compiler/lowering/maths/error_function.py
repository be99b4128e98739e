"""erf and erfc. `tools/fit_polynomials.py` says what each polynomial approximates."""

from __future__ import annotations

from samediff.compiler.loop_ir.expr import Expr, copysign, fma, mad, select
from samediff.compiler.lowering.maths import coefficients
from samediff.compiler.lowering.maths.exponential import exp_of_nonpositive
from samediff.compiler.lowering.maths.floats import at_most, polynomial, with_sign_of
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
    return mad(-scaled, rounding_error, scaled) * exp_of_nonpositive(-square)


def erf(x: Expr) -> Expr:
    abs_x = abs(x)
    if x.dtype != FLOAT32:
        complement = _erfc_of_positive(at_most(abs_x, 6))
        return select(abs_x < 1, _erf_below_one(x), copysign(1 - complement, x))
    # erf = 1 - (1 - t / 2)**2. Near 0 this keeps t's relative accuracy, and near 1 it squares t's
    # error, so one polynomial serves for every x.
    clamped = at_most(abs_x, 4)
    t = mad(clamped, polynomial(clamped, coefficients.ERFC_ROOT_32), clamped)
    return with_sign_of(x, mad(t * -0.25, t, t))


def erfc(x: Expr) -> Expr:
    tail = _erfc_of_positive(abs(x))
    return select(abs(x) < 0.5, 1 - _erf_below_one(x), select(x < 0, 2 - tail, tail))
