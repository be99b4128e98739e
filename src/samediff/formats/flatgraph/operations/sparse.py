"""Sparse tensors."""

from __future__ import annotations

from typing import Any

from samediff.formats.flatgraph.call import Call, as_vector
from samediff.formats.flatgraph.operations.table import reads


@reads("compat_sparse_to_dense")
def _to_dense(call: Call) -> Any:
    indices, shape, values, default = call.operands(3, 1)
    # The import of ONNX's Slice gives a vector's shape as a scalar.
    shape = as_vector(shape)
    zero = call.add("cast", 0 if default is None else default.reshape(()), values.dtype)
    vectors = indices.reshape((-1, call.add("size_at", shape, 0)))
    return call.add("scatter_nd_update", call.add("fill", shape, zero), vectors, values)
