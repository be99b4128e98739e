"""Float sums, means and norms, and argmax and argmin."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, FLOAT64, FLOATS, INT32, INT64
from samediff.formats.export.decompositions import is_nan
from samediff.formats.onnx.export.calls import like, operator, opset
from samediff.formats.onnx.export.operators.operands import fixed, may_be_zero
from samediff.formats.onnx.export.operators.registry import writes
from samediff.graph_api.op import Op
from samediff.graph_api.promotion import widen
from samediff.graph_api.settings import Axes, Sizes, read_axes, read_axis
from samediff.ops import cumulative, norms, reductions
from samediff.primitives import Value
from samediff.shapes import sizes

_AXES_AS_INPUT_FROM = 18


def _reduced(name: str, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """The axes are counted from the front: onnxruntime mistakes others if x is empty."""
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape) if keepdims or i not in axes)
    kept = int(bool(keepdims))
    if name == "ReduceSum" or opset() >= _AXES_AS_INPUT_FROM:
        return operator(name, [x, p.from_sizes(axes)], x.dtype, shape, keepdims=kept)
    return operator(name, [x], x.dtype, shape, axes=list(axes), keepdims=kept)


def mean_over(x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    """The mean over the axes. ONNX leaves it undefined if they hold no elements."""
    is_pooling = x.ndim > 3 and keepdims and sorted(axes) == list(range(2, x.ndim))
    if is_pooling and x.dtype == FLOAT32 and fixed(x.shape[1:]):
        return operator("GlobalAveragePool", [x], x.dtype, (*x.shape[:2], *[1] * len(axes)))
    return _reduced("ReduceMean", x, axes, keepdims)


@writes(reductions.reduce_mean)
def _mean(result: Value, x: Value, axis: Axes, dtype: Any, keepdims: bool) -> Value | None:
    axes = read_axes(axis, x.ndim)
    if result.dtype not in FLOATS or not axes:
        return None
    mean = mean_over(widen(p.cast(x, result.dtype)), axes, keepdims)
    count = sizes.product(x.shape[each] for each in axes)
    if may_be_zero(count):
        # 0 / 0 makes the mean of no elements NaN.
        present = p.cast(p.from_sizes(count), mean.dtype)
        mean = mean * (present / present)
    return p.cast(mean, result.dtype)


def _write_reduction(op: Op[Any], *, in_float64: bool = False) -> None:
    @writes(op)
    def writer(result: Value, x: Value, axis: Axes, keepdims: bool, dtype: Any = None) -> Any:
        axes = read_axes(axis, x.ndim)
        if result.dtype not in FLOATS or not axes or (in_float64 and result.dtype == FLOAT64):
            return None
        x = p.cast(x, result.dtype)
        wide = p.cast(x, FLOAT64) if in_float64 else widen(x)
        return p.cast(_reduced(op.onnx_name(), wide, axes, keepdims), result.dtype)


for _op in (reductions.reduce_sum, reductions.log_sum_exp, norms.norm1, norms.squared_norm):
    _write_reduction(_op)
# A product or a square may leave the range on the way to a result that is within it.
for _op in (cumulative.reduce_prod, norms.norm2):
    _write_reduction(_op, in_float64=True)


def _position(name: str, result: Value, x: Value, axis: Sizes | None, keepdims: bool) -> Any:
    if axis is None or x.dtype not in (*FLOATS, INT32, INT64):
        return None
    along = read_axis(axis, x.ndim)
    settings = {"axis": along, "keepdims": int(bool(keepdims))}
    position = like(result, name, x, **settings)
    if x.dtype not in FLOATS:
        return position
    # ONNX has no rule for NaN, and onnxruntime ignores it.
    nan_mask = p.cast(is_nan(x), INT32)
    has_nan = _reduced("ReduceMax", nan_mask, [along], keepdims) > 0
    return p.select(has_nan, like(result, "ArgMax", nan_mask, **settings), position)


writes(reductions.argmax)(partial(_position, "ArgMax"))
writes(reductions.argmin)(partial(_position, "ArgMin"))
