"""Small changes to a graph within a transaction, which keep its tensors' names and handles."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from samediff.core.dtypes import Array
from samediff.core.origin import current_origin
from samediff.editing.transaction import Changes, all_nodes
from samediff.graph.graph import Graph, Node, Tensor
from samediff.graph_api.op import unnamed_constant
from samediff.graph_api.variable import Variable, variable_of
from samediff.runtime.arrays import frozen


def new_constant(graph: Graph, name: str, array: Array) -> Variable:
    tensor = unnamed_constant(graph, array, current_origin())
    tensor.is_parameter = False
    graph.register([tensor], None, name)
    return variable_of(tensor)


def compute_as(tensor: Tensor, new: Variable, changes: Changes) -> None:
    """Make the tensor the result of the node that has just given `new`."""
    graph, node = tensor.graph, new.tensor.producer
    assert node is not None
    del graph.tensors[new.name]
    node.outputs, tensor.producer, tensor.kind = (tensor,), node, "array"
    tensor.is_trained, tensor.is_parameter = False, None
    graph.updater_state.pop(tensor, None)
    with graph.lock:
        tensor.array = None
    changes.nodes.add(node)


def store_as(tensor: Tensor, array: Array, changes: Changes) -> None:
    """Make a computed tensor a weight."""
    tensor.producer, tensor.kind, tensor.is_parameter = None, "constant", True
    tensor.graph.assign(tensor, frozen(array))
    changes.tensors.add(tensor)


def redirect(readers: Iterable[Node], old: Tensor, new: Tensor, changes: Changes) -> None:
    for node in readers:
        node.inputs = tuple(new if x is old else x for x in node.inputs)
        changes.nodes.add(node)


def remove_unread(graph: Graph, tensors: Iterable[Tensor], outputs: Iterable[Tensor]) -> None:
    """Remove those of the tensors that nothing needs now, and then what only they needed."""
    reads = Counter(x for node in all_nodes(graph) for x in node.inputs)
    reads.update([*outputs, *graph.losses, *graph.step_updates, *graph.step_updates.values()])
    pending = list(tensors)
    while pending:
        tensor = pending.pop()
        group = tensor.producer.outputs if tensor.producer else (tensor,)
        is_present = graph.tensors.get(tensor.name) is tensor
        if not is_present or tensor.kind == "placeholder" or any(reads[x] for x in group):
            continue
        for x in group:
            del graph.tensors[x.name]
            graph.updater_state.pop(x, None)
            graph.superseded.discard(x)
        if tensor.producer:
            reads.subtract(tensor.producer.inputs)
            pending += tensor.producer.inputs
