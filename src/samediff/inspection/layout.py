"""Places a directed graph in layers, by Sugiyama's method: rank, order, then position."""

from __future__ import annotations

import bisect
import heapq
import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

_GAP, _BEND_GAP = 26.0, 14.0
_ORDER_SWEEPS, _POSITION_SWEEPS = 12, 31
# How much harder a long arrow pulls to stay straight than a box pulls to be centred.
_BEND_PULL = 6.0


@dataclass(eq=False)
class Vertex:
    """A box, or a bend (dummy vertex) where a long arrow crosses a layer."""

    layer: int
    # The extent on each side of `x`.
    left: float = 0.0
    right: float = 0.0
    is_bend: bool = False
    x: float = 0.0
    above: list[Vertex] = field(default_factory=list)
    below: list[Vertex] = field(default_factory=list)


@dataclass(frozen=True)
class Layout:
    boxes: list[Vertex]
    layers: list[list[Vertex]]
    # For each arrow, its vertices from the top down, and whether it points up.
    routes: list[tuple[list[Vertex], bool]]


def lay_out(extents: Sequence[tuple[float, float]], arrows: Sequence[tuple[int, int]]) -> Layout:
    """`extents` are how far each box reaches to the left and right of where its arrows attach."""
    ranks = _ranks(len(extents), arrows)
    boxes = [Vertex(rank, *extent) for rank, extent in zip(ranks, extents, strict=True)]
    layers: list[list[Vertex]] = [[] for _ in range(max(ranks, default=-1) + 1)]
    for box in boxes:
        layers[box.layer].append(box)
    # The long arrows that leave one box share their bends, so they run as one line.
    bends: dict[tuple[Vertex, int, bool], Vertex] = {}
    routes = []
    for source, target in arrows:
        points_up = ranks[source] > ranks[target]
        top, bottom = sorted((boxes[source], boxes[target]), key=lambda x: x.layer)
        route = [top]
        for layer in range(top.layer + 1, bottom.layer):
            if (top, layer, points_up) not in bends:
                bends[top, layer, points_up] = Vertex(layer, is_bend=True)
                layers[layer].append(bends[top, layer, points_up])
            route.append(bends[top, layer, points_up])
        route.append(bottom)
        for upper, lower in itertools.pairwise(route):
            if lower not in upper.below:
                upper.below.append(lower)
                lower.above.append(upper)
        routes.append((route, points_up))
    layers = _ordered(layers)
    _position(layers)
    return Layout(boxes, layers, routes)


def _ranks(count: int, arrows: Sequence[tuple[int, int]]) -> list[int]:
    place = {box: number for number, box in enumerate(_topological_order(count, arrows))}
    above: list[list[int]] = [[] for _ in range(count)]
    below: list[list[int]] = [[] for _ in range(count)]
    for arrow in arrows:
        upper, lower = sorted(arrow, key=place.__getitem__)
        above[lower].append(upper)
        below[upper].append(lower)
    ranks = [0] * count
    for box in place:
        ranks[box] = max((ranks[x] + 1 for x in above[box]), default=0)
    # Move a box down next to its successors, unless that lengthens more arrows than it shortens.
    for box in reversed(place):
        if below[box] and len(below[box]) >= len(above[box]):
            ranks[box] = min(ranks[x] for x in below[box]) - 1
    return ranks


def _topological_order(count: int, arrows: Sequence[tuple[int, int]]) -> list[int]:
    """The boxes in topological order. A cycle is broken at its lowest-numbered box."""
    waiting = [0] * count
    readers: list[list[int]] = [[] for _ in range(count)]
    for source, target in arrows:
        waiting[target] += 1
        readers[source].append(target)
    queue = sorted((waiting[box] > 0, box) for box in range(count))
    order: dict[int, None] = {}
    while queue:
        _, box = heapq.heappop(queue)
        if box not in order:
            order[box] = None
            for reader in readers[box]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    heapq.heappush(queue, (False, reader))
    return list(order)


def _ordered(layers: list[list[Vertex]]) -> list[list[Vertex]]:
    """Reduce crossings by barycentre sweeps, down and up, and keep the best order found."""
    best, fewest = [list(layer) for layer in layers], crossings(layers)
    for sweep in range(_ORDER_SWEEPS):
        if not fewest:
            break
        down = sweep % 2 == 0
        for fixed, layer in itertools.pairwise(layers if down else layers[::-1]):
            places = {vertex: number for number, vertex in enumerate(fixed)}
            means = {
                vertex: statistics.fmean([places[x] for x in near])
                for vertex in layer
                if (near := vertex.above if down else vertex.below)
            }
            # Reverse ties in some sweeps, to escape a local minimum.
            movable = list(means)[:: -1 if sweep % 4 > 1 else 1]
            moved = iter(sorted(movable, key=means.__getitem__))
            layer[:] = [next(moved) if vertex in means else vertex for vertex in layer]
        if (count := crossings(layers)) < fewest:
            best, fewest = [list(layer) for layer in layers], count
    return best


def crossings(layers: Sequence[Sequence[Vertex]]) -> int:
    count = 0
    for upper, lower in itertools.pairwise(layers):
        places = {vertex: number for number, vertex in enumerate(lower)}
        ends: list[int] = []
        for vertex in upper:
            for end in sorted(places[x] for x in vertex.below):
                count += len(ends) - bisect.bisect_right(ends, end)
                bisect.insort(ends, end)
    return count


def _position(layers: Sequence[Sequence[Vertex]]) -> None:
    for sweep in range(_POSITION_SWEEPS):
        down = sweep % 2 == 0
        for layer in layers if down else layers[::-1]:
            _place_layer(layer, [_target(vertex, down) for vertex in layer])
    leftmost = min((vertex.x - vertex.left for layer in layers for vertex in layer), default=0)
    for vertex in itertools.chain(*layers):
        vertex.x -= leftmost


def _target(vertex: Vertex, down: bool) -> tuple[float, float]:
    """The preferred x of a vertex, and its weight. Boxes align with boxes, and bends with bends."""
    near = vertex.above if down else vertex.below
    alike = [x for x in near if x.is_bend == vertex.is_bend]
    if not near:
        return vertex.x, 0.1
    pull = (_BEND_PULL if vertex.is_bend else 1.0) if alike else 0.1
    target = statistics.median(x.x for x in alike or near)
    if vertex.is_bend and len(near) > len(alike):
        # A shared line keeps near the boxes that it branches off to.
        target = statistics.fmean(x.x for x in near)
    return target, pull


def _place_layer(layer: Sequence[Vertex], targets: Sequence[tuple[float, float]]) -> None:
    """The least-squares positions without overlap, by pooling adjacent violators."""
    offsets = [0.0]
    for a, b in itertools.pairwise(layer):
        offsets.append(offsets[-1] + a.right + b.left + (_BEND_GAP if a.is_bend else _GAP))
    pools: list[tuple[float, float, int]] = []
    for (target, weight), offset in zip(targets, offsets, strict=False):
        mean, total, size = target - offset, weight, 1
        while pools and pools[-1][0] > mean:
            other, its_weight, its_size = pools.pop()
            mean = (mean * total + other * its_weight) / (total + its_weight)
            total, size = total + its_weight, size + its_size
        pools.append((mean, total, size))
    shifts = (mean for mean, _, size in pools for _ in range(size))
    for vertex, offset, shift in zip(layer, offsets, shifts, strict=False):
        vertex.x = offset + shift
