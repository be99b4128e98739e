"""Redirects the consumers of one tensor to another."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samediff.core.errors import GraphError
from samediff.editing.transaction import all_nodes, transaction
from samediff.graph.graph import Graph, Node, Tensor, toposort_nodes
from samediff.graph_api.derivatives import targets_and_sources
from samediff.graph_api.variable import Variable, tensor_of, variable_of
from samediff.ops.shapes import identity
from samediff.tracing.decompose import differentiated_tensors


def replace(
    graph: Graph, old: Tensor, new: Variable | str | Callable[[Variable], Variable]
) -> Tensor:
    """See `SameDiff.replace`. If `new` is a function, the nodes that it adds still read `old`."""
    old.require_changeable()
    with transaction(graph) as changes:
        outputs = graph.outputs()
        consumers = [node for node in all_nodes(graph) if old in node.inputs]
        tensor = tensor_of(graph, new(variable_of(old)) if callable(new) else new)
        if tensor is old:
            return old
        _redirect(consumers, old, tensor)
        changes.nodes.update(consumers)
        graph.superseded.discard(tensor)
        graph.superseded.add(old)
        graph.losses = _swapped(graph.losses, old, tensor)
        if old in outputs and (graph.declared_outputs or tensor not in graph.outputs()):
            graph.declared_outputs = _swapped(outputs, old, tensor)
    return tensor


def _redirect(consumers: Sequence[Node], old: Tensor, new: Tensor) -> None:
    # A derivative with respect to `old` is kept if the value still flows through `old`. Otherwise
    # it moves to an identity of `new`, so that other uses of `new` do not contribute to it.
    source = old
    if old in differentiated_tensors(consumers) and not _depends_on(new, old):
        new = source = identity(variable_of(new)).tensor
    for node in consumers:
        targets, sources = targets_and_sources(node)
        if source is old and old in sources and not targets:
            raise GraphError(
                f"cannot put ops after {old.name!r}: the body of {node.outputs[0].name!r} "
                "takes a derivative with respect to it"
            )
        by = _source_positions(node)
        node.inputs = tuple(
            x if x is not old else source if position in by else new
            for position, x in enumerate(node.inputs)
        )


def _depends_on(tensor: Tensor, source: Tensor) -> bool:
    return any(source in node.inputs for node in toposort_nodes([tensor]))


def _source_positions(node: Node) -> set[int]:
    by = node.definition.differentiates_by
    return {x.position for x in node.arguments[by]} if by else set()


def _swapped(tensors: list[Tensor], old: Tensor, new: Tensor) -> list[Tensor]:
    return list(dict.fromkeys(new if x is old else x for x in tensors))
