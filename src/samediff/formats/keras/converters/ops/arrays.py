"""The functions of `keras.ops` that follow NumPy, and those that cast, slice and scatter."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import (
    BOOL,
    FLOAT32,
    FLOATS,
    INT32,
    INTEGERS,
    DType,
    as_dtype,
    extremes,
    limits_of,
)
from samediff.core.errors import UnsupportedError
from samediff.formats.keras.converters.ops.calls import converts_keras_ops
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.layers.axes import extents
from samediff.formats.operands import in_dtype, iota, rank_of
from samediff.graph_api.numpy_functions.calls import FUNCTIONS
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, creation, derivatives, einsum, indexing, scatters, shapes

# These classes are NumPy's functions of the same names, less case and underscores.
_UFUNCS = """
    Abs Absolute Add Arccos Arccosh Arcsin Arcsinh Arctan Arctan2 Arctanh BitwiseAnd BitwiseInvert
    BitwiseLeftShift BitwiseNot BitwiseOr BitwiseRightShift BitwiseXor Cbrt Conj Conjugate Copysign
    Cos Cosh Deg2rad Divide Equal Exp Exp2 Expm1 Fabs FloatPower FloorDivide Fmax Fmin Fmod Greater
    GreaterEqual Heaviside Hypot Isfinite Isinf Isnan LeftShift Less LessEqual Log Log10 Log1p Log2
    Logaddexp Logaddexp2 LogicalAnd LogicalNot LogicalOr LogicalXor Matmul Maximum Minimum Mod
    Multiply Negative NotEqual Power Rad2deg RightShift Sign Signbit Sin Sinh Sqrt Square Subtract
    Tan Tanh TrueDivide Trunc
"""
_FUNCTIONS = """
    All AllClose Amax Amin Angle Any Append Argmax Argmin Argsort ArraySplit Average BroadcastTo
    ColumnStack Concatenate Copy Corrcoef Correlate CountNonzero Cov Cross Diag Diagflat Diagonal
    Diff Digitize Dot Dsplit Dstack EmptyLike ExpandDims Flip Fliplr Flipud FullLike Geomspace
    Hsplit Hstack I0 Imag Inner Isclose IsIn Isneginf Isposinf Isreal Kron Linspace Logspace Max
    Mean Median Meshgrid Min Moveaxis NanToNum Nanargmax Nanargmin Nancumprod Nancumsum Nanmax
    Nanmean Nanmedian Nanmin Nanpercentile Nanprod Nanquantile Nanstd Nansum Nanvar OnesLike Outer
    Percentile Prod Ptp Quantile Ravel Real Repeat Roll Rot90 Round SearchSorted Select Sinc Sort
    Split Squeeze Stack Std Sum Swapaxes Take TakeAlongAxis Tensordot Trace Transpose Trapezoid Tril
    Triu UnravelIndex Vander Var Vdot Vsplit Vstack ZerosLike
"""
_NUMPY = {name.replace("_", ""): x for name, x in vars(np).items() if name[0] != "_"}


def _elementwise(ufunc: np.ufunc) -> Callable[..., Any]:
    return (lambda x: ufunc(x)) if ufunc.nin == 1 else lambda x1, x2: ufunc(x1, x2)


def to_float(x: Variable) -> Variable:
    return x.astype(FLOAT32) if x.dtype in INTEGERS or x.dtype == BOOL else x


def cast(x: Any, dtype: Any = None) -> Variable:
    return x if dtype is None else in_dtype(x, as_dtype(dtype))


def _finite_range(dtype: DType) -> tuple[Any, Any]:
    if dtype not in FLOATS:
        return extremes(dtype)
    return float(limits_of(dtype).min), float(limits_of(dtype).max)


def saturate_cast(x: Variable, dtype: Any) -> Variable:
    """Clip x to the values of its own dtype that `dtype` can hold, and cast it."""
    limits = []
    for own, other in zip(_finite_range(x.dtype), _finite_range(as_dtype(dtype)), strict=True):
        limit = np.array(min(own, other, key=abs), x.dtype)
        is_beyond = abs(limit.item()) > abs(other)
        limits.append(np.nextafter(limit, np.zeros_like(limit)) if is_beyond else limit)
    return cast(x.clip(*limits), dtype)


def _running(function: Callable[..., Any], x: Variable, axis: Any = None, dtype: Any = None) -> Any:
    """Unlike NumPy's, a running total keeps the dtype of small integers."""
    return function(x, axis, dtype or (INT32 if x.dtype == BOOL else x.dtype))


