"""Makes edits atomic: node order, types and caches are brought up to date, or nothing changes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from samediff.core.dtypes import FLOATS
from samediff.core.errors import DTypeError, GraphError
from samediff.graph.graph import Graph, Node, Tensor, toposort_nodes
from samediff.graph_api.derivatives import check_differentiable, targets_and_sources
from samediff.tracing.infer import infer


@dataclass
class Changes:
    """The tensors whose type or kind an edit changed, and the nodes whose inputs it changed."""

    tensors: set[Tensor] = field(default_factory=set)
    nodes: set[Node] = field(default_factory=set)


@contextmanager
def transaction(graph: Graph) -> Iterator[Changes]:
    """A block that may mutate tensors and nodes in place, so that Variables stay valid.

    Record the mutations in the yielded `Changes`. Any exception rolls the graph back.
    """
    if graph.body_tensors is not None:
        raise GraphError("a graph cannot be edited from the body of a branch or loop")
    saved = [(x, vars(x).copy()) for x in (*graph.tensors.values(), *all_nodes(graph))]
    containers = {k: v.copy() for k, v in vars(graph).items() if isinstance(v, dict | list | set)}
    streams = graph.streams
    changes = Changes()
    try:
        graph.kept_weights = {}
        yield changes
        _commit(graph, changes)
    except BaseException:
        for item, fields in saved:
            vars(item).update({k: v for k, v in fields.items() if k != "handle"})
        vars(graph).update(containers)
        graph.streams = streams
        raise
    finally:
        graph.compiled.clear()
        graph.edits += 1


@contextmanager
def sparing_kept_weights(graph: Graph) -> Iterator[None]:
    """Wraps edits that change no weight, so that the sets kept by training outlive them."""
    kept = graph.kept_weights
    yield
    graph.kept_weights = kept


def all_nodes(graph: Graph) -> list[Node]:
    return toposort_nodes(graph.tensors.values())


def _commit(graph: Graph, changes: Changes) -> None:
    """Restore the topological order, infer the changed types again, and validate the result."""
    nodes = _in_dependency_order(all_nodes(graph))
    for node in nodes:
        node.move_to_end()
        if node in changes.nodes or any(x in changes.tensors for x in node.inputs):
            _infer_again(node, changes)
    for node in nodes:
        if node.definition.differentiates_by:
            check_differentiable(*targets_and_sources(node))
    for loss in graph.losses:
        if loss.type.dtype not in FLOATS:
            raise DTypeError(f"a loss must be floating, but {loss.name!r} is {loss.type.dtype}")


def _infer_again(node: Node, changes: Changes) -> None:
    inferred = infer(node.definition, node.arguments, node.inputs, node.origin)
    if len(inferred.types) != len(node.outputs):
        raise GraphError(
            f"{node.outputs[0].name!r} is one of {len(node.outputs)} results of "
            f"{node.definition.name}, which would have {len(inferred.types)} after the edit"
        )
    node.underivable = inferred.underivable
    for tensor, static in zip(node.outputs, inferred.types, strict=True):
        if tensor.type != static:
            tensor.type = static
            changes.tensors.add(tensor)


def _in_dependency_order(nodes: Sequence[Node]) -> list[Node]:
    """A depth-first topological sort, which keeps the order of nodes that are sorted already."""
    done: dict[Node, None] = {}
    for start in nodes:
        # The path from `start`, with the inputs of each node that are still to be visited.
        path = {start: iter(start.inputs)}
        while path:
            last = next(reversed(path))
            tensor = next(path[last], None)
            if tensor is None:
                path.popitem()
                done[last] = None
            elif tensor.producer in path:
                raise GraphError(
                    f"the edit would make a cycle: {tensor.name!r} would depend on itself; "
                    "to put ops after a value, give replace a function of that value"
                )
            elif tensor.producer is not None and tensor.producer not in done:
                path[tensor.producer] = iter(tensor.producer.inputs)
    return list(done)
