"""Operators of the domain ai.onnx.ml that pick, scale and encode features."""

from __future__ import annotations

import math

import numpy as np

from samediff.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT64, STRING, Array
from samediff.core.errors import FormatError
from samediff.formats.host_ops.text import look_up
from samediff.formats.onnx.converters.scores import class_labels, floats, rows_of
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import choice, in_dtype, iota, rank_of
from samediff.graph_api.registry import get_op
from samediff.graph_api.variable import Variable
from samediff.ops import checks, indexing, logic, shapes
from samediff.ops.padding import pad

_KINDS = {"float": FLOAT32, "int64": INT64, "string": STRING}


@converts("ai.onnx.ml.ArrayFeatureExtractor")
def _array_feature_extractor(node: OnnxNode) -> Variable:
    x = node.input(0)
    return indexing.gather(x[None] if rank_of(x) == 1 else x, node.input(1).reshape(-1), -1)


@converts("ai.onnx.ml.Binarizer")
def _binarizer(node: OnnxNode) -> Variable:
    return in_dtype(node.input(0) > node.take("threshold", 0.0), node.input(0).dtype)


@converts("ai.onnx.ml.Scaler")
def _scaler(node: OnnxNode) -> Converted:
    x = node.input(0)
    wide = in_dtype(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    return in_dtype((wide - floats(node, "offset", 0)) * floats(node, "scale", 1), FLOAT32)


@converts("ai.onnx.ml.Imputer")
def _imputer(node: OnnxNode) -> Converted:
    x = node.input(0)
    own, other = ("float", "int64")[:: 1 if x.dtype in FLOATS else -1]
    node.ignore(f"replaced_value_{other}")
    missing = node.take(f"replaced_value_{own}", 0)
    is_missing = logic.is_nan(x) if math.isnan(missing) else x == missing
    return logic.where(is_missing, np.array(node.take(f"imputed_value_{own}s"), x.dtype), x)


@converts("ai.onnx.ml.Normalizer")
def _normalizer(node: OnnxNode) -> Converted:
    x, kind = in_dtype(node.input(0), FLOAT32), choice(node, "norm", "MAX", "L1", "L2")
    reduce = get_op(onnx={"MAX": "ReduceMax", "L1": "ReduceL1", "L2": "ReduceL2"}[kind])
    norm = reduce(x, -1, keepdims=True)
    return x / logic.where(norm == 0, 1, norm)


@converts("ai.onnx.ml.OneHotEncoder")
def _one_hot_encoder(node: OnnxNode) -> Converted:
    x, strings, numbers = (
        node.input(0),
        node.take_strings("cats_strings"),
        node.take("cats_int64s", []),
    )
    if x.dtype == STRING:
        is_hot = look_up(x, np.array(strings, STRING))[..., None] == iota(x, len(strings))
    else:
        is_hot = in_dtype(x, INT64)[..., None] == np.array(numbers, INT64)
    if not node.take("zeros", 1):
        is_hot = checks.checked(is_hot, is_hot.any(-1).all(), "a category is unknown")
    return in_dtype(is_hot, FLOAT32)


@converts("ai.onnx.ml.FeatureVectorizer")
def _feature_vectorizer(node: OnnxNode) -> Converted:
    """Each input is cut or padded to its width."""
    parts = []
    for x, width in zip(node.inputs, node.take("inputdimensions"), strict=True):
        rows = in_dtype(x.reshape([1 if rank_of(x) < 2 else shapes.size_at(x, 0), -1]), FLOAT32)
        parts.append(pad(rows, [(0, width - shapes.size_at(rows, 1))], axes=1))
    return shapes.concat(parts, 1)


@converts("ai.onnx.ml.ZipMap")
def _zip_map(node: OnnxNode) -> Converted:
    """We have no maps, so a row keeps its scores in the order of the labels."""
    class_labels(node, "classlabels_int64s")
    return shapes.identity(rows_of(node))


def _mapped(node: OnnxNode, strings: Array, numbers: Array) -> Converted:
    """From the strings to the numbers or back, whichever the input has."""
    text, number = node.take("default_string", "_Unused"), node.take("default_int64", -1)
    if len(strings) != len(numbers):
        raise FormatError("it needs a number for each string")
    if node.input(0).dtype == STRING:
        return indexing.gather(np.append(numbers, number), look_up(node.input(0), strings), 0)
    values = np.array([*strings, text], STRING)
    return indexing.gather(values, look_up(node.input(0), numbers), 0)


@converts("ai.onnx.ml.CategoryMapper")
def _category_mapper(node: OnnxNode) -> Converted:
    strings = np.array(node.take_strings("cats_strings"), STRING)
    return _mapped(node, strings, np.array(node.take("cats_int64s"), INT64))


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
        strings = np.array(node.take_strings("classes_strings"), STRING)
        return _mapped(node, strings, np.arange(len(strings)))
    keys, values = _listed(node, "keys"), _listed(node, "values")
    text, number = node.take("default_string", "_Unused"), node.take("default_float", -0.0)
    integer = node.take("default_int64", -1)
    usual = text if values.dtype == STRING else number if values.dtype in FLOATS else integer
    default = node.take("default_tensor", np.array(usual).astype(values.dtype)).ravel()
    if len(keys) != len(values) or (default.dtype, default.size) != (values.dtype, 1):
        raise FormatError("it needs a value for each key, and one default of their type")
    # A key that is not found has the position -1.
    return indexing.gather(np.concatenate([values, default]), look_up(node.input(0), keys), 0)
