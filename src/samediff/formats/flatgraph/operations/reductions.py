"""Reductions, statistics and distances."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, FLOAT64, INT32, INT64
from samediff.core.errors import FormatError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import ALL_AXES, Call
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.conditions import matches
from samediff.formats.flatgraph.operations.table import (
    map_op,
    map_ops,
    reads,
    reads_backward,
    refuses,
    writes,
)
from samediff.formats.operands import rank_of
from samediff.shapes.sizes import Shape

_UNARY = (
    *("reduce_sum", "reduce_prod", "reduce_mean", "reduce_sqnorm", "reduce_norm1", "asum"),
    *("any", "all", "countNonZero", "countZero", "reduce_max", "reduce_min", "reduce_norm2"),
)
_BINARY = ("manhattan", "euclidean", "dot")
# ND4J's differ at 0, at NaN or for an empty input, so these are written as primitives.
_ONLY_READ = (
    *("entropy", "logentropy", "shannonentropy", "reduce_logsumexp", "zero_fraction"),
    *("amax", "amin", "amean", "reduce_normmax"),
)
_ONLY_READ_BINARY = ("cosinesimilarity", "cosinedistance", "jaccarddistance", "hammingdistance")

for _name in ("hashcode", "histogram"):
    refuses(_name, "which Java cannot put in a graph")


@reads(*_UNARY, *_ONLY_READ, "reduce_norm_max")
def _unary(call: Call) -> Any:
    axes = call.reduced_axes()
    return call.add(call.op_type.replace("norm_max", "normmax"), call.inputs[0], **axes)


@reads("moments")
def _moments(call: Call) -> Any:
    """Unlike other reductions, `moments` reads an axes input only without integer arguments."""
    return _unary(replace(call, inputs=call.inputs[:1]) if call.node.ints else call)


@reads(*_BINARY, *_ONLY_READ_BINARY)
def _binary(call: Call) -> Any:
    axes = call.reduced_axes(2)
    return call.add(call.op_type, *call.inputs[:2], **axes)


@reads("var", "std")
def _variance(call: Call) -> Any:
    axes, ddof = call.reduced_axes(), int(call.take("biasCorrected", False))
    return call.add(call.op_type, call.inputs[0], ddof=ddof, **axes)


@reads("hasnan", "hasinf")
def _has(call: Call) -> Any:
    axes = call.reduced_axes()
    return call.add("any", call.add(call.op_type.replace("has", "is"), call.inputs[0]), **axes)


@reads("match_condition")
def _count(call: Call) -> Any:
    axes = call.reduced_axes()
    return call.add("countNonZero", matches(call, call.inputs[0], *call.floats(3)), **axes)


@reads("equals_with_eps")
def _all_close(call: Call) -> Any:
    axes, (x, y) = call.reduced_axes(2), call.inputs[:2]
    return call.add("all", abs(x - y) <= call.take("eps", 1e-5), **axes)


@reads("sufficient_statistics")
def _sufficient_statistics(call: Call) -> Any:
    """ND4J does not subtract the shift, but passes it on."""
    x, axes, shift = call.operands(2, 1)
    total = call.add("reduce_sum", x, axes)
    count = call.add("size", x) // call.add("maximum", call.add("size", total), 1)
    results = count.astype(x.dtype), total, call.add("reduce_sum", x * x, axes), shift
    return results[: 3 if shift is None else max(3, len(call.dtypes))]


def merge_axes(call: Call, x: Any, axes: Sequence[int]) -> tuple[Any, Callable[[Any], Any]]:
    """x with these axes merged into a last one, and the function that undoes it."""
    rank = rank_of(x)
    if not all(-rank <= axis < rank for axis in axes):
        raise FormatError(f"{list(axes)} are not axes of a tensor of rank {rank}")
    last = sorted({axis % rank for axis in axes})
    first = [axis for axis in range(rank) if axis not in last]
    moved = call.add("transpose", x, first + last)
    shape = call.add("shape_of", moved)

    def restore(y: Any) -> Any:
        order = np.argsort(first + last).tolist()
        return call.add("transpose", call.add("reshape", y, shape), order)

    return moved.reshape([shape[: len(first)], shape[len(first) :].prod()]), restore


def reduction(
    out: Emitter, name: str, inputs: list[Ref], axes: list[int], keepdims: bool, **more: Any
) -> Ref:
    """A legacy reduction over these axes, or over all if there are none.

    `more` may hold the result's `dtype`, the operand's `shape`, and further `fields` of Java's op.
    """
    is_fed = len(inputs) == 2 and name not in _BINARY
    shape = more.pop("shape", inputs[0].shape)
    # With a negative axis, some of Java's gradients corrupt memory.
    axes = [axis % len(shape) for axis in axes] if shape else axes
    if not (is_fed or len(axes) == 1) or not _may_be_single_line(shape, axes):
        return _reduction(out, name, inputs, axes, keepdims, **more)
    # Java fails along the short axis of a row or a column, but not with one more axis in front.
    operands = [_with_first_axis(out, x) for x in inputs[: 1 if is_fed else 2]]
    if is_fed:
        is_shifted = out.op("greater_equal", [inputs[1], out.constant(0)], BOOL)
        operands.append(out.op("add", [inputs[1], out.cast(is_shifted, INT64)], INT64))
    shifted = [axis + (axis >= 0) for axis in axes]
    if not (keepdims or is_fed):
        return _reduction(out, name, operands, [0, *shifted], False, **more)
    y = _reduction(out, name, operands, shifted, keepdims, **more)
    return out.op("squeeze", [y], y.dtype, ints=[0], properties={"squeezeDims": [0]})


def _may_be_single_line(shape: Shape | None, axes: list[int]) -> bool:
    if shape is None or len(shape) != 2:
        return shape is None
    return any(shape[axis] == 1 or not isinstance(shape[axis], int) for axis in axes or (0, 1))


def _with_first_axis(out: Emitter, x: Ref) -> Ref:
    """By `reshape`, since `expand_dims` fails on an empty array."""
    shape = out.concat([out.constant([1]), out.op("shape_of", [x], INT64)], 0)
    return out.op("reshape", [x, shape], x.dtype)


def _reduction(
    out: Emitter, name: str, inputs: list[Ref], axes: list[int], keepdims: bool, **more: Any
) -> Ref:
    listed, dtype = axes or [ALL_AXES], more.get("dtype", inputs[0].dtype)
    fields = {"keepDims": keepdims, "isEmptyReduce": False, "dimensionz": np.array(listed, INT32)}
    fields |= more.get("fields", {})
    bools = [keepdims, True] if len(inputs) == 1 and "fields" not in more else []
    return out.op(name, inputs, dtype, dimensions=listed, bools=bools, properties=fields)


def fixed_axes(node: BoundNode) -> tuple[list[int], bool]:
    axes = [] if node["axis"] is None else node.integers("axis")
    require(axes or node["axis"] is None)
    return axes, bool(node["keepdims"])


@writes(*_UNARY)
def _write_unary(node: BoundNode) -> Ref:
    name, out = node.name, node.out
    require(node.dtype != BOOL or name in ("any", "all"))
    is_extreme = name in ("reduce_max", "reduce_min")
    # In float64, narrower squares do not overflow.
    require(name != "reduce_norm2" or node.dtype != FLOAT64 or not node.is_fixed("axis"))
    dtype = FLOAT64 if name == "reduce_norm2" else node.dtype
    x = node.tensor("x") if name.startswith("count") else out.cast(node.tensor("x"), dtype)
    given: list[Ref] = []
    if node.is_fixed("axis"):
        axes, keepdims = fixed_axes(node)
    else:
        # Java does not find axes that are a placeholder.
        given = [out.op("identity", [out.vector(node["axis"])], INT64)]
        axes, keepdims = [], node["keepdims"]
    if is_extreme:
        return extreme(out, name, [x, *given], axes, keepdims, x.shape)
    return out.cast(reduction(out, name, [x, *given], axes, keepdims, dtype=dtype), node.dtype)


def extreme(
    out: Emitter, name: str, inputs: list[Ref], axes: list[int], keepdims: bool, shape: Shape | None
) -> Ref:
    """`reduce_max` or `reduce_min`, without the faults of ND4J's."""
    (x, *given), dtype = inputs, inputs[0].dtype

    def reduce(kind: str, y: Ref) -> Ref:
        return reduction(out, kind, [y, *given], axes, keepdims, shape=shape)

    if dtype.kind not in "iu":
        # ND4J's passes over NaN. These terms are NaN at a NaN, and 0 even at an infinity.
        terms = out.op("multiply", [out.op("atan", [x], dtype), out.constant(0, dtype)], dtype)
        return out.op("add", [reduce(name, x), reduce("reduce_sum", terms)], dtype)
    if name == "reduce_min":
        return reduce(name, x)
    # ND4J's maximum is never a dtype's least value, so this is the complement's minimum.
    ones = out.cast(out.constant(-1), dtype)
    least = reduce("reduce_min", out.op("subtract", [ones, x], dtype))
    return out.op("subtract", [ones, least], dtype)


