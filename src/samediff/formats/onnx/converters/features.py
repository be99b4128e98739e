"""Operators of the domain ai.onnx.ml that pick and encode features."""

from __future__ import annotations

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOATS, INT64, STRING, Array
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.host_ops.text import look_up
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import in_dtype, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import indexing

_KINDS = {"float": FLOAT32, "int64": INT64, "string": STRING}


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def _array_feature_extractor(node: OnnxNode) -> Variable:
    x = node.input(0)
    return indexing.gather(x[None] if rank_of(x) == 1 else x, node.input(1).reshape(-1), -1)


@converts("ai.onnx.ml.Binarizer")
def _binarizer(node: OnnxNode) -> Variable:
    return in_dtype(node.input(0) > node.take("threshold", 0.0), node.input(0).dtype)


def _listed(node: OnnxNode, name: str) -> Array:
    """The keys or the values, from the one attribute that has them."""
    found = [node.take(f"{name}_tensor", None)]
    for kind, dtype in _KINDS.items():
        attribute = f"{name}_{kind}s"
        items = node.take_strings(attribute) if dtype == STRING else node.take(attribute, [])
        found.append(np.array(items, dtype) if items else None)
    given: list[Array] = [x.ravel() for x in found if x is not None]
    if len(given) != 1:
        raise FormatError(f"it needs exactly one attribute with its {name}")
    return given[0]


@converts("ai.onnx.ml.LabelEncoder")
def _label_encoder(node: OnnxNode) -> Converted:
    if node.opset < 2:
        raise UnsupportedError("its version 1 is not supported")
    keys, values = _listed(node, "keys"), _listed(node, "values")
    text, number = node.take("default_string", "_Unused"), node.take("default_float", -0.0)
    integer = node.take("default_int64", -1)
    usual = text if values.dtype == STRING else number if values.dtype in FLOATS else integer
    default = node.take("default_tensor", np.array(usual).astype(values.dtype)).ravel()
    if len(keys) != len(values) or (default.dtype, default.size) != (values.dtype, 1):
        raise FormatError("it needs a value for each key, and one default of their type")
    # A key that is not found has the position -1.
    return indexing.gather(np.concatenate([values, default]), look_up(node.input(0), keys), 0)
