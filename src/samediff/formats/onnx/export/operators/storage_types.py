"""Casts of the storage-only dtypes, and the ops on strings and image files."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from samediff import primitives as p
from samediff.core import dtypes
from samediff.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT8, INT32, INT64, STRING
from samediff.formats.host_ops import images, text
from samediff.formats.onnx.export.calls import converted, like, operator_results
from samediff.formats.onnx.export.operators.registry import writes
from samediff.ops import shapes
from samediff.primitives import Value


@writes(shapes.cast_to, always=True)
def _cast_to(result: Value, x: Value, dtype: Any) -> Value | None:
    target = result.dtype
    if x.dtype == target or not {x.dtype, target} & dtypes.STORAGE_ONLY:
        return None
    if x.dtype in dtypes.LOW_BIT:
        x = converted(x, FLOAT32 if x.dtype in dtypes.LOW_BIT_FLOATS else INT8)
    if STRING in (x.dtype, target):
        return converted(x, target) if target not in dtypes.LOW_BIT else None
    if target in dtypes.LOW_BIT_INTEGERS:
        whole, (low, high) = p.cast(x, INT32), dtypes.extremes(target)
        if x.dtype in FLOATS:
            whole = p.minimum(p.maximum(whole, low), high)
        return converted(whole, target)
    if target == dtypes.FLOAT8_E8M0:
        wide = p.cast(x, FLOAT64)
        positive = p.select(wide > 0, p.maximum(wide, 2.0**-127), math.nan)
        return converted(positive, target, saturate=0, round_mode="nearest")
    if target in dtypes.LOW_BIT_FLOATS:
        # The floats of fewer than 8 bits have nothing to overflow into.
        return converted(x, target, saturate=0 if dtypes.bit_width(target) == 8 else None)
    return p.cast(x, target)


@writes(text.look_up, always=True)
def _look_up(result: Value, x: Value, keys: Value) -> Value:
    wanted, keys = p.reshape(x, (*x.shape, 1)), p.reshape(keys, (keys.size,))
    found = p.equal(wanted, keys)
    if x.dtype in FLOATS:
        found = found | ~(p.equal(wanted, wanted) | p.equal(keys, keys))
    return p.reshape(p.reduce("max", p.select(found, p.iota(keys.size), -1), [x.ndim]), x.shape)


@writes(text.string_concat, always=True)
def _string_concat(result: Value, x: Value, y: Value) -> Value:
    return like(result, "StringConcat", x, y)


@writes(text.regex_full_match, always=True)
def _regex_full_match(result: Value, x: Value, pattern: str) -> Value:
    return like(result, "RegexFullMatch", x, pattern=pattern)


@writes(text.string_split, always=True)
def _string_split(
    results: Sequence[Value], x: Value, delimiter: str, maxsplit: int
) -> tuple[Value, ...]:
    settings = {"delimiter": delimiter or None, "maxsplit": None if maxsplit < 0 else maxsplit}
    return operator_results("StringSplit", [x], [(y.dtype, y.shape) for y in results], **settings)


@writes(text.string_normalize, always=True)
def _string_normalize(result: Value, x: Value, stopwords: Sequence[str], **settings: Any) -> Value:
    return like(result, "StringNormalizer", x, stopwords=list(stopwords) or None, **settings)


@writes(text.count_ngrams, always=True)
def _count_ngrams(result: Value, x: Value, pool: Sequence[Any], **settings: Any) -> Value:
    x, key = (x, "pool_strings") if x.dtype == STRING else (p.cast(x, INT64), "pool_int64s")
    return like(result, "TfIdfVectorizer", x, mode="TF", **{key: pool}, **settings)


@writes(images.decode_image, always=True)
def _decode_image(result: Value, stream: Value, pixel_format: str) -> Value:
    return like(result, "ImageDecoder", stream, pixel_format=pixel_format)
