"""Generating and tuning multiply by quantised weights in int16. The model's own graph is exact."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from samediff.editing.transaction import all_nodes, sparing_kept_weights, transaction
from samediff.graph.graph import Graph, Node
from samediff.ops.quantized import dequantize_blocks, dequantize_n_bits


def has_blocks(node: Node) -> bool:
    return node.definition in (dequantize_blocks.definition, dequantize_n_bits.definition)


def with_rounding(node: Node) -> Mapping[str, Any]:
    """The node's arguments, which allow rounding if it decodes blocks."""
    return {**node.arguments, "rounds": True} if has_blocks(node) else node.arguments


@contextmanager
def rounded_products(graph: Graph) -> Iterator[None]:
    def assign(arguments: Mapping[Node, Mapping[str, Any]]) -> None:
        with sparing_kept_weights(graph), transaction(graph):
            for node, each in arguments.items():
                node.arguments = each

    exact = {x: x.arguments for x in all_nodes(graph) if has_blocks(x)}
    assign({x: with_rounding(x) for x in exact})
    try:
        yield
    finally:
        assign(exact)
