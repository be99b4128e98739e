"""The loss of predicting next tokens, which never holds the logits of more than a few of them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from samediff.core.dtypes import BOOL, INT64
from samediff.core.origin import current_origin
from samediff.editing.transaction import sparing_kept_weights, transaction
from samediff.formats.decoders.builder import HIDDEN, LOGITS
from samediff.graph.graph import Graph, Tensor
from samediff.graph_api.control import scan
from samediff.graph_api.functions.derivatives import value_and_grad
from samediff.graph_api.op import make_node
from samediff.graph_api.registry import execute
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops.derivatives import stop_gradient
from samediff.ops.losses import sparse_softmax_cross_entropy

# Feeds in the shape of the input: the token after each position, and whether it carries loss.
TARGETS, IS_LEARNED = "next_ids", "is_learned"
# The most positions whose logits exist at once.
CHUNK = 128


@contextmanager
def next_token_loss(graph: Graph) -> Iterator[Variable]:
    """The mean cross-entropy of the learned tokens. The graph has it only within the context."""
    names, losses = set(graph.tensors), graph.losses
    try:
        with graph.scope("tuning"):
            loss = _loss(graph)
        yield loss
    finally:
        with sparing_kept_weights(graph), transaction(graph):
            for name in graph.tensors.keys() - names:
                del graph.tensors[name]
            graph.losses = losses


def _loss(graph: Graph) -> Variable:
    """Each chunk's gradient is taken with its loss, so that no logits are computed twice."""
    targets, is_learned = (
        variable_of(graph.add_placeholder(x, dtype, ("batch", "length"), current_origin())).rename(
            x
        )
        for x, dtype in ((TARGETS, INT64), (IS_LEARNED, BOOL))
    )
    hidden, logits = graph.find(HIDDEN), graph.find(LOGITS)
    positions, weights = _chunks(is_learned.reshape(-1))
    rows = variable_of(hidden).reshape(-1, (hidden.type.declared_shape or ())[-1])
    states = execute("gather", rows, positions)
    trained = list(dict.fromkeys(_variables_after(hidden, logits)))

    def chunk_loss(sources: list[Variable], labels: Variable, shares: Variable) -> Any:
        given = {x: y.tensor for x, y in zip([hidden, *trained], sources, strict=True)}
        scores = variable_of(_computed_again(logits, given))
        return (sparse_softmax_cross_entropy(scores, labels) * shares).sum()

    def step(sums: list[Variable], chunk: list[Variable]) -> tuple[Any, Any]:
        sources = [chunk[0], *map(variable_of, trained)]
        loss, (slope, *slopes) = value_and_grad(chunk_loss)(sources, *chunk[1:])
        return [x + y for x, y in zip(sums, slopes, strict=True)], (loss, slope)

    zeros = [execute("zeros_like", variable_of(x)) for x in trained]
    labels = execute("gather", targets.reshape(-1), positions)
    sums, (losses, slopes) = scan(step, zeros, [states, labels, weights])
    total: Variable = stop_gradient(losses.sum())
    for x, slope in zip([states, *map(variable_of, trained)], [slopes, *sums], strict=True):
        # This adds zero, and has the gradient `slope`.
        total = total + ((x - stop_gradient(x)) * stop_gradient(slope)).sum()
    return total


def _chunks(is_learned: Variable) -> tuple[Variable, Variable]:
    """The learned positions in rows of equal length, and their weights, which are 0 for padding."""
    found = execute("range", execute("size_at", is_learned, 0))[is_learned]
    count = execute("size_at", found, 0)
    chunks = (count + CHUNK - 1) // CHUNK
    length = (count + chunks - 1) // chunks
    places = execute("range", chunks)[:, None] * length + execute("range", length)
    weights = (places < count).astype("float32") / count.astype("float32")
    return execute("gather", found, execute("minimum", places, count - 1)), weights


def _variables_after(start: Tensor, tensor: Tensor) -> Iterator[Tensor]:
    """What is trained between `start` and the tensor, such as an adapter of the output matrix."""
    if tensor.kind == "variable":
        yield tensor
    elif tensor is not start and tensor.producer is not None:
        for x in tensor.producer.inputs:
            yield from _variables_after(start, x)


def _computed_again(tensor: Tensor, copies: dict[Tensor, Tensor]) -> Tensor:
    """The tensor from these and the stored ones. A matrix thus enters a loop still packed."""
    node, graph = tensor.producer, tensor.graph
    if tensor not in copies and node is not None:
        inputs = [_computed_again(x, copies) for x in node.inputs]
        copy, _ = make_node(graph, node.definition, node.arguments, inputs, node.origin)
        graph.register(copy.outputs, None, node.definition.name)
        copies.update(zip(node.outputs, copy.outputs, strict=True))
    return copies.get(tensor, tensor)
