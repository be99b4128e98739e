"""Activations."""

from __future__ import annotations

from samediff.formats.onnx.export.calls import like
from samediff.formats.onnx.export.operators.registry import writes
from samediff.ops import activations
from samediff.primitives import Value


@writes(activations.sigmoid)
def _sigmoid(result: Value, x: Value) -> Value | None:
    return like(result, "Sigmoid", x) if x.dtype == result.dtype else None
