"""Where converters are registered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.core.dtypes import DType
from samediff.formats.onnx.node import OnnxNode
from samediff.ops.variable import Variable

# Returns the node's outputs: a Variable or an array, or a tuple of them.
Converter = Callable[[OnnxNode], Any]

CONVERTERS: dict[str, Converter] = {}


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


def in_dtype(x: Variable, dtype: DType) -> Variable:
    """An imported node keeps the type that ONNX gives it, where our op would promote."""
    return x if x.dtype == dtype else x.astype(dtype)
