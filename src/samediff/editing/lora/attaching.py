"""Attaches adapters."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from numbers import Integral, Real

import numpy as np

from samediff.core.dtypes import Array
from samediff.core.errors import ArgumentError, DTypeError, GraphError
from samediff.core.origin import current_origin
from samediff.editing.conversion import Selection, select
from samediff.editing.lora.structure import WeightMatmul, find_adapters, weight_matmuls
from samediff.editing.transaction import all_nodes, transaction
from samediff.editing.weights import find_weights
from samediff.graph.graph import Graph, Node, Tensor
from samediff.graph_api.op import unnamed_constant
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops.arithmetic import add
from samediff.ops.products import matmul


def add_lora(
    graph: Graph, targets: Selection, rank: int, alpha: float | None, seed: int
) -> list[Tensor]:
    """Attach adapters and return their factors. The selected matmuls of one weight share a pair."""
    for name, value, least in ("rank", rank, 1), ("seed", seed, 0):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
            raise ArgumentError(f"{name} must be an integer of at least {least}, got {value!r}")
    if alpha is not None and not (isinstance(alpha, Real) and 0 < alpha < math.inf):
        raise ArgumentError(f"alpha must be a positive number, got {alpha!r}")
    scale = 1.0 if alpha is None else float(alpha / rank)
    generator = np.random.default_rng(seed)
    factors: list[Tensor] = []
    with transaction(graph) as changes:
        for weight, products in _chosen(graph, targets).items():
            first = products[0]
            inputs, outputs = first.matrix.shape
            random = generator.uniform(-1, 1, (inputs, rank)) / math.sqrt(max(inputs, 1))
            a = _factor(first, "lora_a", random)
            b = _factor(first, "lora_b", np.zeros((rank, outputs)))
            for product in products:
                # A matmul that reads the weight transposed needs the transpose of A @ B.
                mirrored = product.flipped != first.flipped
                changes.nodes.add(_attach(product, (b, a) if mirrored else (a, b), mirrored, scale))
            weight.kind = "constant"
            graph.updater_state.pop(weight, None)
            changes.tensors.add(weight)
            factors += [a.tensor, b.tensor]
    return factors


def _chosen(graph: Graph, targets: Selection) -> dict[Tensor, list[WeightMatmul]]:
    adapters = find_adapters(graph)
    added = {node for adapter in adapters for node in adapter.nodes}
    adapted = {adapter.base.node: adapter.total.outputs[0] for adapter in adapters}
    named_by: dict[Tensor, list[WeightMatmul]] = {}
    for node in all_nodes(graph):
        if node not in added:
            for product in weight_matmuls(node):
                named_by.setdefault(product.weight, []).append(product)
                named_by.setdefault(adapted.get(node, node.outputs[0]), [product])
    what = "a matmul with a stored floating matrix, or such a matrix"
    # A glob pattern skips fixed matrices, such as a filter bank.
    weights = {*find_weights(graph), *(x for x in graph.tensors.values() if x.kind == "variable")}
    fixed = {x for x, products in named_by.items() if products[0].weight not in weights}
    selected = select(graph, targets, named_by.__contains__, what, only_by_name=fixed)
    chosen = {x.node: x for y in selected for x in named_by[y]}
    if not chosen:
        raise ArgumentError("add_lora needs at least one target")
    by_weight: dict[Tensor, list[WeightMatmul]] = {}
    for node in sorted(chosen, key=lambda node: node.serial):
        if node in adapted:
            raise GraphError(f"{adapted[node].name!r} already has an adapter; merge it first")
        by_weight.setdefault(chosen[node].weight, []).append(chosen[node])
    return by_weight


def _factor(product: WeightMatmul, name: str, values: Array) -> Variable:
    graph, dtype = product.weight.graph, product.node.outputs[0].type.dtype
    tensor = unnamed_constant(graph, values.astype(dtype), current_origin())
    tensor.kind = "variable"
    graph.register([tensor], None, f"{product.weight.name}/{name}")
    return variable_of(tensor)


def _attach(
    product: WeightMatmul, factors: Sequence[Variable], mirrored: bool, scale: float
) -> Node:
    """Add the adapter's output to the matmul's, in a node that takes over the matmul's result."""
    (result,) = product.node.outputs
    graph, (down, up) = result.graph, factors
    if down.dtype != result.type.dtype:
        raise DTypeError(
            f"{product.weight.name!r} is multiplied in both {down.dtype} and {result.type.dtype}; "
            "name those products in separate calls"
        )

    def times(x: Variable, transposed: bool, factor: Variable) -> Variable:
        y: Variable = (
            matmul(factor, x, transpose_a=not mirrored, transpose_b=transposed)
            if product.on_left
            else matmul(x, factor, transpose_a=transposed, transpose_b=mirrored)
        )
        return y

    base = dataclasses.replace(result, handle=None)
    graph.register([base], None, f"{result.name}/lora/base")
    product.node.outputs = (base,)
    with graph.scope(f"{result.name}/lora"):
        low_rank = times(variable_of(product.data), product.data_transposed, down)
        total = add(variable_of(base), times(low_rank * scale, False, up)).tensor
    del graph.tensors[total.name]
    assert total.producer is not None
    result.producer, total.producer.outputs = total.producer, (result,)
    return total.producer
