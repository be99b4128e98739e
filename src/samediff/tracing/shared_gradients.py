"""Merges the gradient nodes of one target, so that they share a backward pass."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Sequence

from samediff.graph.graph import Input, Node, Tensor


def _group(node: Node, name: str) -> tuple[Tensor, ...]:
    return tuple(node.inputs[x.position] for x in node.arguments.get(name) or ())


def with_shared_gradients(nodes: Sequence[Node]) -> list[Node]:
    """The same nodes, but that the first gradient of a target also gives the later ones."""
    groups: defaultdict[Hashable, list[Node]] = defaultdict(list)
    for node in (
        x for x in nodes if x.definition.name == "gradient" and x.definition.differentiates_by
    ):
        group = groups[_group(node, "targets"), _group(node, "seeds")]
        sources = (x.producer for x in _group(node, "wrt"))
        if not group or all(x is None or x.serial < group[0].serial for x in sources):
            group.append(node)
    merged = {group[0]: _merged(group) for group in groups.values() if len(group) > 1}
    dropped = {x for group in groups.values() for x in group[1:]}
    return [merged.get(x, x) for x in nodes if x not in dropped]


def _merged(group: Sequence[Node]) -> Node:
    first, added = group[0], [x for node in group[1:] for x in _group(node, "wrt")]
    wrt = *first.arguments["wrt"], *(Input(len(first.inputs) + i) for i in range(len(added)))
    return dataclasses.replace(
        first,
        inputs=(*first.inputs, *added),
        arguments={**first.arguments, "wrt": wrt},
        outputs=tuple(x for node in group for x in node.outputs),
    )
