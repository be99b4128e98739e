"""Layers that sort numbers into categories, and encode categories as vectors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import FLOAT32, INT32, INT64, Array, DType
from samediff.core.errors import FormatError
from samediff.formats.keras.converters.ops.networks import one_hot
from samediff.formats.keras.converters.single_nodes import run_op
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers.axes import extents, fixed_size, move_axis
from samediff.formats.operands import choice, in_dtype, iota, rank_of
from samediff.graph_api.variable import Variable
from samediff.ops import creation, logic
from samediff.ops.checks import checked

# The names that the modes have before Keras 2.6.
_OLDER_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}


def output_mode(layer: KerasLayer, *allowed: str) -> str:
    layer.ignore("sparse")  # the result is dense
    older = [old for old, new in _OLDER_MODES.items() if new in allowed]
    mode = choice(layer, "output_mode", *allowed, *older)
    return _OLDER_MODES.get(mode, mode)


def encode(ids: Variable, mode: str, depth: int, dtype: DType, weights: Any = 1) -> Variable:
    """Vectors of `depth` elements. An id that is out of range counts for nothing."""
    if mode == "one_hot":
        is_column = rank_of(ids) > 1 and fixed_size(ids, -1) == 1
        return one_hot(ids[..., 0] if is_column else ids, depth, dtype=dtype)
    # An example's ids lie along the axis after the batch's.
    ids, weights = (
        move_axis(x, min(rank_of(ids) - 1, 1), -1)
        for x in (ids, creation.ones_like(ids, dtype) * weights)
    )
    *outer, count = extents(ids)
    rows = math.prod(outer)
    places = logic.where((ids >= 0) & (ids < depth), ids, depth).reshape([rows, count])
    zeros = creation.fill.add_to(ids.tensor.graph, [rows, depth + 1], 0, dtype)
    totals = zeros.at[iota(ids, rows)[:, None], places].add(weights.reshape([rows, count]))
    counts: Variable = totals[:, :depth].reshape([*outer, depth])
    return counts.clip(max=1) if mode == "multi_hot" else counts


@converts("CategoryEncoding")
def _category_encoding(layer: KerasLayer) -> Variable:
    mode, depth = output_mode(layer, "multi_hot", "one_hot", "count"), layer.take("num_tokens")
    ids, weights = in_dtype(layer.input(0), INT64), layer.argument(1, "count_weights", None)
    if layer.version.major < 3:
        ids = checked(
            ids, ((ids >= 0) & (ids < depth)).all(), f"an id is not from 0 to {depth - 1}"
        )
    elif layer.version < (3, 4) and mode == "one_hot":
        return one_hot(ids, depth, dtype=layer.dtype)
    weights = 1 if weights is None else in_dtype(weights, layer.dtype)
    return encode(ids, mode, depth, layer.dtype, weights)


def _quantiles(summary: Array, bins: int) -> Array:
    """The boundaries that Keras 2 derives from the values and counts that `adapt` has kept."""
    values, counts = summary
    if len(values) < bins:
        return np.asarray(values[:-1])
    shares = 1 / bins + np.arange(0, 1, 1 / bins)
    totals = counts.cumsum()
    return np.asarray(np.interp(shares, totals / totals[-1], values)[:-1], FLOAT32)


@converts("Discretization")
def _discretization(layer: KerasLayer) -> Variable:
    mode = output_mode(layer, "int", "one_hot", "multi_hot", "count")
    boundaries, bins = layer.take("bin_boundaries", None), layer.take("num_bins", None)
    layer.ignore("epsilon")  # only `adapt` needs it
    if layer.stored_weights:
        summary = layer.weight("summary", (2, None), trainable=False)
        if boundaries is None:
            limits.check_tensor((bins,), 8, "its bins")
            boundaries = _quantiles(summary.value, bins).tolist()
    if boundaries is None:
        raise FormatError("it has no boundaries; adapt it before saving the model")
    ids = run_op("Bucketize", layer.input(0), boundaries=boundaries)
    if mode == "int":
        return in_dtype(ids, INT64 if layer.config.get("dtype") == "int64" else INT32)
    return encode(ids, mode, len(boundaries) + 1, layer.dtype)
