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


@writes(*(f"segment_{x}" for x in _KINDS))
def _write_segments(node: BoundNode) -> Ref:
    out, (data,), ids = node.out, node.operands("data"), node.tensor("segment_ids")
    require(data.shape is not None and node.dtype != BOOL)
    if node.name == "segment_mean":
        # ND4J's gives 0 for a single row.
        last = reduction(out, "reduce_max", [out.cast(ids, INT64)], [], keepdims=False)
        count = out.op("add", [last, out.constant(1)], INT64)
        return out.op("unsorted_segment_mean", [data, ids, count], node.dtype)
    # In a vector, a row or a column, ND4J leaves out a first segment of one element.
    added = range(len(data.shape or ()), 3)
    for axis in added:
        data = out.op("expand_dims", [data], node.dtype, ints=[axis], properties={"jaxis": axis})
    result = out.op(node.name, [data, ids], node.dtype)
    for axis in reversed(added):
        fields = {"squeezeDims": [axis]}
        result = out.op("squeeze", [result], node.dtype, ints=[axis], properties=fields)
    return result


for _kind in (*_KINDS, "sqrt_n"):
    map_op(
        f"unsorted_segment_{_kind}", inputs="data #segment_ids num_segments?", ints="num_segments?"
    )


@reads(*(f"segment_{x}_bp" for x in _KINDS))
@reads(*(f"unsorted_segment_{x}_bp" for x in (*_KINDS, "sqrt_n")))
def _segment_backward(call: Call) -> Any:
    """The second result only stands in for a gradient of the segment ids."""
    data, ids, grad = call.operands(3)
    name, count = call.op_type.removesuffix("_bp"), call.add("size_at", grad, 0)
    (gradient,) = vjp(lambda x: call.add(name, x, ids, count).astype(grad.dtype), grad, data)
    return gradient, call.add("identity", ids)
