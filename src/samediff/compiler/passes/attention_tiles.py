"""Builds the tiled region for a softmax that `attention.py` has found.

    slice(less(a, b))    becomes    less(slice(a), slice(b))

The region makes the scores again for one tile. Its slices sink through masks, biases and dropout,
so that nothing of the scores' size is stored.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from samediff import primitives as p
from samediff.compiler.fusion.roots import is_program_input
from samediff.compiler.loop_ir.indexing import is_affine, loop_sizes
from samediff.compiler.lowering import maths
from samediff.compiler.passes.algebraic import broadcast_view, can_raise, splat_constant
from samediff.core.dtypes import HALVES
from samediff.ir.regions import control, result
from samediff.ir.traversal import Remap
from samediff.ir.value import Label, Region, Value
from samediff.primitives.compiler_only import TILED_REGION, OutputTile, Tiling
from samediff.primitives.views import respell
from samediff.shapes.sizes import Shape

# A longer chain of ops behind a mask is computed once, outside the region. It bounds a recursion.
_MAX_MASK_DEPTH = 64
_ROWS, _COLUMNS = -2, -1


@dataclass
class Scores:
    """The tensors of one softmax: scores of shape (batch..., queries, keys), and row totals."""

    shape: Shape
    values: set[Value] = field(default_factory=set)
    # The matmuls that consume the score tensors. Nothing else outside the region may read them.
    consumers: set[Value] = field(default_factory=set)
    # The row totals that are also read outside the region.
    totals: set[Value] = field(default_factory=set)


def is_safe_elementwise(value: Value) -> bool:
    if value.primitive.role != "elementwise" or not maths.covers(value.primitive):
        return False
    if not can_raise(value):
        return True
    return value.primitive is not p.CHECKED and (splat_constant(value.inputs[1]) or 0) > 0


def swaps_last_axes(value: Value) -> bool:
    swapped = (*range(value.ndim - 2), value.ndim - 1, value.ndim - 2)
    return value.primitive is p.TRANSPOSE and value.attributes["axes"] == swapped


def _only_converts(value: Value) -> bool:
    """Whether it scales or widens an array, which costs nothing while a tile of that is copied."""
    if value.primitive is p.CAST:
        return value.inputs[0].dtype in HALVES
    is_scaling = value.primitive in (p.mul.primitive, p.div.primitive)
    return is_scaling and any(
        x.primitive is p.BROADCAST and x.inputs[0].size == 1 for x in value.inputs
    )


class RegionBuilder:
    """`boundary` holds the outputs of all regions, which are read rather than computed again."""

    def __init__(self, scores: Scores, boundary: Container[Value]) -> None:
        self._scores, self._boundary = scores, boundary
        self._tiling = Tiling.over(scores.shape[:-1])
        self.parameters: dict[Value, Value] = {}
        self._tiles: dict[Value, Value] = {}
        self._slices: dict[tuple[Value, Shape, Shape], Value] = {}
        self._labels: dict[Value, Label] = {}
        self._results: dict[Label, Value] = {}
        self._output_tiles: dict[Label, OutputTile] = {}
        self._control: Value | None = None

    def add(self, source: Value, output: Value) -> None:
        """Add a consumer or a total as a result. `output` is that, or a transpose of it."""
        axis: int | None = _ROWS
        if source.primitive is p.MATMUL:
            a, b = source.inputs
            is_left = a in self._scores.values
            own = _COLUMNS if swaps_last_axes(a if is_left else b) else _ROWS
            # Where the tiled rows are the K axis of this matmul, a tile gives a partial sum.
            axis = own if is_left == (own == _ROWS) else None
            axes = {_ROWS: (_ROWS, None), _COLUMNS: (None, _COLUMNS), None: (_COLUMNS, _ROWS)}[axis]
            inputs = list(map(self._tile, (a, b), axes))
            tile = _resized(source, inputs, self._tiling.shape(source.shape, axis))
        else:
            tile = self._tile(source, axis)
        label = self._labels[output] = ("value", len(self._labels))
        self._results[label] = tile
        order = tuple(range(output.ndim)) if output is source else output.attributes["axes"]
        starts = self._tiling.starts(source.shape, axis)
        self._output_tiles[label] = OutputTile(
            starts, order, output.shape, is_partial_sum=axis is None
        )

    def result_for(self, output: Value, remap: Remap) -> Value:
        if self._control is None:
            labels = {x: ("outer", number) for number, x in enumerate(self.parameters)}
            region = Region({labels[x]: y for x, y in self.parameters.items()}, self._results)
            inputs = dict(zip(labels.values(), remap(labels), strict=True))
            tiles = tuple(self._output_tiles.items())
            self._control = control(
                TILED_REGION, inputs, [region], tiling=self._tiling, output_tiles=tiles
            )
        made = result(self._control, self._labels[output], output.dtype, output.shape)
        made.blame = self._control.blame = output.blame
        return made

    def _tile(self, value: Value, axis: int | None) -> Value:
        """The tile of `value`: one matrix, of which only the tiled rows along `axis`."""
        values, tiling = self._scores.values, self._tiling
        if value not in values:
            return self._slice(
                value, tiling.starts(value.shape, axis), tiling.shape(value.shape, axis)
            )
        needed, pending = set(), [value]
        while pending:
            if (x := pending.pop()) in values and x not in self._tiles and x not in needed:
                needed.add(x)
                pending += x.inputs
        for x in sorted(needed, key=lambda x: x.serial):
            self._add_score_tile(x)
        return self._tiles[value]

    def _add_score_tile(self, value: Value) -> None:
        axes = (_ROWS, None) if value.primitive is p.MATMUL else [_ROWS] * len(value.inputs)
        shape = self._tiling.shape(value.shape, _COLUMNS if swaps_last_axes(value) else _ROWS)
        self._tiles[value] = _resized(value, list(map(self._tile, value.inputs, axes)), shape)

    def _slice(self, value: Value, starts: Shape, shape: Shape, depth: int = 0) -> Value:
        if (value, starts, shape) not in self._slices:
            can_sink = depth < _MAX_MASK_DEPTH and value not in self._boundary
            made = self._sunk_slice(value, starts, shape, depth + 1) if can_sink else None
            if made is None:
                made = p.strided_slice(self._operand(value), starts, [1] * value.ndim, shape)
            self._slices[value, starts, shape] = made
        return self._slices[value, starts, shape]

    def _sunk_slice(self, value: Value, starts: Shape, shape: Shape, depth: int) -> Value | None:
        """The slice of a value from slices of its operands, if that is possible and pays."""
        if is_safe_elementwise(value):
            is_square = set(loop_sizes(shape)) == {self._tiling.rows.size, self._scores.shape[-1]}
            if not is_square and (len(loop_sizes(shape)) < 2 or not _only_converts(value)):
                return None
            return _resized(
                value, [self._slice(x, starts, shape, depth) for x in value.inputs], shape
            )
        if value.primitive.role != "view":
            return None
        (source,) = value.inputs

        def along(axes: Sequence[int | None]) -> Value:
            """`axes` has the value's axis for each of the source's, or None for one of size 1."""
            first = tuple(0 if axis is None else starts[axis] for axis in axes)
            extent = tuple(1 if axis is None else shape[axis] for axis in axes)
            return self._slice(source, first, extent, depth)

        if value.primitive is p.BROADCAST:
            kept = [None if size == 1 else axis for axis, size in enumerate(source.shape)]
            return broadcast_view(along(kept), shape)
        if value.primitive is p.TRANSPOSE:
            order = value.attributes["axes"]
            return p.transpose(along([order.index(axis) for axis in range(value.ndim)]), order)
        if value.primitive is p.RESHAPE and loop_sizes(source.shape) == loop_sizes(value.shape):
            longer = (axis for axis, size in enumerate(value.shape) if size != 1)
            return respell(along([None if n == 1 else next(longer) for n in source.shape]), shape)
        if value.primitive is p.STRIDED_SLICE and set(value.attributes["steps"]) == {1}:
            moved = tuple(a + b for a, b in zip(starts, value.attributes["starts"], strict=True))
            return self._slice(source, moved, shape, depth)
        return None

    def _operand(self, value: Value) -> Value:
        """The same chain of views, on a region's parameter for the array beneath them."""
        if value.primitive.role == "source" and not is_program_input(value):
            return value
        if value.primitive.role != "view" or value in self._boundary:
            return self._parameter(value)
        needs_memory = value.primitive is p.RESHAPE and not is_affine(value)
        return value.with_inputs(
            [(self._parameter if needs_memory else self._operand)(*value.inputs)]
        )

    def _parameter(self, value: Value) -> Value:
        return self.parameters.setdefault(value, p.parameter(value.dtype, value.shape))


def _resized(value: Value, inputs: Sequence[Value], shape: Shape) -> Value:
    made = value.with_inputs(inputs)
    made.shape = shape
    if value.primitive is p.BROADCAST:
        made.attributes = {"shape": shape}
    return made
