"""The StableHLO operators that converters leave in a file where no builtin fits."""

from __future__ import annotations

from samediff.core.errors import FormatError
from samediff.formats.operands import iota, length_of, rank_of
from samediff.formats.tflite.node import CONVERTERS, LiteNode, converts
from samediff.graph_api.variable import Variable
from samediff.ops import creation, shapes
from samediff.ops.padding import pad

CONVERTERS.update(STABLEHLO_AND=lambda node: node.input(0) & node.input(1))


@converts("STABLEHLO_PAD")
def _pad(node: LiteNode) -> Variable:
    """Padding may also go between the elements, and a negative amount at an end cuts."""
    x, fill = node.input(0), node.input(1).reshape(())
    lows, highs, gaps = (node.take(name) for name in ("low", "high", "interior"))
    if not len(lows) == len(highs) == len(gaps) == rank_of(x) or min(gaps, default=0) < 0:
        raise FormatError("its amounts do not fit its input")
    if any(gaps):
        sizes = [(length_of(x, axis) - 1) * (gap + 1) + 1 for axis, gap in enumerate(gaps)]
        x = creation.fill(sizes, fill).at[tuple(slice(None, None, n + 1) for n in gaps)].set(x)
    ends = list(zip(lows, highs, strict=True))
    x = pad(x, [[max(low, 0), max(high, 0)] for low, high in ends], "constant", fill)
    return x[tuple(slice(max(-low, 0), high if high < 0 else None) for low, high in ends)]


@converts("STABLEHLO_GATHER")
def _gather(node: LiteNode) -> Variable:
    """Slices of x from the given starts, which are moved so that each slice lies within x."""
    node.ignore("is_sorted")
    x, starts, vector_axis = node.input(0), node.input(1), node.take("index_vector_dim", 0)
    sizes, indexed, collapsed, offset_axes = (
        node.take(name)
        for name in ("slice_sizes", "start_index_map", "collapsed_dims", "offset_dims")
    )
    kept = [axis for axis in range(rank_of(x)) if axis not in collapsed]
    if len(sizes) != x.ndim or len(kept) != len(offset_axes):
        raise FormatError("its dimension numbers do not fit its input")
    if vector_axis == rank_of(starts):
        starts = starts[..., None]
    columns = dict(zip(indexed, shapes.unstack(starts, vector_axis, len(indexed)), strict=True))
    rank, key = rank_of(starts) - 1 + len(kept), []
    for axis, size in enumerate(sizes):
        index = node.constant(0)
        if axis in columns:
            index = shapes.expand_dims(
                columns[axis].clip(0, length_of(x, axis) - size), offset_axes
            )
        if axis in kept:
            place = offset_axes[kept.index(axis)]
            index = index + iota(node, size).reshape(
                [size if i == place else 1 for i in range(rank)]
            )
        key.append(index)
    return x[tuple(key)]
