"""Gradients through quantised integers, as if they were the floats that were rounded to them.

Such an integer has a float32 cotangent. A primitive's rule is applied to float copies of its
integer operands.
"""

from __future__ import annotations

from collections.abc import Container

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, INTEGERS
from samediff.core.errors import GradientError
from samediff.ir.value import Value
from samediff.primitives.quantization import QUANTIZE

_ARITHMETIC = (p.add, p.sub, p.mul, p.neg, p.maximum, p.minimum)
_PASSING = {
    *(p.CAST, p.IDENTITY, p.CUSTOM_VJP, p.SELECT, p.CONCAT, p.PAD, p.GATHER, p.MATMUL, p.REDUCE),
    *(each.primitive for each in _ARITHMETIC),
}


def _data_positions(value: Value) -> list[int]:
    integers = (i for i, x in enumerate(value.inputs) if x.dtype in INTEGERS)
    return [i for i in integers if i != value.primitive.indexed_by]


def is_quantised(value: Value, active: Container[Value], quantised: Container[Value]) -> bool:
    """Whether the value is an integer that the gradient of an active value passes through."""
    if value.dtype not in INTEGERS:
        return False
    if value.primitive is QUANTIZE:
        return any(x in active for x in value.inputs)
    passes = value.primitive in _PASSING or value.primitive.role == "view"
    return passes and any(value.inputs[i] in quantised for i in _data_positions(value))


def refuse_in_control_flow(control: Value, quantised: Container[Value]) -> None:
    if any(x in quantised for x in control.inputs):
        raise GradientError(
            "quantised integers enter a branch or a loop; dequantise them before it"
        )


def in_floats(value: Value) -> Value:
    """The operation whose rule gives the cotangents of the value's inputs."""
    if value.primitive is p.CAST and value.inputs[0].dtype in INTEGERS:
        return p.identity(p.cast(value, FLOAT32))
    if value.dtype not in INTEGERS or value.primitive is QUANTIZE:
        return value
    data = _data_positions(value)
    inputs = (p.cast(x, FLOAT32) if i in data else x for i, x in enumerate(value.inputs))
    return Value(value.primitive, tuple(inputs), FLOAT32, value.shape, value.attributes)
