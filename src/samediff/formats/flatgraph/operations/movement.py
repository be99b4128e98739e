"""Shapes, gathers and scatters."""

from __future__ import annotations

import itertools
from typing import Any

from samediff.core.dtypes import INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.arrays import COLUMN_MAJOR, ROW_MAJOR
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, chosen
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import map_op, map_ops, reads, writes
from samediff.formats.operands import rank_of


def _has_fixed_axis(node: BoundNode) -> bool:
    return node.is_fixed("axis")


def _lacks_a_rank(node: BoundNode) -> bool:
    return any(x.type.shape is None for x in node.source.inputs)


def _tiles_each_axis(node: BoundNode) -> bool:
    shape = node.tensor("x").shape
    if shape is None or not node.is_fixed("repeats"):
        return True
    return len(node.integers("repeats")) == len(shape)


map_ops("shape_of", inputs="#x", ints="_?")
map_ops("size rank", inputs="#x")
map_op("size_at", inputs="#x", ints="axis")
map_op("broadcast_to", inputs="x shape")
map_op("broadcast_dynamic_shape", inputs="x y")
map_op("permute transpose", "transpose", inputs="x axes?", ints="*axes")
map_op("expand_dims", inputs="x axis?", ints="axis?", prefers_ints=True, when=_has_fixed_axis)
map_op("squeeze", inputs="x axis?", ints="*axis", prefers_ints=True)
map_op("stack parallel_stack", inputs="*inputs", ints="axis?", fields={"axis": "jaxis"})
map_op("reverse", inputs="x axis?", ints="*axis", defaults={"axis": ()})
_TILE = map_op("tile", inputs="x repeats?", ints="*repeats", when=_tiles_each_axis)
map_op("reverse_sequence", inputs="x #lengths", ints="seq_axis batch_axis?")
map_op("invert_permutation")
# An order's code is that of its letter.
_ORDERS = [*[None] * ROW_MAJOR, "C", None, None, "F"]
map_op("flatten", inputs="*inputs", ints="order", codes={"order": _ORDERS})
map_op("flatten_2d", ints="axis", written=False)
map_op("gather_nd", inputs="x #indices", bools="_?")
map_op("scatter_nd", inputs="#indices updates shape", bools="_? _?")
map_op("dynamic_partition", inputs="x #partitions", ints="num_partitions")
map_op("embedding_lookup", inputs="table #indices", ints="_", written=False)
for _name in ("add", "sub", "mul", "div", "max", "min", "upd", "nd_add", "nd_update"):
    # The flags ask for a lock and for checked indices. Primitives are preferred, since they
    # broadcast the updates and take negative indices.
    map_op(f"scatter_{_name}", inputs="x #indices updates", bools="_? _?", when=_lacks_a_rank)


@reads("scatter_nd_sub")
def _scatter_nd_sub(call: Call) -> Any:
    return call.add("scatter_nd_update", *call.operands(3), mode="sub")


@reads("scatter_update")
def _scatter_along(call: Call) -> Any:
    """The integers are a mode, and two lists after their counts: the other axes, and indices."""
    (x, updates), (mode, count, *rest) = call.operands(2), call.node.ints
    mode = chosen(("add", "sub", "mul", "div", "rsub", "rdiv", "update"), mode, "mode")
    axes = set(range(rank_of(x))) - {axis % rank_of(x) for axis in rest[:count]}
    if len(axes) != 1:
        raise UnsupportedError(f"along the axes {sorted(axes)}")
    return call.add("scatter_update_along", x, updates, rest[count + 1 :], *axes, mode=mode)


@reads("identity_n")
def _identities(call: Call) -> Any:
    return tuple(call.inputs)


@reads("shapes_of")
def _shapes(call: Call) -> Any:
    return tuple(call.add("shape_of", x) for x in call.inputs)


