"""Fused attention: runs softmax(q @ k.T) @ v on some query rows of one head at a time.

    scores = matmul q k                    y = tiled_region q k v {
    weights = softmax scores    becomes      scores = matmul (a tile of q) k
    y = matmul weights v                     return matmul (softmax scores) v
                                           }

The match is structural: a matmul, then row-wise ops that include `exp` and a reduction, and then
only matmuls. So it finds attention however it is spelled, and its backward pass too, which computes
the scores again. They stay in the cache, and take memory that is linear in the length.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from samediff import primitives as p
from samediff.compiler.loop_ir.indexing import changes_minor_axis
from samediff.compiler.passes.attention_batches import hides_batch_axes, restore_batch_axes
from samediff.compiler.passes.attention_tiles import (
    RegionBuilder,
    Scores,
    is_safe_elementwise,
    swaps_last_axes,
)
from samediff.ir.traversal import Remap, rebuild, with_bodies_rewritten
from samediff.ir.value import Value, toposort
from samediff.shapes.sizes import Shape

# A plain matrix with fewer columns is more likely a layer's output, and is small anyway.
_MIN_UNBATCHED_KEYS = 1024

# None stands for the program's caller.
Users = Mapping[Value, list[Value | None]]


def fuse_attention(outputs: Sequence[Value]) -> list[Value]:
    order = toposort(outputs)
    if not any(x.primitive is p.MATMUL or x.regions for x in order):
        return list(outputs)
    regions = _find_regions(order, outputs)
    if hides_batch_axes(order):
        finer = restore_batch_axes(outputs)
        finer_order = toposort(finer)
        if len(more := _find_regions(finer_order, finer)) > len(regions):
            outputs, order, regions = finer, finer_order, more
    if not regions and not any(x.regions for x in order):
        return list(outputs)

    def remake(value: Value, remap: Remap) -> Value:
        if value in regions:
            return regions[value].result_for(value, remap)
        return with_bodies_rewritten(value, remap(value.inputs), fuse_attention)

    # A total may come before some operands of its region.
    moved = (y for x in order for y in (*_later_operands(regions.get(x), x), x))
    return rebuild(dict.fromkeys(moved), outputs, remake)


def _later_operands(region: RegionBuilder | None, value: Value) -> list[Value]:
    return toposort(region.parameters, since=value.serial) if region else []


def _find_regions(order: Sequence[Value], outputs: Sequence[Value]) -> dict[Value, RegionBuilder]:
    users: defaultdict[Value, list[Value | None]] = defaultdict(list, {x: [None] for x in outputs})
    # Matmuls, and what is made of them element by element.
    products: set[Value] = set()
    for value in order:
        for x in dict.fromkeys(value.inputs):
            users[x].append(value)
        is_batched = value.primitive is p.MATMUL and value.inputs[1].ndim == value.ndim
        if is_batched or (value.primitive.role == "elementwise" and products & set(value.inputs)):
            products.add(value)
    found: list[Scores] = []
    output_of: dict[Value, Value] = {}
    searched: set[Value] = set()
    for value in order:
        if value.primitive is p.exp.primitive and value in products and value not in searched:
            scores = _scores_around(value, users, products, searched)
            if scores and scores.consumers.isdisjoint(output_of):
                found.append(scores)
                output_of |= {x: _stored_as(x, users) for x in scores.consumers}
                output_of |= {x: x for x in scores.totals}
    boundary = set(output_of.values())
    return {x: y for each in found for x, y in _regions_for(each, output_of, boundary).items()}


def _scores_around(
    start: Value, users: Users, products: set[Value], searched: set[Value]
) -> Scores | None:
    """The scores that are connected to an `exp`, or None if they do not form attention."""
    scores, keys = Scores(start.shape), start.shape[-1]
    may_be_layer = start.ndim == 2 and isinstance(keys, int)
    if may_be_layer and isinstance(keys, int) and keys < _MIN_UNBATCHED_KEYS:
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
        is_total = value.shape == (*start.shape[:-1], 1) != start.shape and not may_be_layer
        for user in users[value]:
            if is_total and not _returns_to_scores(user, start.shape, users):
                scores.totals.add(value)
            elif user is None:
                return None
            elif user.primitive is p.MATMUL:
                scores.consumers.add(user)
            else:
                pending.append(user)
    sums = any(x.primitive is p.REDUCE for x in scores.values)
    is_closed = all(sum(x in scores.values for x in e.inputs) == 1 for e in scores.consumers)
    is_batched = all(x.ndim == start.ndim for e in scores.consumers for x in e.inputs)
    is_used = scores.consumers and not scores.consumers & scores.values
    return scores if sums and is_closed and is_batched and is_used else None


def _returns_to_scores(user: Value | None, shape: Shape, users: Users) -> bool:
    """Whether this user of a total leads to a tensor of the scores' shape, by row-wise ops."""
    pending, seen = [user], set()
    while pending:
        x = pending.pop()
        if x is not None and x not in seen and _is_row_wise(x, shape):
            if x.shape == shape:
                return True
            seen.add(x)
            pending += users[x]
    return False


def _is_row_wise(value: Value, shape: Shape) -> bool:
    if swaps_last_axes(value):
        return value.inputs[0].shape == shape
    if any(map(swaps_last_axes, value.inputs)) or value.shape not in (shape, (*shape[:-1], 1)):
        return False
    if value.primitive is p.REDUCE:
        return bool(value.attributes["axes"] == (value.ndim - 1,))
    return value.primitive is p.BROADCAST or is_safe_elementwise(value)


def _stored_as(product: Value, users: Users) -> Value:
    """A transpose of a result that keeps its minor axis becomes part of the tile's store."""
    user, *others = users[product]
    if user is None or others or user.primitive is not p.TRANSPOSE or changes_minor_axis(user):
        return product
    return user


def _regions_for(
    scores: Scores, output_of: Mapping[Value, Value], boundary: set[Value]
) -> dict[Value, RegionBuilder]:
    """The region for each output. They share one if all its operands can precede them all."""
    found: dict[Value, RegionBuilder] = {}
    starts: dict[RegionBuilder, int] = {}
    by_serial = (sorted(each, key=lambda x: x.serial) for each in (scores.consumers, scores.totals))
    for source in (x for each in by_serial for x in each):
        output, alone = output_of[source], RegionBuilder(scores, boundary)
        alone.add(source, output)
        shared = (
            builder
            for builder, start in starts.items()
            if all(x.serial < min(start, source.serial) for x in alone.parameters)
            and boundary.isdisjoint(_later_operands(builder, source))
        )
        found[output] = next(shared, alone)
        if found[output] is alone:
            starts[alone] = source.serial
        else:
            found[output].add(source, output)
            starts[found[output]] = min(starts[found[output]], source.serial)
    return found
