"""TensorFlow's functions that make, cast, rearrange and index tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, FLOAT32, INT32, as_dtype
from samediff.core.errors import UnsupportedError
from samediff.formats.keras.converters.ops.arrays import cast, saturate_cast
from samediff.formats.keras.converters.ops.calls import converts_tf_functions
from samediff.formats.keras.converters.ops.tf_math import alike, unary
from samediff.formats.keras.converters.single_nodes import as_tensor, dtype_among, run_op
from samediff.formats.operands import rank_of
from samediff.formats.tensorflow.converters.operands import conjugated
from samediff.graph_api.variable import Variable
from samediff.ops import creation, lookups, ordering, sequences, shapes


def _get_item(tensor: Any, slice_spec: Any) -> Any:
    items = slice_spec if isinstance(slice_spec, list | tuple) else [slice_spec]
    # Keras writes a slice as a map.
    key = [slice(x["start"], x["stop"], x["step"]) if isinstance(x, dict) else x for x in items]
    return tensor[tuple(key)]


def _strided_slice(x: Any, begin: Any, end: Any, strides: Any = None, **masks: Any) -> Any:
    masks.pop("name", None)
    strides = np.ones(len(begin), INT32) if strides is None else strides
    return run_op("StridedSlice", x, begin, end, strides, **masks)


def _split(value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None) -> Any:
    if isinstance(num_or_size_splits, int):
        return run_op("Split", axis, value, num_split=num_or_size_splits)
    count = len(num_or_size_splits) if num is None else num
    return run_op("SplitV", value, num_or_size_splits, axis, num_split=count)


def _transpose(a: Variable, perm: Any = None, conjugate: bool = False) -> Any:
    return shapes.transpose(conjugated(a) if conjugate else a, perm)


def _pad(tensor: Any, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0) -> Any:
    if mode.upper() != "CONSTANT":
        return run_op("MirrorPad", tensor, paddings, mode=mode.upper())
    tensor, value = alike(tensor, constant_values)
    return run_op("PadV2", tensor, paddings, value)


def _where(condition: Any, x: Any = None, y: Any = None, *, op_type: str = "SelectV2") -> Any:
    if x is None and y is None:
        return run_op("Where", condition)
    return run_op(op_type, condition, *alike(x, y))


def _gather(params: Any, indices: Any, axis: Any = None, batch_dims: int = 0) -> Any:
    axis = batch_dims if axis is None else axis
    return run_op("GatherV2", params, indices, axis, batch_dims=batch_dims)


def _one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int = -1,
    dtype: Any = None,
) -> Any:
    given = [x for x in (on_value, off_value) if x is not None]
    dtype = as_dtype(dtype or (as_tensor(given[0]).dtype if given else FLOAT32))
    on = as_tensor(1 if on_value is None else on_value, dtype)
    off = as_tensor(0 if off_value is None else off_value, dtype)
    return run_op("OneHot", indices, depth, on, off, axis=axis)


def _range(start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None) -> Any:
    bounds = [0, start, delta] if limit is None else [start, limit, delta]
    if dtype is None:
        dtype = FLOAT32 if any(isinstance(x, float) for x in bounds) else dtype_among(bounds)
    return run_op("Range", *(cast(as_tensor(x, as_dtype(dtype)), dtype) for x in bounds))


def _full(value: int, shape: Any, dtype: Any) -> Any:
    return run_op("Fill", _as_vector(shape), np.array(value, as_dtype(dtype)))


def _as_vector(shape: Any) -> Any:
    return shape[None] if isinstance(shape, Variable) and shape.ndim == 0 else shape


def _is_descending(direction: str) -> bool:
    if direction not in ("ASCENDING", "DESCENDING"):
        raise UnsupportedError(f"the direction {direction!r} is not supported")
    return direction == "DESCENDING"


def _boolean_mask(tensor: Variable, mask: Any, axis: int = 0) -> Any:
    return tensor[(*[slice(None)] * (axis % rank_of(tensor)), as_tensor(mask, BOOL))]


converts_tf_functions(
    {
        "__operators__.getitem": _get_item,
        "argsort": lambda values, axis=-1, direction="ASCENDING": cast(
            ordering.argsort(values, axis, descending=_is_descending(direction)), INT32
        ),
        "boolean_mask compat.v1.boolean_mask": _boolean_mask,
        "broadcast_to": lambda x, shape: run_op("BroadcastTo", x, shape),
        "cast": cast,
        "compat.v1.where": lambda condition, x=None, y=None: _where(
            condition, x, y, op_type="Select"
        ),
        "concat": lambda values, axis: (
            values if isinstance(values, Variable) else run_op("ConcatV2", *alike(*values), axis)
        ),
        "convert_to_tensor compat.v1.convert_to_tensor": lambda value, dtype=None: cast(
            as_tensor(value), dtype
        ),
        "dtypes.saturate_cast": saturate_cast,
        "ensure_shape": lambda x, shape: run_op("EnsureShape", x, shape=list(shape)),
        "expand_dims compat.v1.expand_dims": lambda x, axis: run_op("ExpandDims", x, axis),
        "eye": lambda num_rows, num_columns=None, dtype=FLOAT32: lookups.one_hot(
            _range(num_rows), num_rows if num_columns is None else num_columns, dtype=dtype
        ),
        "fill": lambda dims, value: run_op("Fill", dims, value),
        "gather compat.v1.gather": _gather,
        "gather_nd compat.v1.gather_nd": lambda params, indices, batch_dims=0: lookups.gather_nd(
            as_tensor(params), as_tensor(indices), batch_dims=batch_dims
        ),
        "identity": lambda x: shapes.identity(x),
        "keras.backend.batch_flatten": lambda x: shapes.flatten_2d(x),
        "keras.backend.cast_to_floatx": lambda x: cast(x, FLOAT32),
        "linalg.diag_part": lambda x: np.diagonal(x, 0, -2, -1),
        "math.top_k": lambda x, k=1, index_type=INT32: run_op(
            "TopKV2", x, k, index_type=as_dtype(index_type)
        ),
        "one_hot": _one_hot,
        "ones": lambda shape, dtype=FLOAT32: _full(1, shape, dtype),
        "ones_like compat.v1.ones_like": lambda x, dtype=None: creation.ones_like(x, dtype),
        "pad compat.v1.pad": _pad,
        "range": _range,
        "rank": unary("Rank"),
        "repeat": lambda x, repeats, axis=None: np.repeat(as_tensor(x), repeats, axis),
        "reshape": lambda tensor, shape: run_op("Reshape", tensor, _as_vector(shape)),
        "reverse": lambda tensor, axis: run_op("ReverseV2", tensor, axis),
        "roll": lambda x, shift, axis: run_op("Roll", x, shift, axis),
        "scatter_nd": lambda indices, updates, shape: run_op("ScatterNd", indices, updates, shape),
        "sequence_mask": lambda lengths, maxlen=None, dtype=BOOL: sequences.sequence_mask(
            lengths, maxlen, dtype
        ),
        "shape compat.v1.shape": lambda x, out_type=INT32: cast(shapes.shape_of(x), out_type),
        "size compat.v1.size": lambda x, out_type=INT32: cast(shapes.size_of(x), out_type),
        "slice": lambda x, begin, size: run_op("Slice", x, begin, size),
        "sort": lambda values, axis=-1, direction="ASCENDING": ordering.sort(
            values, axis, descending=_is_descending(direction)
        ),
        "split": _split,
        "squeeze compat.v1.squeeze": lambda x, axis=None: shapes.squeeze(
            x, axis if axis != [] else None
        ),
        "stack": lambda values, axis=0: shapes.stack(alike(*values), axis),
        "stop_gradient": unary("StopGradient"),
        "strided_slice": _strided_slice,
        "tile": lambda x, multiples: run_op("Tile", x, multiples),
        "transpose compat.v1.transpose": _transpose,
        "unstack": lambda value, num=None, axis=0: shapes.unstack(value, axis, num),
        "where": lambda condition, x=None, y=None: _where(condition, x, y),
        "zeros": lambda shape, dtype=FLOAT32: _full(0, shape, dtype),
        "zeros_like compat.v1.zeros_like": lambda x, dtype=None: creation.zeros_like(x, dtype),
    }
)