@reads("assign")
def _assign(call: Call) -> Any:
    target, value = call.operands(2)
    return call.add("broadcast_to", value.astype(target.dtype), call.add("shape_of", target))


@reads("reshapeas")
def _reshape_as(call: Call) -> Any:
    x, like = call.operands(2)
    return call.add("reshape", x, call.add("shape_of", like))


@reads("reshape")
def _reshape(call: Call) -> Any:
    (x, shape), sizes = call.operands(1, 1), list(call.node.ints)
    order = -sizes.pop(0) if sizes and -sizes[0] in (ROW_MAJOR, COLUMN_MAJOR) else ROW_MAJOR
    shape = sizes if shape is None else shape
    if order == ROW_MAJOR:
        return call.add("reshape", x, shape)
    return call.add("transpose", call.add("reshape", call.add("transpose", x), shape[::-1]))


@writes("reshape")
def _write_reshape(node: BoundNode) -> Ref:
    out, (x,) = node.out, node.operands("x")
    if not node.is_fixed("shape"):
        return out.op("reshape", [x, out.vector(node["shape"])], node.dtype)
    require(not node["copy_zeros"] or 0 not in node.integers("shape"))
    return out.reshape(x, node.integers("shape"))


@reads("concat")
def _concat(call: Call) -> Any:
    (axis,), (axis_is_input,) = call.ints(0, 0), call.bools(0, False)
    parts, axis = (call.inputs[:-1], call.inputs[-1]) if axis_is_input else (call.inputs, axis)
    # ND4J joins scalars as vectors of one, and skips empty arrays of any rank.
    parts = [x.reshape((1,)) if x.ndim == 0 else x for x in parts]
    return call.add("concat", [x for x in parts if x.shape != (0,)] or parts, axis)


@writes("concat")
def _write_concat(node: BoundNode) -> Ref:
    out, (axis,) = node.out, node.integers("axis", 1)
    return out.concat([out.cast(x, node.dtype) for x in node["inputs"]], axis)


@reads("unstack")
def _unstack(call: Call) -> Any:
    return call.add("unstack", *call.operands(1), call.ints(1, 0)[0], len(call.dtypes))


@writes("unstack")
def _write_unstack(node: BoundNode) -> list[Ref]:
    (axis,), count = node.integers("axis", 1), node["num"] or len(node.dtypes)
    fields = {"jaxis": axis, "num": count}
    return node.out.ops("unstack", [node.tensor("x")], node.dtypes, ints=[axis], properties=fields)


@reads("split")
def _split(call: Call) -> Any:
    (x, other), (count, axis) = call.operands(1, 1), call.ints(1, None)
    if other is not None and x.ndim == 0:
        x, other = other, x
    return call.add("split", x, count, axis if axis is not None else 0 if other is None else other)


@writes("split")
def _write_split(node: BoundNode) -> list[Ref]:
    require(isinstance(node["sections"], int))
    ints = [node["sections"], *node.integers("axis", 1)]
    fields = {"numSplit": ints[0], "splitDim": ints[1]}
    return node.out.ops("split", [node.tensor("x")], node.dtypes, ints=ints, properties=fields)


@reads("split_v")
def _split_v(call: Call) -> Any:
    (x, lengths, given), (axis, _) = call.operands(2, 1), call.ints(0, 0, 0)
    axis = axis if given is None or call.node.ints else given
    lengths = lengths.astype(INT64)
    # One length may be -1, for all that is left.
    rest = call.add("size_at", x, axis) - call.add("maximum", lengths, 0).sum()
    each = call.add("unstack", call.add("select", lengths < 0, rest, lengths), 0, len(call.dtypes))
    return call.add("split", x, list(itertools.accumulate(each[:-1])), axis)


@reads("gather")
def _gather(call: Call) -> Any:
    (x, indices, given), (axis, *listed) = call.operands(1, 2), call.node.ints or [0]
    if indices is None:
        indices = listed[0] if len(listed) == 1 else listed
    return call.add("gather", x, indices, axis if given is None else given)


