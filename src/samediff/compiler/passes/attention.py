"""Fused attention: runs softmax(q @ k.T) @ v on up to 128 query rows of one head at a time.

    scores = matmul q k                    y = tiled_region q k v {
    weights = softmax scores    becomes      scores = matmul (a tile of q) k
    y = matmul weights v                     return matmul (softmax scores) v
                                           }

The match is structural: a matmul, then row-wise ops that include `exp` and a reduction, and then
only matmuls. So it finds attention however it is spelled, and its backward pass too, which computes
the scores again. They stay in the cache, and take memory that is linear in the length. Unlike
FlashAttention, we do not tile over the keys.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from samediff import primitives as p
from samediff.compiler.loop_ir.indexing import changes_minor_axis, is_affine
from samediff.compiler.lowering import maths
from samediff.compiler.passes.algebraic import broadcast_view, can_raise
from samediff.compiler.passes.attention_batches import merges_batch, unmerge_batch_axes
from samediff.ir.regions import control, result
from samediff.ir.traversal import Remap, rebuild, with_bodies_rewritten
from samediff.ir.value import Label, Region, Value, toposort
from samediff.primitives.compiler_only import TILED_REGION, OutputTile, Tiling
from samediff.shapes.sizes import Shape

# A plain matrix with fewer columns is more likely a layer's output, and is small anyway.
_MIN_UNBATCHED_KEYS = 1024
# A longer chain of ops behind a mask is computed once, outside the region. It bounds a recursion.
_MAX_MASK_DEPTH = 32
_ROWS, _COLUMNS = -2, -1

# None stands for the program's caller.
Users = Mapping[Value, list[Value | None]]


@dataclass
class _Scores:
    """The tensors of one softmax: scores of shape (batch..., queries, keys), and row totals."""

    shape: Shape
    values: set[Value] = field(default_factory=set)
    # The matmuls that consume the score tensors. Nothing else outside the region may read them.
    consumers: set[Value] = field(default_factory=set)


def fuse_attention(outputs: Sequence[Value]) -> list[Value]:
    order = toposort(outputs)
    if not any(x.primitive is p.MATMUL or x.regions for x in order):
        return list(outputs)
    regions = _find_regions(order, outputs)
    if any(map(merges_batch, order)) and any(x.primitive is p.exp.primitive for x in order):
        finer = unmerge_batch_axes(outputs)
        finer_order = toposort(finer)
        if len(more := _find_regions(finer_order, finer)) > len(regions):
            outputs, order, regions = finer, finer_order, more
    if not regions and not any(x.regions for x in order):
        return list(outputs)

    def remake(value: Value, remap: Remap) -> Value:
        if value in regions:
            return regions[value].result_for(value, remap)
        return with_bodies_rewritten(value, remap(value.inputs), fuse_attention)

    return rebuild(order, outputs, remake)


def _find_regions(order: Sequence[Value], outputs: Sequence[Value]) -> dict[Value, _RegionBuilder]:
    users: defaultdict[Value, list[Value | None]] = defaultdict(list, {x: [None] for x in outputs})
    # Matmuls, and what is made of them element by element.
    products: set[Value] = set()
    for value in order:
        for x in dict.fromkeys(value.inputs):
            users[x].append(value)
        is_batched = value.primitive is p.MATMUL and value.inputs[1].ndim == value.ndim
        if is_batched or (value.primitive.role == "elementwise" and products & set(value.inputs)):
            products.add(value)
    regions: dict[Value, _RegionBuilder] = {}
    searched: set[Value] = set()
    for value in order:
        if value.primitive is p.exp.primitive and value in products and value not in searched:
            scores = _scores_around(value, users, products, searched)
            if scores and scores.consumers.isdisjoint(regions):
                regions |= _regions_for(scores, users)
    return regions


def _scores_around(
    start: Value, users: Users, products: set[Value], searched: set[Value]
) -> _Scores | None:
    """The scores that are connected to an `exp`, or None if they do not form attention."""
    scores, keys = _Scores(start.shape), start.shape[-1]
    if start.ndim == 2 and isinstance(keys, int) and keys < _MIN_UNBATCHED_KEYS:
        return None
    pending = [start]
    while pending:
        value = pending.pop()
        if value in scores.values:
            continue
        # An earlier search came this way and failed, so no value is searched twice.
        if value in searched or not (
            value.primitive is p.MATMUL or _is_row_wise(value, start.shape)
        ):
            return None
        scores.values.add(value)
        searched.add(value)
        if value.primitive is not p.MATMUL:
            pending += [x for x in value.inputs if x in products and x.shape == start.shape]
        for user in users[value]:
            if user is None:
                return None
            if user.primitive is p.MATMUL:
                scores.consumers.add(user)
            else:
                pending.append(user)
    sums = any(x.primitive is p.REDUCE for x in scores.values)
    is_closed = all(sum(x in scores.values for x in e.inputs) == 1 for e in scores.consumers)
    is_batched = all(x.ndim == start.ndim for e in scores.consumers for x in e.inputs)
    return (
        scores
        if sums and is_closed and is_batched and not scores.consumers & scores.values
        else None
    )


def _is_row_wise(value: Value, shape: Shape) -> bool:
    if _swaps_last_axes(value):
        return value.inputs[0].shape == shape
    if any(_swaps_last_axes(x) for x in value.inputs) or value.shape not in (
        shape,
        (*shape[:-1], 1),
    ):
        return False
    if value.primitive is p.REDUCE:
        return bool(value.attributes["axes"] == (value.ndim - 1,))
    return value.primitive is p.BROADCAST or _is_safe_elementwise(value)


def _is_safe_elementwise(value: Value) -> bool:
    is_native = value.primitive.role == "elementwise" and maths.covers(value.primitive)
    return is_native and not can_raise(value)


def _swaps_last_axes(value: Value) -> bool:
    swapped = (*range(value.ndim - 2), value.ndim - 1, value.ndim - 2)
    return value.primitive is p.TRANSPOSE and value.attributes["axes"] == swapped


def _regions_for(scores: _Scores, users: Users) -> dict[Value, _RegionBuilder]:
    """The region for each consumer. They share one if all its operands precede the first."""
    found: dict[Value, _RegionBuilder] = {}
    builder = None
    for product in sorted(scores.consumers, key=lambda x: x.serial):
        (user, *others), output, alone = (
            users[product],
            product,
            _RegionBuilder(scores, product.serial),
        )
        # A transpose of the result that keeps its minor axis becomes part of the tile's store.
        if user is not None and not others and user.primitive is p.TRANSPOSE:
            output = product if changes_minor_axis(user) else user
        alone.add(product, output)
        if builder is None or any(x.serial >= builder.start for x in alone.parameters):
            builder = alone
        else:
            builder.add(product, output)
        found[output] = builder
    return found


class _RegionBuilder:
    """Builds a tiled region, by making the scores and their consumers again for one tile."""

    def __init__(self, scores: _Scores, start: int) -> None:
        self._scores, self.start = scores, start
        self._tiling = Tiling.over(scores.shape[:-1])
        self.parameters: dict[Value, Value] = {}
        self._tiles: dict[tuple[Value, int | None], Value] = {}
        self._labels: dict[Value, Label] = {}
        self._results: dict[Label, Value] = {}
        self._output_tiles: dict[Label, OutputTile] = {}
        self._control: Value | None = None

    def add(self, product: Value, output: Value) -> None:
        a, b = product.inputs
        is_left = a in self._scores.values
        own = _COLUMNS if _swaps_last_axes(a if is_left else b) else _ROWS
        # Where the tiled rows are the K axis of this matmul, a tile gives a partial sum.
        axis = own if is_left == (own == _ROWS) else None
        axes = {_ROWS: (_ROWS, None), _COLUMNS: (None, _COLUMNS), None: (_COLUMNS, _ROWS)}[axis]
        label = self._labels[output] = ("value", len(self._labels))
        self._results[label] = self._for_tile(product, list(map(self._tile, (a, b), axes)), axis)
        order = tuple(range(output.ndim)) if output is product else output.attributes["axes"]
        starts = self._tiling.starts(product.shape, axis)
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

    def _tile(self, value: Value, axis: int | None, depth: int = 0) -> Value:
        """The tile of `value`: one matrix, of which only the tiled rows along `axis`."""
        if (value, axis) not in self._tiles:
            if value in self._scores.values:
                pending = toposort([value], since=min(x.serial for x in self._scores.values))
                for x in (x for x in pending if x in self._scores.values):
                    self._add_score_tile(x)
            else:
                self._tiles[value, axis] = self._operand_tile(value, axis, depth + 1)
        return self._tiles[value, axis]

    def _add_score_tile(self, value: Value) -> None:
        axis = _COLUMNS if _swaps_last_axes(value) else _ROWS
        if (value, axis) not in self._tiles:
            axes = (_ROWS, None) if value.primitive is p.MATMUL else [_ROWS] * len(value.inputs)
            inputs = list(map(self._tile, value.inputs, axes))
            self._tiles[value, axis] = self._for_tile(value, inputs, axis)

    def _operand_tile(self, value: Value, axis: int | None, depth: int) -> Value:
        shape = self._tiling.shape(value.shape, axis)
        if value.primitive is p.BROADCAST:
            return broadcast_view(self._tile(value.inputs[0], axis, depth), shape)
        # Masks and dropout are computed in the tile, unless that repeats costly work for each head.
        is_square = axis == _ROWS and value.shape[-2:] == self._scores.shape[-2:]
        is_cheap = value.shape == self._scores.shape or maths.is_simple(value.primitive)
        if is_square and is_cheap and _is_safe_elementwise(value) and depth < _MAX_MASK_DEPTH:
            return self._for_tile(value, [self._tile(x, axis, depth) for x in value.inputs], axis)
        starts = self._tiling.starts(value.shape, axis)
        return p.strided_slice(self._operand(value), starts, [1] * value.ndim, shape)

    def _operand(self, value: Value) -> Value:
        """The same chain of views, on a region's parameter for the array beneath them."""
        if value.primitive.role == "source" and value.primitive is not p.PARAMETER:
            return value
        if value.primitive.role != "view":
            return self._parameter(value)
        needs_memory = value.primitive is p.RESHAPE and not is_affine(value)
        return value.with_inputs(
            [(self._parameter if needs_memory else self._operand)(*value.inputs)]
        )

    def _parameter(self, value: Value) -> Value:
        return self.parameters.setdefault(value, p.parameter(value.dtype, value.shape))

    def _for_tile(self, value: Value, inputs: Sequence[Value], axis: int | None) -> Value:
        made = value.with_inputs(inputs)
        made.shape = self._tiling.shape(value.shape, axis)
        if value.primitive is p.BROADCAST:
            made.attributes = {"shape": made.shape}
        return made
