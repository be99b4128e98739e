"""Turns a graph into the boxes and arrows of a drawing."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from samediff.core.origin import ImportedNode
from samediff.graph.graph import Graph, Node, Tensor, toposort_nodes

# An op, or a tensor that gets its own box rather than a chip.
_Item: TypeAlias = Node | Tensor
Style: TypeAlias = Literal["placeholder", "variable", "constant", "op", "output", "scope"]

_MAX_LISTED = 3


@dataclass(frozen=True)
class Chip:
    """A variable or constant, shown beside an op that reads it."""

    text: str
    detail: str
    style: Style


@dataclass(frozen=True)
class Box:
    title: str
    lines: Sequence[str]
    style: Style
    chips: Sequence[Chip] = ()


@dataclass(frozen=True)
class Diagram:
    boxes: Sequence[Box]
    # Pairs of positions in `boxes`. Collapsed scopes may form cycles.
    arrows: Sequence[tuple[int, int]]
    notes: Sequence[str]


def diagram_of(graph: Graph, outputs: Sequence[Tensor] | None, max_boxes: int) -> Diagram:
    """The diagram of what `outputs` need, or of the whole graph if that is None."""
    ends = set(graph.outputs() if outputs is None else outputs)
    items = _items(_unread(graph, ends) if outputs is None else outputs)
    groups, notes = _grouped(items, max_boxes)
    box_of = {item: number for number, group in enumerate(groups) for item in group.items}
    arrows: dict[tuple[int, int], None] = {}
    leaving = set(ends)
    for node in (x for x in items if isinstance(x, Node)):
        for tensor in node.inputs:
            source = box_of.get(tensor.producer or tensor, box_of[node])
            if source != box_of[node]:
                arrows[source, box_of[node]] = None
                leaving.add(tensor)
    boxes = [
        _item_box(x.items[0], ends) if len(x.items) == 1 else _group_box(x, leaving) for x in groups
    ]
    return Diagram(boxes, list(arrows), notes if boxes else ["The graph is empty."])


def _unread(graph: Graph, outputs: set[Tensor]) -> list[Tensor]:
    tensors = graph.tensors.values()
    hidden = {x for node in toposort_nodes(tensors) for x in node.inputs} | graph.superseded
    return [x for x in tensors if x in outputs or x not in hidden]


def _items(ends: Sequence[Tensor]) -> list[_Item]:
    """The ops and inputs that `ends` need, in topological order."""
    nodes = toposort_nodes(ends)
    fed = (x for node in nodes for x in node.inputs if x.kind == "placeholder")
    return [*dict.fromkeys([*fed, *(x for x in ends if x.producer is None)]), *nodes]


@dataclass(frozen=True)
class _Group:
    title: str
    items: list[_Item]


def _scope(item: _Item) -> list[str]:
    if isinstance(item, Tensor):
        return [] if item.kind == "placeholder" else item.name.strip("/").split("/")[:-1]
    name = item.outputs[0].name
    # One node of a file may become several ops, of which only the last has its name.
    if "/" not in name and isinstance(item.origin, ImportedNode):
        name = item.origin.name
    return name.strip("/").split("/")[:-1]


def _grouped(items: Sequence[_Item], max_boxes: int) -> tuple[list[_Group], list[str]]:
    """Group by the deepest name scopes that fit in `max_boxes`. If none do, hide the middle."""
    groups, notes = [_Group("", [x]) for x in items], []
    scopes = [_scope(x) for x in items]
    for depth in range(max(map(len, scopes), default=0), 0, -1):
        if len(groups) <= max_boxes:
            break
        found: dict[Hashable, _Group] = {}
        for item, scope in zip(items, scopes, strict=True):
            title = "/".join(scope[:depth])
            found.setdefault(title or item, _Group(title + "/", [])).items.append(item)
        # A scope around everything would leave nothing to see.
        collapsed = sum(len(group.items) > 1 for group in found.values())
        if depth == 1 and len(found) < max_boxes // 10 and collapsed < 2:
            break
        groups = list(found.values())
        notes = [f"Name scopes are collapsed at depth {depth}."] * (len(groups) < len(items))
    if len(groups) > max_boxes:
        head = max_boxes // 2
        tail = len(groups) - (max_boxes - 1 - head)
        middle = [x for group in groups[head:tail] for x in group.items]
        groups[head:tail] = [_Group("not shown", middle)]
        notes.append(f"{len(middle):,} ops and inputs in the middle are not shown.")
    if notes:
        notes.append("To see more, raise max_boxes or choose outputs.")
    return groups, notes


def _item_box(item: _Item, ends: set[Tensor]) -> Box:
    if isinstance(item, Tensor):
        assert item.kind != "array"
        return Box(item.name, [f"{item.kind} {item.type}"], item.kind)
    first, *others = item.outputs
    lines = [f"{item.definition.name} \u2192 {first.type}"]
    lines += [f"{x.name}: {x.type}" for x in others[:_MAX_LISTED]]
    if len(others) > _MAX_LISTED:
        lines.append(f"and {len(others) - _MAX_LISTED} more results")
    stored = list(dict.fromkeys(x for x in item.inputs if x.array is not None))
    chips = list(map(_chip, stored[:_MAX_LISTED]))
    if len(stored) > _MAX_LISTED:
        chips.append(Chip(f"and {len(stored) - _MAX_LISTED} more", "", "constant"))
    return Box(first.name, lines, "op" if ends.isdisjoint(item.outputs) else "output", chips)


def _chip(tensor: Tensor) -> Chip:
    style: Style = "variable" if tensor.kind == "variable" else "constant"
    return Chip(tensor.name, str(tensor.type), style)


def _group_box(group: _Group, leaving: set[Tensor]) -> Box:
    nodes = [x for x in group.items if isinstance(x, Node)]
    tensors = {x for x in group.items if isinstance(x, Tensor)}
    tensors.update(x for node in nodes for x in node.inputs)
    numbers = sum(x.array.size for x in tensors if x.array is not None)
    counts = Counter(node.definition.name for node in nodes)
    results = dict.fromkeys(str(x.type) for node in nodes for x in node.outputs if x in leaving)
    common = ", ".join(f"{count} {op}" for op, count in counts.most_common(_MAX_LISTED))
    lines = [
        f"{len(nodes):,} ops" + (f", {numbers:,} stored values" if numbers else ""),
        *([common + ", ..." * (len(counts) > _MAX_LISTED)] if counts else []),
        *(f"\u2192 {each}" for each in list(results)[-_MAX_LISTED:]),
    ]
    return Box(group.title, lines, "scope")
