"""Special functions as compositions of arithmetic, exp, log, pow, sin and cos.

ONNX has no operator for most of them, and onnxruntime has the others in float32 only. The formulas
are those of `compiler/lowering/maths/`, without its fused multiply-adds and bit casts.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, DType, working_type
from samediff.formats.onnx.export.series import elementary, gamma, incomplete, zeta
from samediff.ir.value import Primitive, Value
from samediff.primitives.catalogue import primitive_named

Series = Callable[..., Value]


def _computed_in(dtype: DType | None, *functions: Series) -> dict[Primitive, Series]:
    """Maps primitives to the functions of the same names, computed in `dtype`.

    With None, only half floats are widened.
    """

    def widened(function: Series) -> Series:
        def series(*inputs: Value, **attributes: Any) -> Value:
            own = inputs[0].dtype
            wide = working_type(own) if dtype is None else dtype
            return p.cast(function(*(p.cast(x, wide) for x in inputs), **attributes), own)

        return series

    return {primitive_named(function.__name__): widened(function) for function in functions}


# Each is called with a value's inputs and attributes, and uses no primitive that is in this table.
SERIES: dict[Primitive, Series] = {
    **_computed_in(None, elementary.expm1, elementary.log1p, elementary.erf, elementary.erfc),
    **_computed_in(None, elementary.tan, elementary.asin, elementary.acos, elementary.atan),
    **_computed_in(None, elementary.atan2, elementary.sinh, elementary.cosh),
    **_computed_in(None, elementary.asinh, elementary.acosh, elementary.atanh),
    **_computed_in(FLOAT64, gamma.lgamma, gamma.digamma, gamma.polygamma, gamma.log_gamma_weight),
    **_computed_in(FLOAT64, incomplete.igamma, incomplete.igammac, incomplete.betainc, zeta.zeta),
}
