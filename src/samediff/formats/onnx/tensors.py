"""ONNX's element types, tensors and declared shapes."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from samediff.core.dtypes import COMPLEX, STRING, Array, DType, as_dtype
from samediff.core.errors import DTypeError, FormatError, UnsupportedError
from samediff.graph_api.variable import Variable
from samediff.runtime.arrays import dense


def dtype_of(code: int) -> DType:
    try:
        if code == onnx.TensorProto.STRING:
            return STRING
        dtype = as_dtype(helper.tensor_dtype_to_np_dtype(code))
        if dtype in COMPLEX:
            raise DTypeError("no operator of ONNX computes with it")
        return dtype
    except KeyError:
        raise FormatError(f"{code} is not an ONNX element type") from None
    except DTypeError:
        name = onnx.TensorProto.DataType.Name(code)
        raise UnsupportedError(f"the ONNX element type {name} is not supported") from None


def code_of(dtype: DType) -> int:
    if dtype == STRING:
        return onnx.TensorProto.STRING
    try:
        return helper.np_dtype_to_tensor_dtype(dtype)
    except (KeyError, ValueError):
        raise UnsupportedError(f"ONNX has no element type for {dtype}") from None


def array_of(tensor: onnx.TensorProto) -> Array:
    """A dense, read-only array, of a tensor that holds its own data."""
    dtype = dtype_of(tensor.data_type)
    try:
        if dtype == STRING:
            # The onnx package would drop a string's final NULs.
            array = np.array([x.decode() for x in tensor.string_data], STRING).reshape(tensor.dims)
        else:
            array = dense(numpy_helper.to_array(tensor), dtype)
    except (ValueError, TypeError, OSError, onnx.checker.ValidationError) as error:
        raise FormatError(f"cannot read the tensor {tensor.name!r}: {error}") from None
    array.flags.writeable = False
    return array


def type_proto(value: Any) -> onnx.TypeProto:
    """The type of a Variable. For anything else it is left empty."""
    if not isinstance(value, Variable):
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(code_of(value.dtype), value.shape)


def declared_type(name: str, proto: onnx.TypeProto) -> tuple[DType, list[int | str | None] | None]:
    if not proto.HasField("tensor_type"):
        kind = (proto.WhichOneof("value") or "missing").removesuffix("_type")
        raise UnsupportedError(f"the input {name!r} is not a dense tensor: its type is {kind}")
    declared = proto.tensor_type
    shape = [_size(size) for size in declared.shape.dim] if declared.HasField("shape") else None
    return dtype_of(declared.elem_type), shape


def _size(size: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if size.HasField("dim_value"):
        return size.dim_value if size.dim_value >= 0 else None
    # Some exporters write "?" or "None" for every dynamic size, whether equal or not.
    return size.dim_param if size.dim_param not in ("", "?", "None") else None
