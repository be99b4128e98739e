"""What the classifiers and regressors of the domain ai.onnx.ml share: rows, labels and scores."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOAT32, INT64, STRING, Array
from samediff.core.errors import FormatError
from samediff.formats.onnx.node import OnnxNode
from samediff.formats.operands import choice, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import activations, arithmetic, logic, shapes

TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"
# Winitzki's constant (2008). onnxruntime's probit is his approximation of the inverse of erf.
_WINITZKI = 0.147


def rows_of(node: OnnxNode) -> Variable:
    """The input as a matrix. A vector is one row."""
    x = node.input(0)
    if rank_of(x) not in (1, 2):
        raise FormatError(f"it takes a row or a matrix, got rank {x.ndim}")
    return x[None] if x.ndim == 1 else x


def floats(node: OnnxNode, name: str, *default: Any) -> Array:
    return np.array(node.take(name, *default), FLOAT32)


def class_labels(node: OnnxNode, integers: str) -> Array:
    """`integers` is the name of the attribute for labels that are not strings."""
    strings, numbers = node.take_strings("classlabels_strings"), node.take(integers, [])
    if bool(strings) == bool(numbers):
        raise FormatError("it needs exactly one attribute with its labels")
    return np.array(strings, STRING) if strings else np.array(numbers, INT64)


def transform_of(node: OnnxNode) -> str:
    return choice(node, "post_transform", *TRANSFORMS)


def transformed(scores: Any, transform: str) -> Any:
    match transform:
        case "SOFTMAX":
            return activations.softmax(scores)
        case "LOGISTIC":
            return activations.sigmoid(scores)
        case "SOFTMAX_ZERO":
            is_zero = abs(scores) <= 1e-7
            weights = activations.softmax(logic.where(is_zero, -math.inf, scores))
            return logic.where(is_zero, 0, weights)
        case "PROBIT":
            x = scores * 2 - 1
            log = np.log((1 - x) * (1 + x))
            middle = 2 / (math.pi * _WINITZKI) + log / 2
            root = arithmetic.sqrt(arithmetic.sqrt(middle * middle - log / _WINITZKI) - middle)
            return logic.where(x < 0, -root, root) * math.sqrt(2)
    return scores


def both_classes(score: Any, transform: str, *, is_probability: bool) -> Any:
    """The scores of two classes, from a column with that of the second."""
    other = 1 - score if is_probability and transform != "LOGISTIC" else -score
    scores = shapes.concat([other, score], 1)
    return transformed(scores, transform) if transform in ("LOGISTIC", "PROBIT") else scores