@writes("gather")
def _write_gather(node: BoundNode) -> Ref:
    """ND4J has no negative indices."""
    out, x, (axis,) = node.out, node.tensor("x"), node.integers("axis", 1)
    indices = node["indices"] if isinstance(node["indices"], Ref) else out.constant(node["indices"])
    if indices.known is None or (indices.known < 0).any():
        # As primitives, fixed indices stay fixed, and so may the sizes that they pick.
        require(indices.known is None or x.shape is None)
        indices, length = out.cast(indices, INT64), out.op("size_at", [x], INT64, ints=[axis])
        # -1 for a negative index, and 0 for others.
        below = out.op("minimum", [out.op("sign", [indices], INT64), out.constant(0)], INT64)
        indices = out.op("subtract", [indices, out.op("multiply", [below, length], INT64)], INT64)
    return out.gather(x, indices, axis)


@reads("dynamic_stitch")
def _stitch(call: Call) -> Any:
    half = len(call.inputs) // 2
    return call.add("dynamic_stitch", call.inputs[:half], call.inputs[half:])


@writes("dynamic_stitch")
def _write_stitch(node: BoundNode) -> Ref:
    indices = [node.out.cast(x, INT64) for x in node["indices"]]
    data = [node.out.cast(x, node.dtype) for x in node["data"]]
    return node.out.op("dynamic_stitch", indices + data, node.dtype)


_PAD_MODES = ("constant", "reflect", "symmetric")


@reads("pad", "mirror_pad")
def _pad(call: Call) -> Any:
    (x, padding, given), (value,) = call.operands(2, 1), call.floats(0, None)
    modes = _PAD_MODES[call.op_type == "mirror_pad" :]
    mode, value = chosen(modes, call.ints(1)[0], "mode"), value if given is None else given
    return call.add("pad", x, padding, mode, value if mode == "constant" else None)


@writes("pad")
def _write_pad(node: BoundNode) -> Ref:
    out, padding, mode = node.out, node["padding"], node["mode"]
    if node.is_fixed("padding"):
        padding = out.constant(node.fixed("padding"))
        require(padding.known is not None and (padding.known >= 0).all())
        shape = node.tensor("x").shape
        require(shape is None or padding.shape == (len(shape), 2))
    require(isinstance(padding, Ref) and len(padding.shape or ()) == 2)
    # ND4J mirrors no further than the array reaches, where primitives reflect again.
    require(mode == "constant" or (mode in _PAD_MODES and node.tensor("x").shape is None))
    inputs = [*node.operands("x"), padding, *node.operands("constant")]
    return out.op("pad", inputs, node.dtype, ints=[_PAD_MODES.index(mode)])


@reads("tile")
def _tile(call: Call) -> Any:
    """The integer arguments win over an input, if there is one for each axis."""
    x, repeats = call.operands(1, 1)
    if repeats is not None and call.node.ints and len(call.node.ints) == rank_of(x):
        return call.add("tile", x, call.node.ints)
    return _TILE.read(call)


@reads("roll")
def _roll(call: Call) -> Any:
    x, shift, axes = call.operands(1, 2)
    if shift is None:
        shift, *axes = call.node.ints or call.ints(1)
    return call.add("roll", x, shift, None if isinstance(axes, list) and not axes else axes)


@reads("meshgrid")
def _meshgrid(call: Call) -> Any:
    return call.add("meshgrid", call.inputs, indexing="xy" if call.ints(0, 1)[0] else "ij")


@reads("repeat")
def _repeat(call: Call) -> Any:
    (x,), (count, axis) = call.operands(1), call.ints(2)
    if count < 1:
        raise UnsupportedError(f"with the count {count}")
    positions = call.add("range", call.add("size_at", x, axis) * count) // count
    return call.add("gather", x, positions, axis)