def _pad(
    x: Variable, constant_values: Any = None, *, pad_width: Any, mode: str = "constant"
) -> Variable:
    value = {} if constant_values is None else {"constant_values": constant_values}
    padded: Variable = np.pad(x, pad_width, mode, **value)  # type: ignore[call-overload]
    return padded


def _where(condition: Any, x1: Any = None, x2: Any = None) -> Any:
    if x1 is None or x2 is None:
        raise UnsupportedError("it needs both of its choices")
    return FUNCTIONS[np.where](cast(condition, BOOL), x1, x2)


def _slice_update(inputs: Variable, start_indices: Any, updates: Variable) -> Variable:
    """As in XLA, a block that would reach outside is moved inside."""
    places = []
    for axis, (size, count) in enumerate(zip(extents(inputs), extents(updates), strict=True)):
        start = np.minimum(np.maximum(start_indices[axis], 0), size - count)
        others = [k for k in range(rank_of(inputs)) if k != axis]
        places.append(shapes.expand_dims(start + iota(inputs, count), others))
    return inputs.at[tuple(places)].set(updates)


def _scatter_update(inputs: Any, indices: Any, updates: Any, reduction: str | None = None) -> Any:
    return scatters.scatter_nd_update(inputs, indices, updates, mode=reduction or "update")


def _reshape(x: Variable, newshape: int | Sequence[int]) -> Variable:
    return x.reshape(newshape)


converts_keras_ops({name: _elementwise(_NUMPY[name.lower()]) for name in _UFUNCS.split()})
converts_keras_ops({name: FUNCTIONS[_NUMPY[name.lower()]] for name in _FUNCTIONS.split()})
converts_keras_ops(
    {
        "Array": cast,
        "Cast": cast,
        "Ceil": lambda x: arithmetic.ceil(to_float(x)),
        "Clip": lambda x, x_min, x_max: x.clip(x_min, x_max),
        "ConvertToTensor": cast,
        "Cumprod": functools.partial(_running, np.cumprod),
        "Cumsum": functools.partial(_running, np.cumsum),
        "DivideNoNan": lambda x1, x2: arithmetic.divide_no_nan(x1, x2),
        "Einsum": lambda *operands, subscripts: einsum.einsum(subscripts, *operands),
        "Floor": lambda x: arithmetic.floor(to_float(x)),
        "Full": lambda fill_value, shape, dtype=None: creation.fill(shape, fill_value, dtype),
        "Pad": _pad,
        "Reciprocal": lambda x: 1 / to_float(x),
        "Reshape": _reshape,
        "SaturateCast": saturate_cast,
        "Scatter": lambda indices, values, shape: scatters.scatter_nd(indices, values, shape),
        "ScatterUpdate": _scatter_update,
        "Size": lambda x: shapes.size_of(x),
        "Slice": lambda inputs, start, shape: indexing.slice_block(inputs, start, shape),
        "SliceUpdate": _slice_update,
        "StopGradient": lambda variable: derivatives.stop_gradient(variable),
        "Tile": lambda x, repeats: np.tile(x, repeats),
        "Unstack": lambda x, num=None, axis=0: shapes.unstack(x, axis, num),
        "Where": _where,
    }
)


@converts("ops.GetItem")
def _get_item(layer: KerasLayer) -> Variable:
    key = layer.argument(1, "key")
    return layer.input(0)[tuple(key) if isinstance(key, list) else key]
