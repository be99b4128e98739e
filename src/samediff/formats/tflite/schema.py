"""The tables of a `.tflite` file, as far as they bear on results. `options.py` has the options."""

# The calls in the defaults give fields.
# ruff: noqa: RUF009
from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from samediff.core.dtypes import Array
from samediff.formats.flat_tables import Strict, many, one, union
from samediff.formats.tflite.options import LATER_OPTIONS, OPTIONS

# By their numbers in a file.
_TYPE_NAMES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64
    resource variant uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
"""
TYPE_NAMES = _TYPE_NAMES.split()


@dataclass
class Blockwise(Strict):
    # These two are the numbers of tensors. Without zero points, the second is negative.
    scales: int = one(np.int32)
    zero_points: int = one(np.int32)
    block_size: int = one(np.int32)
    # If it is given, it overrules `block_size`, which is along the last axis.
    block_shape: list[int] = many(np.int32)


@dataclass
class Quantization:
    min: list[float] = many(np.float32)
    max: list[float] = many(np.float32)
    scale: list[float] = many(np.float32)
    zero_point: list[int] = many(np.int64)
    details: Any = union({2: Blockwise})
    axis: int = one(np.int32)


@dataclass
class Int32Vector:
    values: list[int] = many(np.int32)


@dataclass
class Uint16Vector:
    values: list[int] = many(np.uint16)


@dataclass
class Uint8Vector:
    values: list[int] = many(np.uint8)


_INDEX_VECTORS = {1: Int32Vector, 2: Uint16Vector, 3: Uint8Vector}


@dataclass
class Dimension:
    is_sparse: int = one(np.int8)
    dense_size: int = one(np.int32)
    segments: Any = union(_INDEX_VECTORS)
    indices: Any = union(_INDEX_VECTORS)


@dataclass
class Sparsity:
    traversal_order: list[int] = many(np.int32)
    block_map: list[int] = many(np.int32)
    dimensions: list[Dimension] = many(Dimension)


@dataclass
class VariantType:
    shape: list[int] = many(np.int32)


@dataclass
class Tensor:
    shape: list[int] = many(np.int32)
    type: int = one(np.int8)
    buffer: int = one(np.uint32)
    name: str = one(str, "")
    quantization: Quantization | None = one(Quantization, None)
    is_variable: bool = one(np.bool_, False)
    sparsity: Sparsity | None = one(Sparsity, None)
    shape_signature: list[int] = many(np.int32)
    has_rank: bool = one(np.bool_, False)
    variant_types: list[VariantType] = many(VariantType)
    external_buffer: int = one(np.uint32)


@dataclass
class OperatorCode:
    # The first schema had only this byte for the builtin operator's number.
    short_builtin: int = one(np.int8)
    custom: str = one(str, "")
    version: int = one(np.int32, 1)
    builtin: int = one(np.int32)


@dataclass
class Operator:
    code: int = one(np.uint32)
    # The numbers of tensors, with -1 for an input that is left out.
    inputs: list[int] = many(np.int32)
    outputs: list[int] = many(np.int32)
    options: Any = union(OPTIONS)
    custom_options: Array | None = one(bytes, None)
    custom_options_format: int = one(np.int8)
    mutated_inputs: list[bool] = many(np.bool_)
    intermediates: list[int] = many(np.int32)
    custom_options_offset: int = one(np.uint64)
    custom_options_size: int = one(np.uint64)
    later_options: Any = union(LATER_OPTIONS)


@dataclass
class Subgraph:
    tensors: list[Tensor] = many(Tensor)
    inputs: list[int] = many(np.int32)
    outputs: list[int] = many(np.int32)
    operators: list[Operator] = many(Operator)
    name: str = one(str, "")


@dataclass
class Buffer:
    data: Array | None = one(bytes, None)
    # An offset above 1 is where the data lies in the file, after the tables.
    offset: int = one(np.uint64)
    size: int = one(np.uint64)


@dataclass
class Metadata:
    name: str = one(str, "")
    buffer: int = one(np.uint32)


@dataclass
class TensorMap:
    name: str = one(str, "")
    tensor: int = one(np.uint32)


@dataclass
class Signature:
    inputs: list[TensorMap] = many(TensorMap)
    outputs: list[TensorMap] = many(TensorMap)
    key: str = one(str, "")
    tag: str | None = one(str, None)
    subgraph: int = one(np.uint32)


@dataclass
class Model:
    version: int = one(np.uint32)
    codes: list[OperatorCode] = many(OperatorCode)
    subgraphs: list[Subgraph] = many(Subgraph)
    description: str = one(str, "")
    buffers: list[Buffer] = many(Buffer)
    metadata_buffers: list[int] = many(np.int32)
    metadata: list[Metadata] = many(Metadata)
    signatures: list[Signature] = many(Signature)