@writes(*_BINARY)
def _write_binary(node: BoundNode) -> Ref:
    x, y = node.operands("x", "y")
    require(x.shape is not None and x.shape == y.shape and node.dtype.kind not in "iub")
    return reduction(node.out, node.name, [x, y], *fixed_axes(node))


@writes("std")
def _write_deviation(node: BoundNode) -> Ref:
    """ND4J's is 0 for too few elements. Its `var` is not written: Java loads it as corrected."""
    (x,), (axes, keepdims) = node.operands("x"), fixed_axes(node)
    shape = x.shape or ()
    sizes = [shape[axis] for axis in axes] if axes and shape else shape
    require(sizes and all(isinstance(size, int) and size > 1 for size in sizes))
    require(node.fixed("ddof") in (0, 1))
    fields = {"biasCorrected": bool(node.fixed("ddof"))}
    return reduction(node.out, "std", [x], axes, keepdims, fields=fields)


map_ops("is_non_decreasing is_strictly_increasing is_numeric_tensor", inputs="#x")
map_op("standardize", inputs="x axis?", ints="*axis")
# ND4J's gradient is wrong along axes, and its `clipbyavgnorm` fails there in float32.
map_op("clipbynorm", floats="limit", ints="*axis", written=False)
map_op("clipbyavgnorm", floats="limit", ints="*axis", written=False)
reads_backward("clipbynorm_bp", "clipbynorm", wrt=[0])
reads_backward("standardize_bp", "standardize", wrt=[0])
map_op("normalize_moments", inputs="count total total_of_squares", floats="shift?", written=False)
# Java cannot put t-SNE's ops in a graph.
map_op("knn_mindistance", inputs="point lowest highest", written=False)
map_op("cell_contains", inputs="centre half_width point", ints="_", written=False)
map_op("barnes_edge_forces", inputs="offsets columns values points", ints="_", written=False)
map_op("barnes_gains", inputs="gains gradient update", written=False)
refuses("barnes_symmetrized", "which Java cannot put in a graph")
