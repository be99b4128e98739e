"""Shapes, gathers and scatters."""

from __future__ import annotations

import itertools
from typing import Any

from samediff.core.dtypes import INT64
from samediff.core.errors import UnsupportedError
from samediff.formats.flatgraph.arrays import COLUMN_MAJOR, ROW_MAJOR
from samediff.formats.flatgraph.call import Call, chosen, rank_of
from samediff.formats.flatgraph.emitter import Ref
from samediff.formats.flatgraph.operations.table import reads, row, rows, writes
from samediff.formats.flatgraph.use import Use, require

rows("shape_of", inputs="#x", ints="_?")
rows("size rank", inputs="#x")
row("size_at", inputs="#x", ints="axis")
row("broadcast_to", inputs="x shape")
row("broadcast_dynamic_shape", inputs="x y")
row("permute transpose", "transpose", inputs="x axes?", ints="*axes")
row(
    "expand_dims",
    inputs="x axis?",
    ints="axis?",
    prefers_ints=True,
    when=lambda use: use.is_fixed("axis"),
)
row("squeeze", inputs="x axis?", ints="*axis", prefers_ints=True)
row("stack parallel_stack", inputs="*inputs", ints="axis?", fields={"axis": "jaxis"})
row("reverse", inputs="x axis?", ints="*axis", defaults={"axis": ()})
_TILE = row("tile", inputs="x repeats?", ints="*repeats", when=lambda use: _tiles_each_axis(use))
row("reverse_sequence", inputs="x #lengths", ints="seq_axis batch_axis?")
row("invert_permutation")
row(
    "flatten", inputs="*inputs", ints="order", codes={"order": [*[None] * 99, "C", None, None, "F"]}
)
row("flatten_2d", ints="axis", written=False)
row("gather_nd", inputs="x #indices", bools="_?")
row("scatter_nd", inputs="#indices updates shape", bools="_? _?")
row("dynamic_partition", inputs="x #partitions", ints="num_partitions")
row("embedding_lookup", inputs="table #indices", ints="_", written=False)
for _name in ("add", "sub", "mul", "div", "max", "min", "upd", "nd_add", "nd_update"):
    # The flags ask for a lock and for checked indices. Primitives are preferred, since they
    # broadcast the updates and take negative indices.
    row(
        f"scatter_{_name}",
        inputs="x #indices updates",
        bools="_? _?",
        when=lambda use: any(x.type.shape is None for x in use.node.inputs),
    )


def _tiles_each_axis(use: Use) -> bool:
    shape = use.tensor("x").shape
    return (
        shape is None or not use.is_fixed("repeats") or len(use.integers("repeats")) == len(shape)
    )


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
def _write_reshape(use: Use) -> Ref:
    out, (x,) = use.out, use.operands("x")
    if not use.is_fixed("shape"):
        return out.op("reshape", [x, out.vector(use["shape"])], use.dtype)
    require(not use["copy_zeros"] or 0 not in use.integers("shape"))
    return out.reshape(x, use.integers("shape"))


@reads("concat")
def _concat(call: Call) -> Any:
    (axis,), (axis_is_input,) = call.ints(0, 0), call.bools(0, False)
    parts, axis = (call.inputs[:-1], call.inputs[-1]) if axis_is_input else (call.inputs, axis)
    # Upstream joins scalars as vectors of one, and passes over empty arrays of any rank.
    parts = [x.reshape((1,)) if x.ndim == 0 else x for x in parts]
    return call.add("concat", [x for x in parts if x.shape != (0,)] or parts, axis)


@writes("concat")
def _write_concat(use: Use) -> Ref:
    (axis,), parts = use.integers("axis", 1), [use.out.cast(x, use.dtype) for x in use["inputs"]]
    return use.out.op("concat", parts, use.dtype, ints=[axis], properties={"concatDimension": axis})


@reads("unstack")
def _unstack(call: Call) -> Any:
    return call.add("unstack", *call.operands(1), call.ints(1, 0)[0], len(call.dtypes))


@writes("unstack")
def _write_unstack(use: Use) -> list[Ref]:
    (axis,), count = use.integers("axis", 1), use["num"] or len(use.dtypes)
    fields = {"jaxis": axis, "num": count}
    return use.out.ops("unstack", [use.tensor("x")], use.dtypes, ints=[axis], properties=fields)


@reads("split")
def _split(call: Call) -> Any:
    (x, other), (count, axis) = call.operands(1, 1), call.ints(1, None)
    if other is not None and x.ndim == 0:
        x, other = other, x
    return call.add("split", x, count, axis if axis is not None else 0 if other is None else other)


@writes("split")
def _write_split(use: Use) -> list[Ref]:
    require(isinstance(use["sections"], int))
    ints = [use["sections"], *use.integers("axis", 1)]
    fields = {"numSplit": ints[0], "splitDim": ints[1]}
    return use.out.ops("split", [use.tensor("x")], use.dtypes, ints=ints, properties=fields)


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
def _write_gather(use: Use) -> Ref:
    """Upstream has no negative indices."""
    out, x, (axis,) = use.out, use.tensor("x"), use.integers("axis", 1)
    indices = use["indices"] if isinstance(use["indices"], Ref) else out.constant(use["indices"])
    if indices.known is None or (indices.known < 0).any():
        # As primitives, fixed indices stay fixed, and so may the sizes that they pick.
        require(indices.known is None or x.shape is None)
        indices, length = out.cast(indices, INT64), out.op("size_at", [x], INT64, ints=[axis])
        # -1 for a negative index, and 0 for others.
        below = out.op("minimum", [out.op("sign", [indices], INT64), out.constant(0)], INT64)
        indices = out.op("subtract", [indices, out.op("multiply", [below, length], INT64)], INT64)
    return out.op("gather", [x, indices], use.dtype, ints=[axis], properties={"jaxis": axis})


@reads("dynamic_stitch")
def _stitch(call: Call) -> Any:
    half = len(call.inputs) // 2
    return call.add("dynamic_stitch", call.inputs[:half], call.inputs[half:])


@writes("dynamic_stitch")
def _write_stitch(use: Use) -> Ref:
    indices = [use.out.cast(x, INT64) for x in use["indices"]]
    data = [use.out.cast(x, use.dtype) for x in use["data"]]
    return use.out.op("dynamic_stitch", indices + data, use.dtype)


_PAD_MODES = ("constant", "reflect", "symmetric")


@reads("pad", "mirror_pad")
def _pad(call: Call) -> Any:
    (x, padding, given), (value,) = call.operands(2, 1), call.floats(0, None)
    modes = _PAD_MODES[call.node.op_name == "mirror_pad" :]
    mode, value = chosen(modes, call.ints(1)[0], "mode"), value if given is None else given
    return call.add("pad", x, padding, mode, value if mode == "constant" else None)


@writes("pad")
def _write_pad(use: Use) -> Ref:
    out, padding, mode = use.out, use["padding"], use["mode"]
    if use.is_fixed("padding"):
        padding = out.constant(use.fixed("padding"))
        require(padding.known is not None and (padding.known >= 0).all())
        shape = use.tensor("x").shape
        require(shape is None or padding.shape == (len(shape), 2))
    require(isinstance(padding, Ref) and len(padding.shape or ()) == 2)
    # Upstream mirrors no further than the array reaches, where primitives go round again.
    require(mode == "constant" or (mode in _PAD_MODES and use.tensor("x").shape is None))
    inputs = [*use.operands("x"), padding, *use.operands("constant")]
    return out.op("pad", inputs, use.dtype, ints=[_PAD_MODES.index(mode)])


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
