"""Ops that rearrange all the elements of their inputs, or tell their sizes."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from samediff.core.dtypes import BOOL, FLOATS, INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.constants import known_value
from samediff.formats.flatgraph.arrays import COLUMN_MAJOR, ROW_MAJOR
from samediff.formats.flatgraph.bound_node import BoundNode, require
from samediff.formats.flatgraph.call import Call, chosen
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import map_op, map_ops, reads, refuses, writes
from samediff.formats.operands import rank_of


def _has_fixed_axis(node: BoundNode) -> bool:
    return node.is_fixed("axis")


def _tiles_each_axis(node: BoundNode) -> bool:
    shape = node.tensor("x").shape
    if shape is None or not node.is_fixed("repeats"):
        return True
    return len(node.integers("repeats")) == len(shape) and 0 not in node.integers("repeats")


def _needs_no_gradient(node: BoundNode) -> bool:
    """Java cannot differentiate such an op, but can its primitives, which need the ranks."""
    return (
        node.dtype not in FLOATS
        or any(x.type.shape is None for x in node.source.inputs)
        or node.source.outputs[0].type.shape is None
    )


def _squeezes_in_order(node: BoundNode) -> bool:
    """Java's gradient restores the axes one by one, as they are listed."""
    if node.tensor("x").shape is None or not node.is_fixed("axis"):
        return True
    axes = [] if node["axis"] is None else node.integers("axis")
    return len(axes) == 1 or (bool(axes) and axes == sorted(axes) and axes[0] >= 0)


# Importers add a flag that changes no value, such as "in place".
map_ops("shape_of", inputs="#x", ints="_?", bools="_?")
map_ops("size rank", inputs="#x", bools="_?")
map_op("size_at", inputs="#x", ints="axis")
map_op("broadcast_to", inputs="x shape", when=_needs_no_gradient)
map_op("broadcast_dynamic_shape", inputs="x y")
_PERMUTE = map_op(
    "permute transpose", "transpose", inputs="x axes?", vector="axes", ints="*axes", written=False
)
map_op("expand_dims", inputs="x axis?", ints="axis?", prefers_ints=True, when=_has_fixed_axis)
map_op("squeeze", inputs="x axis?", ints="*axis", prefers_ints=True, when=_squeezes_in_order)
map_op("stack parallel_stack", inputs="*inputs", ints="axis?", fields={"axis": "jaxis"})
map_op("reverse reverse_v2", inputs="x axis?", ints="*axis", defaults={"axis": ()})
_TILE = map_op("tile", inputs="x repeats?", ints="*repeats", bools="_?", when=_tiles_each_axis)
map_op("reverse_sequence", inputs="x #lengths", ints="seq_axis batch_axis?")
map_op("invert_permutation", bools="_?")
# An order's code is that of its letter.
_ORDERS = [*[None] * ROW_MAJOR, "C", None, None, "F"]
map_op("flatten", inputs="*inputs", ints="order", codes={"order": _ORDERS}, when=_needs_no_gradient)
map_op("flatten_2d", ints="axis", written=False)


refuses("set_shape", "which changes its input in place")


@writes("transpose")
def _write_transpose(node: BoundNode) -> Ref | list[Ref]:
    """ND4J misreads negative axes."""
    out, x = node.out, node.tensor("x")
    if not node.is_fixed("axes"):
        axes = out.vector(node["axes"])
        axes = out.op("floormod", [axes, out.op("size", [axes], INT64)], INT64)
        return out.op("permute", [x, axes], node.dtype)
    if node["axes"] is None:
        return out.op("transpose", [x], node.dtype)
    listed = node.integers("axes")
    if all(axis >= 0 for axis in listed):
        return _PERMUTE.write(node)
    return out.op("permute", [x], node.dtype, ints=[axis % len(listed) for axis in listed])


@reads("evaluate_reduction_shape")
def _reduced_shape(call: Call) -> Any:
    (shape, axes), (keepdims,) = call.operands(2), call.bools(0, False)
    rank = call.add("size", shape)
    is_kept = call.add("not_equals", call.add("range", rank)[:, None], axes.reshape((-1,)) % rank)
    is_kept = is_kept.all(1)
    return call.add("select", is_kept, shape, 1) if keepdims else shape[is_kept]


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
        # Beside a size of 0, a -1 stands for what the other sizes leave.
        known = shape if isinstance(shape, list) else known_value(shape)
        is_open = known is not None and 0 in known and -1 in known
        return call.add("reshape", x, shape, skip_zeros=is_open)
    return call.add("transpose", call.add("reshape", call.add("transpose", x), shape[::-1]))


@writes("reshape")
def _write_reshape(node: BoundNode) -> Ref:
    out, (x,) = node.out, node.operands("x")
    if not node.is_fixed("shape"):
        return out.op("reshape", [x, out.vector(node["shape"])], node.dtype)
    require(not node["copy_zeros"] or 0 not in node.integers("shape"))
    return out.reshape(x, node.integers("shape"))


@reads("concat", "ParallelConcat")
def _concat(call: Call) -> Any:
    (axis, _), (axis_is_input,) = call.ints(0, 0, 0), call.bools(0, False)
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
    require(node.dtype != BOOL)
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
    require(isinstance(node["sections"], int) and node.dtype != BOOL)
    ints = [node["sections"], *node.integers("axis", 1)]
    fields = {"numSplit": ints[0], "splitDim": ints[1]}
    return node.out.ops("split", [node.tensor("x")], node.dtypes, ints=ints, properties=fields)


@reads("split_v")
def _split_v(call: Call) -> Any:
    """The import from TensorFlow adds the count and the axis again, which the kernel ignores."""
    (x, lengths, given), (axis, *_) = call.operands(2, 1), call.ints(0, 0, 0, 0)
    axis = axis if given is None or call.node.ints else given
    lengths = lengths.astype(INT64)
    # One length may be -1, for all that is left.
    rest = call.add("size_at", x, axis) - call.add("maximum", lengths, 0).sum()
    each = call.add("unstack", call.add("select", lengths < 0, rest, lengths), 0, len(call.dtypes))
    return call.add("split", x, list(itertools.accumulate(each[:-1])), axis)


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
    """The integers are one count, or one for each position, and then the axis."""
    if len(call.inputs) > 1:
        raise UnsupportedError("with its counts as an input, since Java does not save the axis")
    (x,), (*counts, axis) = call.operands(1), call.ints(max(len(call.node.ints), 2))
    if min(counts) < 0 or not any(counts):
        raise UnsupportedError(f"with the counts {counts}")
    if len(counts) == 1:
        positions = call.add("range", call.add("size_at", x, axis) * counts[0]) // counts[0]
    else:
        ends = call.add("identity", np.cumsum(counts))
        positions = (call.add("range", ends[-1])[:, None] >= ends).sum(1)
    return call.add("gather", x, positions, axis)
