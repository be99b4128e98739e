"""Gathers and scatters."""

from __future__ import annotations

from typing import Any

from samediff.core.dtypes import INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, chosen
from samediff.formats.flatgraph.emitter import Emitter, Ref
from samediff.formats.flatgraph.operations.table import map_op, reads, refuses, writes
from samediff.formats.operands import rank_of


def _lacks_a_rank(node: BoundNode) -> bool:
    """Else primitives are preferred, since they broadcast updates and take negative indices."""
    return any(x.type.shape is None for x in node.source.inputs)


map_op("gather_nd", inputs="x #indices", bools="_?", when=_lacks_a_rank)
map_op("scatter_nd", inputs="#indices updates shape", bools="_? _?", when=_lacks_a_rank)
map_op("dynamic_partition", inputs="x #partitions", ints="num_partitions")
map_op("embedding_lookup", inputs="table #indices", ints="_", written=False)
for _name in ("add", "sub", "mul", "div", "max", "min", "nd_add", "nd_update"):
    # The flags ask for a lock and for checked indices.
    map_op(f"scatter_{_name}", inputs="x #indices updates", bools="_? _?", when=_lacks_a_rank)
_UPDATE = map_op("scatter_upd", inputs="x #indices updates", bools="_? _?", written=False)
refuses("where_np", "which Java cannot put in a graph")
refuses("choose", "which Java cannot put in a graph")


@writes("scatter_upd")
def _write_update(node: BoundNode) -> Ref:
    """Java has no class for `scatter_upd`."""
    require(_lacks_a_rank(node))
    out, (x, updates) = node.out, node.operands("x", "updates")
    indices = out.index_vectors(_from_the_start(out, x, node["indices"], 0))
    return out.op("scatter_nd_update", [x, indices, updates], node.dtype, bools=[True])


@reads("compat_sparse_to_dense")
def _sparse_to_dense(call: Call) -> Any:
    indices, shape, values, default = call.operands(3, 1)
    if call.dtype not in (None, values.dtype):
        raise UnsupportedError("whose result is declared with the type of its indices")
    background = call.add("fill", shape, 0 if default is None else default, values.dtype)
    return call.add("scatter_nd_update", background, indices, values)


@reads("scatter_nd_sub")
def _scatter_nd_sub(call: Call) -> Any:
    return call.add("scatter_nd_update", *call.operands(3), mode="sub")


@reads("scatter_update")
def _scatter_along(call: Call) -> Any:
    """The integers are a mode, and two lists after their counts: the other axes, and indices.

    Java's `scatterUpdate` has this name too, but the inputs of `scatter_upd`.
    """
    if len(call.inputs) == 3:
        return _UPDATE.read(call)
    (x, updates), (mode, count, *rest) = call.operands(2), call.ints(max(len(call.node.ints), 2))
    mode = chosen(("add", "sub", "mul", "div", "rsub", "rdiv", "update"), mode, "mode")
    axes = set(range(rank_of(x))) - {axis % rank_of(x) for axis in rest[:count]}
    if len(axes) != 1:
        raise UnsupportedError(f"along the axes {sorted(axes)}")
    return call.add("scatter_update_along", x, updates, rest[count + 1 :], *axes, mode=mode)


@reads("gather")
def _gather(call: Call) -> Any:
    (x, indices, given), (axis, *listed) = call.operands(1, 2), call.node.ints or [0]
    if indices is None:
        indices = listed[0] if len(listed) == 1 else listed
    return call.add("gather", x, indices, axis if given is None else given)


@writes("gather")
def _write_gather(node: BoundNode) -> Ref:
    out, x, (axis,) = node.out, node.tensor("x"), node.integers("axis", 1)
    indices = node["indices"] if isinstance(node["indices"], Ref) else out.constant(node["indices"])
    # As primitives, fixed indices stay fixed, and so may the sizes that they pick.
    require(indices.known is None or (indices.known >= 0).all() or x.shape is None)
    axis = axis % len(x.shape) if x.shape else axis
    result = out.gather(x, _from_the_start(out, x, indices, axis), axis)
    if axis or x.shape is None or len(indices.shape or ()) < 2:
        return result
    # ND4J drops axes where a matrix holds only one index.
    parts = [(indices, i) for i in range(len(indices.shape or ()))]
    parts += [(x, i) for i in range(1, len(x.shape))]
    shape = [out.op("size_at", [each], INT64, ints=[i]) for each, i in parts]
    return out.op("reshape", [result, out.op("stack", shape, INT64, ints=[0])], x.dtype)


def _from_the_start(out: Emitter, x: Ref, given: Any, axis: int) -> Ref:
    """ND4J has no negative indices."""
    indices = given if isinstance(given, Ref) else out.constant(given)
    if indices.known is not None and (indices.known >= 0).all():
        return indices
    signed, length = out.cast(indices, INT64), out.op("size_at", [x], INT64, ints=[axis])
    # -1 for a negative index, and 0 for others.
    below = out.op("minimum", [out.op("sign", [signed], INT64), out.constant(0)], INT64)
    result = out.op("subtract", [signed, out.op("multiply", [below, length], INT64)], INT64)
    result.shape = indices.shape
    return result


@reads("dynamic_stitch")
def _stitch(call: Call) -> Any:
    half = len(call.inputs) // 2
    return call.add("dynamic_stitch", call.inputs[:half], call.inputs[half:])


@writes("dynamic_stitch")
def _write_stitch(node: BoundNode) -> Ref:
    indices = [node.out.cast(x, INT64) for x in node["indices"]]
    data = [node.out.cast(x, node.dtype) for x in node["data"]]
    # Without Java's fields, its gradient throws. With them, it is wrong unless indices ascend.
    return node.out.op("dynamic_stitch", indices + data, node.dtype)
