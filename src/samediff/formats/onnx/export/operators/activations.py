"""Activations, clipping, and other elementwise ops that ONNX has an operator for."""

from __future__ import annotations

import math
from collections.abc import Collection
from functools import partial
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, FLOAT64, FLOATS, DType, extremes
from samediff.formats.onnx.export.calls import has_operator, like
from samediff.formats.onnx.export.operators.operands import UP_TO_FLOAT32, are_numbers, cast_like
from samediff.formats.onnx.export.operators.registry import writes
from samediff.formats.onnx.export.rules.table import splat_value
from samediff.graph_api.promotion import promote
from samediff.graph_api.registry import get_op
from samediff.graph_api.settings import Axes, read_axes
from samediff.ops import activations, arithmetic
from samediff.primitives import Value

# Beyond these, the gate of swish or GELU is exactly 0, and softsign exactly 1, in float32.
_GATE_UNDERFLOW, _SOFTSIGN_SATURATION = -1000, 2.0**30


def _by_name(name: str, dtypes: Collection[DType], result: Value, **arguments: Any) -> Value | None:
    """The writer of an operator that takes these dtypes, and numbers as attributes."""
    operands = promote(*(arguments.pop(key) for key in ("x", "y") if key in arguments))
    if operands[0].dtype not in dtypes or not are_numbers(*arguments.values()):
        return None
    return like(result, name, *operands, **{k: float(v) for k, v in arguments.items()})


for _name in ("Greater", "GreaterOrEqual", "IsNaN", "Reciprocal"):
    writes(get_op(onnx=_name))(partial(_by_name, _name, FLOATS))
for _name in ("Sigmoid", "Softplus", "Selu", "Elu", "LeakyRelu", "HardSigmoid"):
    writes(get_op(onnx=_name))(partial(_by_name, _name, UP_TO_FLOAT32))


def _clipped(x: Value, low: float, high: float) -> Value:
    """Both bounds are given, since a missing one would make infinity finite."""
    return like(x, "Clip", x, p.constant(low, x.dtype), p.constant(high, x.dtype))


@writes(activations.relu)
def _relu(result: Value, x: Value, cutoff: float) -> Value | None:
    is_plain = x.dtype in FLOATS and are_numbers(cutoff) and not cutoff
    return like(result, "Relu", x) if is_plain else None


@writes(activations.relu6)
def _relu6(result: Value, x: Value, cutoff: float) -> Value | None:
    fits = x.dtype in FLOATS and are_numbers(cutoff) and not math.isnan(cutoff)
    return _clipped(x, cutoff, 6) if fits else None


@writes(activations.hard_tanh)
def _hard_tanh(result: Value, x: Value) -> Value:
    return _clipped(p.cast(x, result.dtype), -1, 1)


@writes(arithmetic.clip_by_value)
def _clip(result: Value, x: Value, min: Value | None, max: Value | None) -> Value | None:
    bounds = [bound for bound in (min, max) if bound is not None]
    if result.dtype not in FLOATS or x.dtype != result.dtype:
        return None
    low, high = (
        default if bound is None else splat_value(p.cast(bound, x.dtype))
        for bound, default in zip((min, max), extremes(x.dtype), strict=True)
    )
    if result.shape == x.shape and are_numbers(low, high) and low <= high:
        return _clipped(x, low, high)
    # Clip takes only scalars, and ignores a bound that is NaN.
    limits = [p.maximum] * (min is not None) + [p.minimum] * (max is not None)
    for limit, bound in zip(limits, cast_like(result, *bounds), strict=True):
        x = limit(x, bound)
    return x


@writes(activations.prelu)
def _prelu(result: Value, x: Value, alpha: Value, shared_axes: Axes) -> Value | None:
    if result.dtype not in UP_TO_FLOAT32 or shared_axes is not None:
        return None
    return like(result, "PRelu", *cast_like(result, x, alpha))


@writes(activations.softsign)
def _softsign(result: Value, x: Value) -> Value | None:
    # The operator gives NaN at infinity.
    if x.dtype != FLOAT32:
        return None
    return like(result, "Softsign", _clipped(x, -_SOFTSIGN_SATURATION, _SOFTSIGN_SATURATION))


def _before_gate(x: Value) -> Value:
    """Clips away minus infinity, which times a gate of 0 would be NaN."""
    return _clipped(x, _GATE_UNDERFLOW, math.inf)


@writes(activations.swish)
def _swish(result: Value, x: Value) -> Value | None:
    if x.dtype not in UP_TO_FLOAT32:
        return None
    x = _before_gate(x)
    return x * like(x, "Sigmoid", x)


@writes(activations.gelu, activations.precise_gelu)
def _gelu(result: Value, x: Value, approximate: str = "tanh") -> Value | None:
    if x.dtype not in UP_TO_FLOAT32 or approximate == "sigmoid" or not has_operator("Gelu"):
        return None
    return like(result, "Gelu", _before_gate(x), approximate=approximate)


@writes(activations.softmax)
def _softmax(result: Value, x: Value, axis: Axes, name: str = "Softmax") -> Value | None:
    axes = read_axes(axis, x.ndim)
    return like(result, name, *cast_like(result, x), axis=axes[0]) if len(axes) == 1 else None


@writes(activations.log_softmax)
def _log_softmax(result: Value, x: Value, axis: Axes) -> Value | None:
    # In float64, onnxruntime gives numbers for a row that holds NaN.
    return None if result.dtype == FLOAT64 else _softmax(result, x, axis, "LogSoftmax")
