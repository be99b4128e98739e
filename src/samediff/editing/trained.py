"""Finds the trained weights that a graph's outputs do not need."""

from __future__ import annotations

from collections.abc import Iterable

from samediff.core.dtypes import FLOATS
from samediff.core.graph import Graph, Tensor, nodes_behind
from samediff.core.origin import ImportedNode
from samediff.editing.transaction import all_nodes


def trained_beside_outputs(graph: Graph) -> list[Tensor]:
    """The weights that training may have changed, and that only other results read.

    Updater state is no proof either way: SGD has none, and it can be reset. So a weight counts
    if a loss reads it, or any scalar that may have served as one, or if it was declared in code.
    That spares the old head of a loaded model, and what an edit has superseded.
    """
    nodes = all_nodes(graph)
    used = {x for node in nodes for x in node.inputs} | graph.superseded
    ends = [x for node in nodes for x in node.outputs if x not in used]
    live = needed_for([*ends, *graph.losses]) - needed_for(graph.outputs())
    scalars = [x for x in live if x.producer and x.type.shape == () and x.type.dtype in FLOATS]
    behind_losses = needed_for([*graph.losses, *scalars])
    return [
        x
        for x in graph.tensors.values()
        if x in live and (x.kind == "variable" or x.is_parameter)
        if x in behind_losses or x in graph.updater_state or not isinstance(x.origin, ImportedNode)
    ]


def needed_for(results: Iterable[Tensor]) -> set[Tensor]:
    """The results, and all that they are computed from."""
    found = set(results)
    return found | {x for node in nodes_behind(found) for x in node.inputs}
