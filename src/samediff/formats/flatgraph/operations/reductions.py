"""Reductions, running totals and segments."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, INT32
from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import ALL_AXES, Call
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.elementwise import matches
from samediff.formats.flatgraph.operations.table import (
    map_op,
    map_ops,
    reads,
    reads_backward,
    refuses,
    writes,
)

_UNARY = (
    *("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_mean", "reduce_sqnorm"),
    *("reduce_norm1", "reduce_norm2", "reduce_normmax", "asum", "amax", "amin", "amean"),
    *("any", "all", "countNonZero", "countZero"),
)
_BINARY = ("manhattan", "euclidean", "cosinesimilarity", "cosinedistance", "dot", "jaccarddistance")
# ND4J's differ at 0 or between its releases, so these are written as primitives.
_ONLY_READ = ("entropy", "logentropy", "reduce_logsumexp", "zero_fraction")

refuses("shannonentropy", "which older releases take of the squares, and not in bits")
refuses("confusion_matrix", "in which older releases do not add up the examples")


@reads(*_UNARY, *_ONLY_READ, "reduce_norm_max")
def _unary(call: Call) -> Any:
    axes = call.reduced_axes()
    return call.add(call.op_type.replace("norm_max", "normmax"), call.inputs[0], **axes)


@reads("moments")
def _moments(call: Call) -> Any:
    """Unlike other reductions, `moments` reads an axes input only without integer arguments."""
    return _unary(replace(call, inputs=call.inputs[:1]) if call.node.ints else call)


@reads(*_BINARY, "hammingdistance")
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


def _one_axis(call: Call) -> dict[str, Any]:
    found = call.reduced_axes()
    axis = found["axis"]
    if isinstance(axis, tuple) and len(axis) != 1:
        if len(axis) != call.inputs[0].ndim:
            raise UnsupportedError(f"over the axes {axis}")
        found["axis"] = None
    return found


@reads("argmax", "argmin", "imax", "imin", "iamax", "iamin", "argamax", "argamin")
def _position(call: Call) -> Any:
    axes, name = _one_axis(call), call.op_type
    if name in ("argmax", "argmin") and call.reduced_axes()["axis"] is None:
        # With no axes, ND4J gives a scalar whatever the flag says.
        axes["keepdims"] = False
    stem = "ia" if name.endswith(("amax", "amin")) else "arg"
    return call.add(stem + name[-3:], call.inputs[0], **axes)


@reads("first_index", "last_index")
def _first(call: Call) -> Any:
    axes = _one_axis(call)
    return call.add(call.op_type, matches(call, call.inputs[0], *call.floats(3)), "neq", **axes)


@reads("ismax")
def _is_max(call: Call) -> Any:
    axis = _one_axis(call)["axis"]
    return call.add("ismax", call.inputs[0], axis)


def reduction(
    out: Emitter, name: str, inputs: list[Ref], axes: list[int], keepdims: bool, **more: Any
) -> Ref:
    """A legacy reduction over these axes, or over all if there are none.

    `more` may hold the `dtype` of the result, and further `fields` of Java's op.
    """
    listed, dtype = axes or [ALL_AXES], more.get("dtype", inputs[0].dtype)
    fields = {"keepDims": keepdims, "isEmptyReduce": False, "dimensionz": np.array(listed, INT32)}
    fields |= more.get("fields", {})
    bools = [keepdims, True] if len(inputs) == 1 and "fields" not in more else []
    return out.op(name, inputs, dtype, dimensions=listed, bools=bools, properties=fields)


def _axes(node: BoundNode) -> tuple[list[int], bool]:
    axes = [] if node["axis"] is None else node.integers("axis")
    require(axes or node["axis"] is None)
    return axes, bool(node["keepdims"])


@writes(*_UNARY)
def _write_unary(node: BoundNode) -> Ref:
    name, out = node.name, node.out
    require(node.dtype != BOOL or name in ("any", "all"))
    x = node.tensor("x") if name.startswith("count") else out.cast(node.tensor("x"), node.dtype)
    if node.is_fixed("axis"):
        return reduction(out, name, [x], *_axes(node), dtype=node.dtype)
    axes = out.vector(node["axis"])
    return reduction(out, name, [x, axes], [], node["keepdims"], dtype=node.dtype)


@writes(*_BINARY)
def _write_binary(node: BoundNode) -> Ref:
    x, y = node.operands("x", "y")
    require(x.shape is not None and x.shape == y.shape and node.dtype.kind not in "iub")
    return reduction(node.out, node.name, [x, y], *_axes(node))


@writes("var", "std")
def _write_variance(node: BoundNode) -> Ref:
    require(node.fixed("ddof") in (0, 1))
    name, fields = node.name, {"biasCorrected": bool(node.fixed("ddof"))}
    return reduction(node.out, name, node.operands("x"), *_axes(node), fields=fields)


@writes("argmax", "argmin")
def _write_position(node: BoundNode) -> Ref:
    (axes, keepdims), name = _axes(node), node.name
    require(axes or not keepdims)
    return node.out.op(name, [node.tensor("x")], node.dtype, ints=axes, bools=[keepdims])


@reads("cumsum", "cumprod")
def _cumulative(call: Call) -> Any:
    (x, given), (exclusive, reverse, axis) = call.operands(1, 1), call.ints(2, None)
    axis = axis if given is None else given
    result = call.add(call.op_type, x, axis, exclusive=bool(exclusive), reverse=bool(reverse))
    return result if axis is not None else call.add("reshape", result, call.add("shape_of", x))


@reads("top_k")
def _top_k(call: Call) -> Any:
    (x, k), ints = call.operands(1, 1), call.ints(0, 1, 1)
    # Java's older releases give `sorted` and then k, where libnd4j takes the first for k.
    if k is None and len(call.node.ints) == 2:
        raise UnsupportedError("with two integer arguments")
    if not (call.node.bools or ints[(k is None) :])[0]:
        raise UnsupportedError("without sorting")
    return call.add("top_k", x, ints[0] if k is None else k)


@reads("unique", "unique_with_counts")
def _unique(call: Call) -> Any:
    (x,), counts = call.operands(1), call.op_type != "unique"
    return call.add("unique", x, sorted=False, return_inverse=True, return_counts=counts)


@writes("unique")
def _write_unique(node: BoundNode) -> list[Ref]:
    x = node.tensor("x")
    require(len(x.shape or ()) == 1 and not node["sorted"] and node["return_inverse"])
    name = "unique_with_counts" if node["return_counts"] else "unique"
    return node.out.ops(name, [x], node.dtypes)


for _kind in ("sum", "prod", "max", "min", "mean"):
    map_op(f"segment_{_kind}", inputs="data #segment_ids")
for _kind in ("sum", "prod", "max", "min", "mean", "sqrt_n"):
    map_op(
        f"unsorted_segment_{_kind}", inputs="data #segment_ids num_segments?", ints="num_segments?"
    )
map_ops("is_non_decreasing is_strictly_increasing is_numeric_tensor", inputs="#x")
map_op("standardize", inputs="x axis?", ints="*axis")
map_ops("clipbynorm clipbyavgnorm", floats="limit", ints="*axis")
map_op("normalize_moments", inputs="count total total_of_squares", floats="shift?", written=False)
map_op("listdiff", inputs="x y")
map_op("knn_mindistance", inputs="point lowest highest")
map_op("cell_contains", inputs="centre half_width point", ints="_", written=False)
map_op("barnes_edge_forces", inputs="offsets columns values points", ints="_", written=False)
map_op("barnes_gains", inputs="gains gradient update", written=False)
for _name in ("cumsum", "cumprod", "clipbynorm", "standardize"):
    reads_backward(f"{_name}_bp", _name, wrt=[0])
