"""Activation functions."""

from __future__ import annotations

import math
from typing import Literal

from samediff import primitives as p
from samediff.core.errors import ArgumentError
from samediff.ops.promotion import to_float, widen
from samediff.ops.reductions import peak
from samediff.ops.registry import op
from samediff.ops.settings import Axes, read_axes
from samediff.primitives import Value


@op("relu", tensorflow="Relu", onnx="Relu")
def relu(x: Value) -> Value:
    """max(x, 0). Its slope at 0 is 0."""
    return p.select(x <= 0, 0, x)


def _logistic(x: Value) -> Value:
    # exp(-|x|) cannot overflow, and the slope as a product of both tails does not cancel.
    decayed = p.exp(-p.absolute(x))
    result = p.select(x < 0, decayed, 1) / (decayed + 1)
    return p.with_gradient(result, [x], lambda grad, out, x: [grad * (out * _logistic(-x))])


@op("sigmoid", tensorflow="Sigmoid", onnx="Sigmoid")
def sigmoid(x: Value) -> Value:
    """1 / (1 + exp(-x))."""
    x = to_float(x)
    return p.cast(_logistic(widen(x)), x.dtype)


@op("swish", "silu")
def swish(x: Value) -> Value:
    """x * sigmoid(x)."""
    x = to_float(x)
    return p.cast(widen(x) * _logistic(widen(x)), x.dtype)


@op("gelu", onnx="Gelu")
def gelu(x: Value, *, approximate: Literal["none", "tanh", "sigmoid"] = "none") -> Value:
    """x times the standard normal distribution function, or one of two approximations to that.

    All three are from Hendrycks and Gimpel (2016).
    """
    x = to_float(x)
    wide = widen(x)
    if approximate == "none":
        gate = (p.erf(wide * math.sqrt(0.5)) + 1) * 0.5
    elif approximate == "tanh":
        # (1 + tanh(z)) / 2 = sigmoid(2 z)
        gate = _logistic((wide + wide * wide * wide * 0.044715) * (2 * math.sqrt(2 / math.pi)))
    elif approximate == "sigmoid":
        gate = _logistic(wide * 1.702)
    else:
        raise ArgumentError(f"approximate must be 'none', 'tanh' or 'sigmoid', got {approximate!r}")
    return p.cast(wide * gate, x.dtype)


@op("softmax", tensorflow="Softmax", onnx="Softmax")
def softmax(x: Value, axis: Axes = -1) -> Value:
    """exp(x) / sum(exp(x)) over the given axes, without overflow. Minus infinity gives 0."""
    x = to_float(x)
    axes, wide = read_axes(axis, x.ndim), widen(x)
    weights = p.exp(wide - peak(wide, axes))
    result = p.with_gradient(
        weights * (1 / p.reduce("sum", weights, axes)),
        [wide],
        lambda grad, out, x: [out * (grad - p.reduce("sum", grad * out, axes))],
    )
    return p.cast(result, x.dtype)


@op("log_softmax", tensorflow="LogSoftmax", onnx="LogSoftmax")
def log_softmax(x: Value, axis: Axes = -1) -> Value:
    """log(softmax(x)), which stays finite where the softmax underflows."""
    x = to_float(x)
    axes, wide = read_axes(axis, x.ndim), widen(x)
    shifted = wide - peak(wide, axes)
    # A peak adds exactly 1 to the sum. Leaving one of those to log1p keeps a small remainder.
    at_peak = p.equal(shifted, 0)
    peaks = p.reduce("sum", p.cast(at_peak, wide.dtype), axes)
    excess = p.reduce("sum", p.select(at_peak, 0, p.exp(shifted)), axes) + (peaks - 1)
    result = p.with_gradient(
        shifted - p.log1p(excess),
        [wide],
        lambda grad, out, x: [grad - p.exp(out) * p.reduce("sum", grad, axes)],
    )
    return p.cast(result, x.dtype)
