"""Running totals and segments."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import BOOL, INT64
from samediff.formats.backward import vjp
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.reductions import merge_axes, reduction
from samediff.formats.flatgraph.operations.table import map_op, reads, reads_backward, writes

_KINDS = ("sum", "prod", "max", "min", "mean")
_UNSORTED = [f"unsorted_segment_{x}" for x in (*_KINDS, "sqrt_n")]


@reads("cumsum", "cumprod")
def _cumulative(call: Call) -> Any:
    """Over several axes, it runs through their elements in row-major order."""
    (x, given), (exclusive, reverse, _) = (
        call.operands(1, 1),
        call.ints(2, *call.node.ints[2:], 0)[:3],
    )
    axes, flags = call.node.ints[2:], {"exclusive": bool(exclusive), "reverse": bool(reverse)}
    if given is not None or len(set(axes)) == 1:
        return call.add(call.op_type, x, axes[0] if given is None else given, **flags)
    if not axes:
        return call.add("reshape", call.add(call.op_type, x, **flags), call.add("shape_of", x))
    merged, restore = merge_axes(call, x, axes)
    return restore(call.add(call.op_type, merged, -1, **flags))


reads_backward("cumsum_bp", "cumsum", wrt=[0])
reads_backward("cumprod_bp", "cumprod", wrt=[0])


for _kind in _KINDS:
    map_op(f"segment_{_kind}", inputs="data #segment_ids", written=False)
for _name in _UNSORTED:
    map_op(_name, inputs="data #segment_ids num_segments?", ints="num_segments?", written=False)


@writes(*(f"segment_{x}" for x in _KINDS), *_UNSORTED)
def _write_segments(node: BoundNode) -> Ref:
    out, name, (data,), ids = node.out, node.name, node.operands("data"), node.tensor("segment_ids")
    require(data.shape is not None and len(ids.shape or ()) == 1 and node.dtype != BOOL)
    shape, counts, ints = data.shape or (), [], []
    if name in _UNSORTED and node["num_segments"] is not None:
        if node.is_fixed("num_segments"):
            ints = node.integers("num_segments", 1)
        else:
            counts = [out.scalar(node["num_segments"])]
    elif name in _UNSORTED or name == "segment_mean":
        # ND4J's sorted mean is 0 for a single row.
        name = name if name in _UNSORTED else "unsorted_segment_mean"
        last = reduction(out, "reduce_max", [out.cast(ids, INT64)], [], keepdims=False)
        counts = [out.op("add", [last, out.constant(1)], INT64)]
    # ND4J takes a row or a column for a vector, and loses a vector's first sorted segment.
    is_matrix = len(shape) == 2 and all(isinstance(size, int) and size > 1 for size in shape)
    is_safe = is_matrix or (len(shape) == 1 and name in _UNSORTED)
    added = range(0) if is_safe else range(len(shape), 3)
    if added:
        sizes = [out.op("shape_of", [data], INT64), out.constant([1] * len(added))]
        data = out.op("reshape", [data, out.concat(sizes, 0)], node.dtype)
    result = out.op(name, [data, ids, *counts], node.dtype, ints=ints)
    for axis in reversed(added):
        fields = {"squeezeDims": [axis]}
        result = out.op("squeeze", [result], node.dtype, ints=[axis], properties=fields)
    return result


@reads(*(f"segment_{x}_bp" for x in _KINDS))
@reads(*(f"{x}_bp" for x in _UNSORTED))
def _segment_backward(call: Call) -> Any:
    """The second result only stands in for a gradient of the segment ids."""
    data, ids, grad = call.operands(3)
    name, count = call.op_type.removesuffix("_bp"), call.add("size_at", grad, 0)
    (gradient,) = vjp(lambda x: call.add(name, x, ids, count).astype(grad.dtype), grad, data)
    return gradient, call.add("identity", ids)
