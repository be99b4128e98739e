"""Reductions, running totals and segments."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, INT32
from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.call import ALL_AXES, Call
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.elementwise import matches
from samediff.formats.flatgraph.operations.table import reads, refuses, row, rows, writes
from samediff.formats.flatgraph.use import Use, require

_OF_ONE = (
    *("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_mean", "reduce_sqnorm"),
    *("reduce_norm1", "reduce_norm2", "reduce_normmax", "asum", "amax", "amin", "amean"),
    *("any", "all", "countNonZero", "countZero"),
)
_OF_TWO = ("manhattan", "euclidean", "cosinesimilarity", "cosinedistance", "dot", "jaccarddistance")
# Upstream's differ at 0 or between its releases, so these are written as primitives.
_ONLY_READ = ("entropy", "logentropy", "reduce_logsumexp", "zero_fraction")

refuses("shannonentropy", "which older releases take of the squares, and not in bits")
refuses("confusion_matrix", "in which older releases do not add up the examples")


@reads(*_OF_ONE, *_ONLY_READ, "reduce_norm_max")
def _of_one(call: Call) -> Any:
    axes = call.reduced_axes()
    return call.add(call.node.op_name.replace("norm_max", "normmax"), call.inputs[0], **axes)


@reads("moments")
def _moments(call: Call) -> Any:
    """Unlike other reductions, it reads an input of axes only if it has no integer arguments."""
    return _of_one(replace(call, inputs=call.inputs[:1]) if call.node.ints else call)


@reads(*_OF_TWO, "hammingdistance")
def _of_two(call: Call) -> Any:
    axes = call.reduced_axes(2)
    return call.add(call.node.op_name, *call.inputs[:2], **axes)


@reads("var", "std")
def _spread(call: Call) -> Any:
    axes, ddof = call.reduced_axes(), int(call.field("biasCorrected", False))
    return call.add(call.node.op_name, call.inputs[0], ddof=ddof, **axes)


@reads("hasnan", "hasinf")
def _has(call: Call) -> Any:
    axes = call.reduced_axes()
    return call.add("any", call.add(call.node.op_name.replace("has", "is"), call.inputs[0]), **axes)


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
    axes, name = _one_axis(call), call.node.op_name
    if name in ("argmax", "argmin") and call.reduced_axes()["axis"] is None:
        # With no axes, upstream gives a scalar whatever the flag says.
        axes["keepdims"] = False
    stem = "ia" if name.endswith(("amax", "amin")) else "arg"
    return call.add(stem + name[-3:], call.inputs[0], **axes)


@reads("first_index", "last_index")
def _first(call: Call) -> Any:
    axes = _one_axis(call)
    return call.add(
        call.node.op_name, matches(call, call.inputs[0], *call.floats(3)), "neq", **axes
    )


@reads("ismax")
def _is_max(call: Call) -> Any:
    axis = _one_axis(call)["axis"]
    return call.add("ismax", call.inputs[0], axis)


def reduction(
    out: Emitter, name: str, inputs: list[Ref], axes: list[int], keepdims: bool, **more: Any
) -> Ref:
    """A legacy reduction over these axes, or over all if there are none."""
    dimensions = axes or [ALL_AXES]
    fields = {
        "keepDims": keepdims,
        "isEmptyReduce": False,
        "dimensionz": np.array(dimensions, INT32),
    }
    return out.op(
        name,
        inputs,
        more.get("dtype", inputs[0].dtype),
        dimensions=dimensions,
        bools=[keepdims, True] if len(inputs) == 1 and "fields" not in more else [],
        properties=fields | more.get("fields", {}),
    )


def _axes(use: Use) -> tuple[list[int], bool]:
    axes = [] if use["axis"] is None else use.integers("axis")
    require(axes or use["axis"] is None)
    return axes, bool(use["keepdims"])


@writes(*_OF_ONE)
def _write_of_one(use: Use) -> Ref:
    name, out = use.node.definition.name, use.out
    require(use.dtype != BOOL or name in ("any", "all"))
    x = use.tensor("x") if name.startswith("count") else out.cast(use.tensor("x"), use.dtype)
    if use.is_fixed("axis"):
        return reduction(out, name, [x], *_axes(use), dtype=use.dtype)
    return reduction(out, name, [x, out.vector(use["axis"])], [], use["keepdims"], dtype=use.dtype)


@writes(*_OF_TWO)
def _write_of_two(use: Use) -> Ref:
    x, y = use.operands("x", "y")
    require(x.shape is not None and x.shape == y.shape and use.dtype.kind not in "iub")
    return reduction(use.out, use.node.definition.name, [x, y], *_axes(use))


@writes("var", "std")
def _write_spread(use: Use) -> Ref:
    require(use.fixed("ddof") in (0, 1))
    name, fields = use.node.definition.name, {"biasCorrected": bool(use.fixed("ddof"))}
    return reduction(use.out, name, use.operands("x"), *_axes(use), fields=fields)


@writes("argmax", "argmin")
def _write_position(use: Use) -> Ref:
    (axes, keepdims), name = _axes(use), use.node.definition.name
    require(axes or not keepdims)
    return use.out.op(name, [use.tensor("x")], use.dtype, ints=axes, bools=[keepdims])


@reads("cumsum", "cumprod")
def _cumulative(call: Call) -> Any:
    (x, given), (exclusive, reverse, axis) = call.operands(1, 1), call.ints(2, None)
    axis = axis if given is None else given
    made = call.add(call.node.op_name, x, axis, exclusive=bool(exclusive), reverse=bool(reverse))
    return made if axis is not None else call.add("reshape", made, call.add("shape_of", x))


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
    counts = call.node.op_name != "unique"
    return call.add(
        "unique", *call.operands(1), sorted=False, return_inverse=True, return_counts=counts
    )


@writes("unique")
def _write_unique(use: Use) -> list[Ref]:
    require(len(use.tensor("x").shape or ()) == 1 and not use["sorted"] and use["return_inverse"])
    name = "unique_with_counts" if use["return_counts"] else "unique"
    return use.out.ops(name, [use.tensor("x")], use.dtypes)


for _kind in ("sum", "prod", "max", "min", "mean"):
    row(f"segment_{_kind}", inputs="data #segment_ids")
for _kind in ("sum", "prod", "max", "min", "mean", "sqrt_n"):
    row(f"unsorted_segment_{_kind}", inputs="data #segment_ids num_segments?", ints="num_segments?")
rows("is_non_decreasing is_strictly_increasing is_numeric_tensor", inputs="#x")
row("standardize", inputs="x axis?", ints="*axis")
row("clipbynorm", floats="limit", ints="*axis")
row("clipbyavgnorm", floats="limit", ints="*axis")
row("normalize_moments", inputs="count total total_of_squares", floats="shift?", written=False)
row("listdiff", inputs="x y")
row("knn_mindistance", inputs="point lowest highest")
row("cell_contains", inputs="centre half_width point", ints="_", written=False)
row("barnes_edge_forces", inputs="offsets columns values points", ints="_", written=False)
row("barnes_gains", inputs="gains gradient update", written=False)
