"""Softmax and LogSoftmax, and the rows of attention scores that a mask hides completely."""

from __future__ import annotations

import math
from typing import Any

from samediff.core.dtypes import FLOAT32, HALVES
from samediff.formats.onnx.converters.operands import axes_from, is_made_by
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable
from samediff.ops import activations, logic


def _axes(node: OnnxNode) -> Any:
    if node.opset >= 13:
        return node.take("axis", -1)
    # The input was taken as a matrix whose columns began at the axis.
    return axes_from(node.take("axis", 1), node.input(0))


@converts("LogSoftmax")
def _log_softmax(node: OnnxNode) -> Variable:
    return activations.log_softmax(node.input(0), _axes(node))


@converts("Softmax")
def _softmax(node: OnnxNode) -> Converted:
    x, axes = node.input(0), _axes(node)
    # PyTorch's attention gives zeros for a query that sees no key, but with a float mask it is
    # exported as a bare Softmax. The standard's body, or a test for NaN, deals with it already.
    gives_zeros = not node.scope.handles_nan and _is_masked_attention(x)
    if x.dtype in HALVES:
        return _half_softmax(x, axes, 0 if gives_zeros else math.nan)
    return safe_softmax(x, axes) if gives_zeros else activations.softmax(x, axes)


def _is_masked_attention(x: Variable) -> bool:
    """Whether x is a batch of matrices, to which a mask was just applied."""
    tensor = x.tensor
    while tensor.producer and is_made_by(tensor, "identity", "cast", "reshape"):
        tensor = tensor.producer.inputs[0]
    return (x.ndim is None or x.ndim > 2) and is_made_by(tensor, "add", "where")


def safe_softmax(x: Variable, axes: Any) -> Variable:
    """Softmax, with zeros for a row that is all minus infinity."""
    return logic.where(x.max(axes, keepdims=True) == -math.inf, 0, activations.softmax(x, axes))


def _half_softmax(x: Variable, axes: Any, masked_row: float) -> Any:
    """Rounded after each step, as the standard's function body is, but the sum cannot overflow."""
    peak = execute("stop_gradient", x).max(axes, keepdims=True)
    # A fully masked row is filled in last, so that its gradient is 0.
    is_masked = peak == -math.inf
    weights = execute("exp", logic.where(is_masked, 0, x - peak))
    total = weights.astype(FLOAT32).sum(axes, keepdims=True)
    rounded = total.astype(x.dtype)
    result = weights / logic.where(logic.is_infinite(rounded), total, rounded)
    return logic.where(is_masked, masked_row, result.astype(x.dtype))
