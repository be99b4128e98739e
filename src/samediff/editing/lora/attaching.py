"""Attaches adapters."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral, Real

import numpy as np

from samediff.core.dtypes import FLOATS, Array, DType
from samediff.core.errors import ArgumentError, DTypeError, GraphError
from samediff.core.origin import current_origin
from samediff.editing.conversion import Selection, select
from samediff.editing.lora.structure import (
    WeightMatmul,
    find_adapters,
    view_transposes,
    weight_matmuls,
)
from samediff.editing.lora.weight_updates import WeightRead, find_updates, weight_reads
from samediff.editing.quantisation.integer_products import IntegerProduct, integer_products
from samediff.editing.quantisation.stored import codes_of
from samediff.editing.transaction import all_nodes, transaction
from samediff.editing.weights import find_weights
from samediff.graph.graph import Graph, Tensor, toposort_nodes
from samediff.graph_api.op import unnamed_constant
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops.arithmetic import add
from samediff.ops.products import matmul

WeightUse = WeightMatmul | WeightRead | IntegerProduct


def add_lora(
    graph: Graph, targets: Selection, rank: int, alpha: float | None, seed: int
) -> list[Tensor]:
    """Attach adapters and return their factors. The selected ops of one weight share a pair."""
    for name, value, least in ("rank", rank, 1), ("seed", seed, 0):
        if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
            raise ArgumentError(f"{name} must be an integer of at least {least}, got {value!r}")
    if alpha is not None and not (isinstance(alpha, Real) and 0 < alpha < math.inf):
        raise ArgumentError(f"alpha must be a positive number, got {alpha!r}")
    scale = 1.0 if alpha is None else float(alpha / rank)
    generator = np.random.default_rng(seed)
    factors: list[Tensor] = []
    with transaction(graph) as changes:
        targets = list(targets) if isinstance(targets, Iterator) else targets
        chosen = _chosen(graph, targets)
        if in_integers := [x for uses in chosen for x in uses if isinstance(x, IntegerProduct)]:
            for product in in_integers:
                product.spell_in_floats(changes)
            chosen = _chosen(graph, targets)
        for uses in chosen:
            if products := [x for x in uses if isinstance(x, WeightMatmul)]:
                factors += _adapt_products(products, rank, scale, generator)
            else:
                reads = [x for x in uses if isinstance(x, WeightRead)]
                factors += _adapt_weight(reads, rank, scale, generator)
            weight = uses[0].weight
            weight.kind = "array" if weight.producer else "constant"
            graph.updater_state.pop(weight, None)
            changes.tensors.add(weight)
            changes.nodes.update(x.node for x in uses)
    return factors


def _adapt_products(
    products: Sequence[WeightMatmul], rank: int, scale: float, generator: np.random.Generator
) -> list[Tensor]:
    first = products[0]
    (inputs, outputs), dtype = first.shape, first.node.outputs[0].type.dtype
    random = generator.uniform(-1, 1, (inputs, rank)) / math.sqrt(max(inputs, 1))
    a, b = _factors(first.weight, dtype, random, np.zeros((rank, outputs)))
    for product in products:
        # A matmul that reads the weight transposed needs the transpose of A @ B.
        mirrored = product.flipped != first.flipped
        _attach(product, (b, a) if mirrored else (a, b), mirrored, scale)
    return [a.tensor, b.tensor]


def _adapt_weight(
    reads: Sequence[WeightRead], rank: int, scale: float, generator: np.random.Generator
) -> list[Tensor]:
    first = reads[0]
    a, b = _factors(first.weight, first.source.type.dtype, *first.initial_factors(rank, generator))
    adapted = first.adapted(a, b, scale)
    for read in reads:
        inputs = read.node.inputs
        read.node.inputs = (*inputs[: read.position], adapted, *inputs[read.position + 1 :])
    return [a.tensor, b.tensor]


def candidates(graph: Graph) -> dict[Tensor, list[WeightUse]]:
    """The ops that can take an adapter or have one, under their weights and under their results."""
    adapters, updates = find_adapters(graph), find_updates(graph)
    added = {node for each in adapters for node in each.nodes}
    added.update(node for each in updates for node in each.nodes)
    totals = {adapter.base.node: adapter.total.outputs[0] for adapter in adapters}
    named_by: dict[Tensor, list[WeightUse]] = {}
    in_integers = {x.node: x for x in integer_products(graph)}
    for node in (x for x in all_nodes(graph) if x not in added):
        uses: list[WeightUse] = [*weight_matmuls(node), *weight_reads(node, updates)]
        for use in [in_integers[node]] if node in in_integers else uses:
            named_by.setdefault(use.weight, []).append(use)
            named_by.setdefault(totals.get(node, node.outputs[0]), [use])
    return named_by


def _with_other_names(
    graph: Graph, named_by: Mapping[Tensor, list[WeightUse]]
) -> dict[Tensor, list[WeightUse]]:
    """A quantised product is also known by its weight's floats, and by its operator's result."""
    found, of_operators = dict(named_by), {}
    for tensor, uses in named_by.items():
        for use in (x for x in uses if not isinstance(x, IntegerProduct) and codes_of(x.source)):
            if tensor is use.weight:
                for each in _quantised_forms(use):
                    found.setdefault(each, uses)
            elif use.node.source:
                of_operators[use.node.source.operator] = uses
    for node in all_nodes(graph) if of_operators else ():
        source = node.source
        if (
            source
            and source.operator in of_operators
            and (source.member, 0) in source.operator.outputs
        ):
            found.setdefault(node.outputs[0], of_operators[source.operator])
    return found


def _quantised_forms(use: WeightMatmul | WeightRead) -> list[Tensor]:
    """The dequantised weight, and its transposes on the way to the op."""
    views = toposort_nodes([use.node.inputs[use.position]])
    return [use.source, *(x.outputs[0] for x in views if view_transposes(x) is not None)]


def _chosen(graph: Graph, targets: Selection) -> list[list[WeightUse]]:
    """The selected ops, in groups that share an adapter."""
    named_by = _with_other_names(graph, candidates(graph))
    what = "a matmul, convolution or einsum with a stored weight, or such a weight"
    # A glob pattern skips fixed matrices, such as a filter bank.
    weights = {*find_weights(graph), *(x for x in graph.tensors.values() if x.kind == "variable")}
    fixed = {x for x, uses in named_by.items() if _is_fixed(uses[0], weights)}
    selected = select(graph, targets, named_by.__contains__, what, only_by_name=fixed)
    listed = (x for y in selected for x in named_by[y])
    # A matmul of two weights takes one adapter.
    chosen = {(x.node, isinstance(x, WeightRead) and x.position): x for x in listed}
    if not chosen:
        raise ArgumentError("add_lora needs at least one target")
    adapted = {adapter.base.node: adapter.total.outputs[0] for adapter in find_adapters(graph)}
    groups: dict[object, list[WeightUse]] = {}
    for use in sorted(chosen.values(), key=lambda x: x.node.serial):
        node, is_read = use.node, isinstance(use, WeightRead)
        if node in adapted or (
            isinstance(use, WeightRead) and node.inputs[use.position] is not use.source
        ):
            result = adapted.get(node, node.outputs[0])
            raise GraphError(f"{result.name!r} already has an adapter; merge it first")
        groups.setdefault((use.weight, is_read), []).append(use)
    return list(groups.values())


def _is_fixed(use: WeightUse, weights: set[Tensor]) -> bool:
    return (
        use.weight not in weights
        and use.weight.version is not None
        and use.weight.type.dtype in FLOATS
    )


def _factors(weight: Tensor, dtype: DType, *values: Array) -> Iterator[Variable]:
    for name, array in zip(("lora_a", "lora_b"), values, strict=True):
        tensor = unnamed_constant(weight.graph, array.astype(dtype), current_origin())
        tensor.kind = "variable"
        weight.graph.register([tensor], None, f"{weight.name}/{name}")
        yield variable_of(tensor)


def _attach(
    product: WeightMatmul, factors: Sequence[Variable], mirrored: bool, scale: float
) -> None:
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
