"""One rule for each primitive, which gives ONNX operators or simpler primitives."""

from __future__ import annotations

import importlib
import pkgutil

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64
from samediff.core.errors import UnsupportedError
from samediff.formats.onnx.export.dtype_legalisation import SINGLE_PRECISION_ONLY
from samediff.formats.onnx.export.rules.table import RULES
from samediff.formats.onnx.export.series import SERIES
from samediff.ir.value import Value

__all__ = ["lower_once"]

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)


def lower_once(value: Value) -> Value:
    """Applies one rule. The result may hold primitives that need further rules."""
    primitive = value.primitive
    if primitive is p.PARAMETER:
        raise UnsupportedError("a shape or axis cannot depend on the variables of a loop")
    lacks_kernel = value.dtype == FLOAT64 and primitive.name.capitalize() in SINGLE_PRECISION_ONLY
    if primitive in SERIES and (primitive not in RULES or lacks_kernel):
        return p.broadcast_to(SERIES[primitive](*value.inputs, **value.attributes), value.shape)
    if primitive not in RULES:
        raise UnsupportedError(f"ONNX has no operator for {primitive.name}")
    return RULES[primitive](value, *value.inputs, **value.attributes)
