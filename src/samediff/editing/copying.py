"""Copies a graph, or a part of it, into another. Arrays are read-only, so they are shared."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

from samediff.core.dtypes import DIFFERENTIABLE
from samediff.core.errors import ArgumentError, DTypeError, GraphError, ShapeError
from samediff.editing.transaction import Changes, all_nodes, transaction
from samediff.graph.graph import Graph, Node, Tensor, toposort_nodes
from samediff.graph_api.derivatives import targets_and_sources
from samediff.graph_api.variable import variable_of
from samediff.ops.shapes import identity


def copy_into(graph: Graph, source: Graph) -> None:
    """Make the empty `graph` a copy of `source`."""
    with transaction(graph) as changes:
        _copy_whole(graph, source, changes)


def snapshot(source: Graph) -> Graph:
    """A copy without type inference, to write to a file while `source` goes on training."""
    if source.body_tensors is not None:
        raise GraphError("a graph cannot be saved from the body of a branch or loop")
    graph = Graph()
    _copy_whole(graph, source, Changes())
    return graph


def _copy_whole(graph: Graph, source: Graph, changes: Changes) -> None:
    tensors = list(source.tensors.values())
    nodes = toposort_nodes(tensors)
    with source.frozen_state():
        copies = _copy(graph, source, tensors, nodes, {}, changes)
        graph.declared_outputs = [copies[x] for x in source.declared_outputs]
        _copy_state(graph, source, copies)
        graph.missing_loss = source.missing_loss
        graph.kept_weights = {
            label: {copies[x]: array for x, array in kept.items() if x in copies}
            for label, kept in source.kept_weights.items()
        }


def cut_into(
    graph: Graph, source: Graph, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> None:
    """Fill the empty `graph` with what computes `outputs`, with `inputs` as placeholders."""
    fed = dict.fromkeys(inputs)
    nodes = _nodes_between(fed, outputs)
    _check_derivatives(nodes, fed)
    kept = {*outputs, *(x for node in nodes for x in (*node.inputs, *node.outputs))}
    with transaction(graph) as changes, source.frozen_state():
        given = {x: _placeholder_like(graph, x) for x in fed}
        tensors = [x for x in source.tensors.values() if x in kept and x not in fed]
        copies = _copy(graph, source, tensors, nodes, given, changes)
        graph.declared_outputs = [copies[x] for x in dict.fromkeys(outputs)]
        _copy_state(graph, source, copies)


def join(
    graph: Graph, other: Graph, connections: Mapping[Tensor, Tensor], prefix: str | None
) -> dict[str, Tensor]:
    """Copy `other` into `graph`, which feeds its connected placeholders. Returns its outputs."""
    for placeholder, feed in connections.items():
        _check_connection(placeholder, feed)
    tensors = [x for x in other.tensors.values() if x not in connections]
    nodes, outputs, losses = all_nodes(other), other.outputs(), list(other.losses)
    remaining = [x for x in graph.outputs() if x not in connections.values()]
    with transaction(graph) as changes, nullcontext() if prefix is None else graph.scope(prefix):
        # An identity op keeps the placeholder's name, and derivatives with respect to it.
        given = {
            x: identity(variable_of(feed), name=x.name).tensor for x, feed in connections.items()
        }
        with other.frozen_state():
            copies = _copy(graph, other, tensors, nodes, given, changes, new_streams=True)
        if graph.declared_outputs or other.declared_outputs:
            graph.declared_outputs = remaining + [copies[x] for x in outputs]
        graph.losses += [copies[x] for x in losses]
        graph.step_updates |= _step_updates(other, copies)
    return {x.name: copies[x] for x in outputs}


def _copy(
    graph: Graph,
    source: Graph,
    tensors: Iterable[Tensor],
    nodes: Sequence[Node],
    given: Mapping[Tensor, Tensor],
    changes: Changes,
    *,
    new_streams: bool = False,
) -> dict[Tensor, Tensor]:
    """Copy tensors and nodes into `graph`, and return the copy of each tensor.

    `given` holds tensors that already have a counterpart. With `new_streams`, the copied nodes
    share no random stream with those already in `graph`.
    """
    count = source.streams
    first = graph.streams if new_streams else 0
    copies = dict(given)
    for tensor in tensors:
        if tensor.kind == "placeholder":
            copies[tensor] = _placeholder_like(graph, tensor)
            copies[tensor].is_label = tensor.is_label
        else:
            # Copy `version`, not `array`, so that a prepacked weight is not unpacked.
            version: Any = tensor.version
            copies[tensor] = dataclasses.replace(tensor, graph=graph, array=version, handle=None)
            graph.register([copies[tensor]], tensor.name)
            if new_streams:
                copies[tensor].alias = None
    # A graph may be joined twice, and the two copies of an operator must be told apart.
    operator_of = functools.cache(dataclasses.replace) if new_streams else None
    for node in nodes:
        inputs = tuple(copies[x] for x in node.inputs)
        clone = dataclasses.replace(node, inputs=inputs, stream=first + node.stream)
        if operator_of and node.source:
            clone.source = node.source._replace(operator=operator_of(node.source.operator))
        outputs = (unused_like(graph, x) if x in given else copies[x] for x in node.outputs)
        clone.outputs = tuple(outputs)
        clone.move_to_end()
        for result in clone.outputs:
            result.producer = clone
        changes.nodes.add(clone)
    graph.streams = first + count
    graph.superseded |= {copies[x] for x in source.superseded if x in copies and x not in given}
    return copies


def _placeholder_like(graph: Graph, tensor: Tensor) -> Tensor:
    static = tensor.type
    return graph.add_placeholder(tensor.name, static.dtype, static.declared_shape, tensor.origin)


def unused_like(graph: Graph, tensor: Tensor) -> Tensor:
    """A dummy output for a node whose result `tensor` is now fed, or computed by another node."""
    unused = dataclasses.replace(tensor, graph=graph, handle=None, is_default=False)
    graph.register([unused], None, f"{tensor.name}-replaced")
    graph.superseded.add(unused)
    return unused


def _copy_state(graph: Graph, source: Graph, copies: Mapping[Tensor, Tensor]) -> None:
    graph.backend = source.backend
    graph.checks_feed_shapes = source.checks_feed_shapes
    graph.checks_size_names = source.checks_size_names
    graph.metadata = dict(source.metadata)
    graph.losses = [copies[x] for x in source.losses if x in copies]
    graph.random_state.draws = source.random_state.draws
    graph.training_config = copy.deepcopy(source.training_config)
    graph.training_progress = copy.deepcopy(source.training_progress)
    graph.updater_state = {
        copies[x]: dict(state) for x, state in source.updater_state.items() if _is_stored(x, copies)
    }
    graph.step_updates = _step_updates(source, copies)


def _step_updates(source: Graph, copies: Mapping[Tensor, Tensor]) -> dict[Tensor, Tensor]:
    updates = source.step_updates.items()
    return {copies[x]: copies[new] for x, new in updates if _is_stored(x, copies) and new in copies}


def _is_stored(tensor: Tensor, copies: Mapping[Tensor, Tensor]) -> bool:
    """Whether `tensor` was copied with its value, rather than dropped or made a placeholder."""
    return tensor in copies and copies[tensor].version is not None


def _nodes_between(inputs: Collection[Tensor], outputs: Sequence[Tensor]) -> list[Node]:
    needed = {x for x in outputs if x not in inputs}
    nodes = []
    for node in reversed(toposort_nodes(outputs)):
        if any(x in needed for x in node.outputs):
            nodes.append(node)
            needed.update(x for x in node.inputs if x not in inputs)
    return nodes[::-1]


def _check_derivatives(nodes: Sequence[Node], inputs: Collection[Tensor]) -> None:
    """Reject a cut across the path of a derivative, which would lose that path's contribution."""
    for derivative in nodes:
        targets, sources = targets_and_sources(derivative)
        if sources and not targets:
            targets = list(derivative.inputs)
        ancestors = toposort_nodes(targets)
        read = {*targets, *(x for node in ancestors for x in node.inputs)}
        reached = set(sources)
        for node in ancestors:
            if any(x in reached for x in node.inputs):
                results = [x for x in node.outputs if x.type.dtype in DIFFERENTIABLE and x in read]
                if crossed := [x for x in results if x in inputs]:
                    raise GraphError(
                        f"cannot cut at {crossed[0].name!r}: the derivative "
                        f"{derivative.outputs[0].name!r} is taken through it"
                    )
                reached.update(results)


def _check_connection(placeholder: Tensor, feed: Tensor) -> None:
    if placeholder.kind != "placeholder":
        raise ArgumentError(f"{placeholder.name!r} is not a placeholder, so it cannot be connected")
    mismatch = f"{placeholder.name!r} takes {placeholder.type}, but {feed.name!r} is {feed.type}"
    if placeholder.type.dtype != feed.type.dtype:
        raise DTypeError(mismatch)
    wanted, found = placeholder.type.shape, feed.type.shape
    if wanted is None or found is None:
        return
    if len(wanted) != len(found) or any(
        isinstance(m, int) and isinstance(n, int) and m != n
        for m, n in zip(wanted, found, strict=True)
    ):
        raise ShapeError(mismatch)
