"""Folds adapters into their weights."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from samediff.core.dtypes import Array, DType
from samediff.core.errors import GraphError
from samediff.editing.downcasting import converted
from samediff.editing.lora.structure import Adapter, find_adapters, view_transposes
from samediff.editing.lora.weight_updates import WeightUpdate, find_updates
from samediff.editing.quantisation.stored import codes_of, named_weight, requantise, value_of
from samediff.editing.quantisation.surgery import redirect
from samediff.editing.transaction import Changes, all_nodes, transaction
from samediff.graph.graph import Graph, Node, Tensor, toposort_nodes
from samediff.graph_api.derivatives import targets_and_sources
from samediff.graph_api.op import make_node, unnamed_constant
from samediff.graph_api.variable import variable_of
from samediff.tracing.decompose import differentiated_tensors


def merge_lora(graph: Graph) -> list[Tensor]:
    """Merge all adapters, and return the weights that now hold their updates."""
    with transaction(graph) as changes:
        adapters, updates = find_adapters(graph), find_updates(graph)
        if not adapters and not updates:
            raise GraphError("the graph has no adapters to merge")
        # Adapters with the same factors in the same orientation make the same update.
        groups: dict[object, list[Adapter]] = defaultdict(list)
        for each in adapters:
            factors = [(x.weight, x.flipped ^ each.base.flipped) for x in (each.down, each.up)]
            order = -1 if each.base.flipped else 1
            groups[each.base.source, each.scale, *factors[::order]].append(each)
        merged = [_fold_update(graph, each, changes) for each in updates]
        results = (node.outputs[0] for each in updates for node in each.nodes)
        _remove(graph, adapters, {*results, *(x for y in updates for x in (y.a, y.b))}, changes)
        folder = _Folder(graph, changes)
        return merged + [weight for group in groups.values() for weight in folder.fold(group)]


def _fold_update(graph: Graph, update: WeightUpdate, changes: Changes) -> Tensor:
    """Update the weight in place if nothing else reads it, and otherwise a copy."""
    weight, nodes, merged = update.source, all_nodes(graph), update.merged()
    others = (x for x in nodes if x is not update.nodes[-1])
    if weight in graph.outputs() or any(weight in x.inputs for x in others):
        weight = _copy_of(weight)
    redirect((x for x in nodes if update.total in x.inputs), update.total, weight, changes)
    return _assign(weight, merged, changes)


def _copy_of(weight: Tensor) -> Tensor:
    graph, node = weight.graph, weight.producer
    if node is None:
        copy = unnamed_constant(graph, value_of(weight), weight.origin)
    else:
        (copy,) = make_node(graph, node.definition, node.arguments, node.inputs, node.origin)[
            0
        ].outputs
    graph.register([copy], None, f"{named_weight(weight).name}/merged")
    return copy


def _assign(weight: Tensor, values: Array, changes: Changes) -> Tensor:
    if codes_of(weight):
        requantise(weight, values, changes)
        return named_weight(weight)
    weight.graph.assign(weight, converted(values, weight.type.dtype, repr(weight.name)))
    weight.is_parameter = weight.is_trained = True
    return weight


def _remove(graph: Graph, adapters: Sequence[Adapter], gone: set[Tensor], changes: Changes) -> None:
    for adapter in adapters:
        base, (result,) = adapter.base.node, adapter.total.outputs
        gone.update(base.outputs, adapter.scaling.outputs)
        for factor in adapter.down, adapter.up:
            views = toposort_nodes([factor.node.inputs[factor.position]])
            gone.update(factor.node.outputs, [factor.weight], *(x.outputs for x in views))
        base.outputs, result.producer = (result,), base
        changes.nodes.add(base)
    for tensor in gone:
        del graph.tensors[tensor.name]
        graph.updater_state.pop(tensor, None)
    graph.superseded -= gone
    nodes = {x.producer for x in graph.tensors.values() if x.producer is not None}
    needs = [(node.outputs[0], x) for node in nodes for x in node.inputs]
    needs += [(x, x) for x in (*graph.declared_outputs, *graph.losses)]
    for reader, tensor in (*needs, *graph.step_updates.items()):
        if tensor in gone:
            raise GraphError(
                f"cannot remove {tensor.name!r}, which is needed for {reader.name!r}; "
                "merge in a graph without that, from sd.cut(outputs=...)"
            )


class _Folder:
    """Updates a weight in place if only the adapted products read it, and otherwise a copy."""

    def __init__(self, graph: Graph, changes: Changes) -> None:
        self._graph, self._changes = graph, changes
        nodes = all_nodes(graph)
        self._differentiated = differentiated_tensors(nodes)
        self._consumers: dict[Tensor, set[tuple[Node, int]]] = defaultdict(set)
        for node in nodes:
            # A derivative with respect to a weight does not count as a consumer of it.
            targets, sources = targets_and_sources(node)
            for position, tensor in enumerate(node.inputs):
                if not targets or tensor not in sources:
                    self._consumers[tensor].add((node, position))
        self._results = {*graph.outputs(), *graph.losses, *graph.step_updates}

    def fold(self, group: Sequence[Adapter]) -> list[Tensor]:
        first = group[0]
        weight = first.base.source
        down, up = (x.matrix.astype(np.float64) for x in (first.down, first.up))
        update = first.scale * down @ up
        merged = value_of(weight).astype(np.float64) + (update.T if first.base.flipped else update)
        for base in (adapter.base for adapter in group):
            self._consumers[base.node.inputs[base.position]].discard((base.node, base.position))
        if not self._is_read(weight):
            return [_assign(weight, merged, self._changes)]
        if not codes_of(weight):
            return self._copies(group, merged)
        copy = _copy_of(weight)
        for base in (adapter.base for adapter in group):
            read, own = base.node.inputs[base.position], variable_of(copy)
            redirect(
                [base.node], read, (own.T if base.read_transposed else own).tensor, self._changes
            )
            if read is not weight and not self._is_read(read):
                self._graph.superseded.add(read)
        return [_assign(copy, merged, self._changes)]

    def _is_read(self, tensor: Tensor) -> bool:
        return tensor in self._results or any(
            view_transposes(node) is None or self._is_read(node.outputs[0])
            for node, _ in self._consumers[tensor]
        )

    def _copies(self, group: Sequence[Adapter], merged: Array) -> list[Tensor]:
        """Copy the merged weight, once for each orientation and dtype in which it is read."""
        copies: dict[tuple[bool, DType], Tensor] = {}
        for base in (adapter.base for adapter in group):
            name, inputs = base.weight.name, list(base.node.inputs)
            read = inputs[base.position]
            views = [node.outputs[0] for node in toposort_nodes([read])]
            if any(x in self._differentiated for x in (base.weight, *views)):
                raise GraphError(
                    f"merging would untie {name!r}, by which a derivative is taken; "
                    "merge in a graph without that, from sd.cut(outputs=...)"
                )
            key = base.read_transposed, read.type.dtype
            if key not in copies:
                array = converted(merged.T if key[0] else merged, key[1], repr(name))
                copies[key] = unnamed_constant(self._graph, array, base.weight.origin)
                copies[key].kind = base.weight.kind
                copies[key].is_parameter = copies[key].is_trained = True
                self._graph.register([copies[key]], None, f"{name}/merged")
            inputs[base.position] = copies[key]
            base.node.inputs = tuple(inputs)
            if views and not self._is_read(read):
                self._graph.superseded.add(read)
        return list(copies.values())
