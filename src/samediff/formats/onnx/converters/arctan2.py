"""Recognises `atan2(y, x)` and `angle()`, as both of PyTorch's exporters spell them:

    a = Atan(y / x)
    Where(x < 0, Where(y > 0, a + pi, a - pi), a)

Taken literally, that is NaN at the origin, and -pi on the negative real axis, where the model was
trained with +pi. Bin 0 of a real signal's spectrum lies on that axis half of the time.
"""

from __future__ import annotations

import math

from samediff.core.dtypes import FLOAT32, FLOATS
from samediff.formats.constants import source_of
from samediff.formats.onnx.converters.operands import is_made_by
from samediff.graph.graph import Tensor
from samediff.graph_api.variable import Variable, variable_of


class _MismatchError(Exception):
    """The graph is not the pattern."""


def arctan2_operands(
    condition: Variable, if_true: Variable, if_false: Variable
) -> tuple[Variable, Variable] | None:
    """y and x, if the Where of these inputs completes the pattern."""
    try:
        angle = source_of(if_false.tensor)
        (slope,) = _inputs(angle, "atan")
        y, x = _inputs(slope, "divide")
        is_above, up, down = _inputs(source_of(if_true.tensor), "where")
        _match(source_of(condition.tensor), "less", x, 0)
        _match(is_above, "greater", y, 0)
        _match(up, "add", angle, math.pi)
        _match(down, "subtract", angle, math.pi)
    except _MismatchError:
        return None
    return variable_of(y), variable_of(x)


def _inputs(tensor: Tensor, name: str) -> list[Tensor]:
    if tensor.producer is None or not is_made_by(tensor, name):
        raise _MismatchError
    return [source_of(x) for x in tensor.producer.inputs]


def _match(tensor: Tensor, name: str, operand: Tensor, number: float) -> None:
    """Require that the tensor is `name(operand, number)`."""
    first, *others = _inputs(tensor, name)
    if first is not operand or len(others) != 1 or not _is_scalar(others[0], number):
        raise _MismatchError


def _is_scalar(tensor: Tensor, number: float) -> bool:
    """Whether it is this constant, perhaps cast. A float64 graph may hold it as a float32."""
    while is_made_by(tensor, "cast") and tensor.type.dtype in FLOATS:
        (tensor,) = _inputs(tensor, "cast")
    if tensor.kind != "constant" or tensor.type.shape != () or tensor.array is None:
        return False
    dtype = tensor.type.dtype
    roundings = (dtype.type(number), FLOAT32.type(number)) if dtype in FLOATS else (number,)
    return tensor.array.item() in map(float, roundings)
