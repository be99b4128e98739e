"""Turns a quantised graph into one of floats."""

from __future__ import annotations

from samediff.core.dtypes import extremes
from samediff.core.errors import GraphError
from samediff.editing.quantisation.integer_products import integer_products
from samediff.editing.quantisation.stored import codes_of, named_weight, value_of
from samediff.editing.quantisation.surgery import compute_as, remove_unread, store_as
from samediff.editing.transaction import Changes, all_nodes, transaction
from samediff.editing.uses import operand
from samediff.graph.graph import Graph, Node, Tensor
from samediff.graph_api.variable import variable_of
from samediff.ops.arithmetic import clip_by_value
from samediff.ops.shapes import identity


def dequantize(graph: Graph) -> list[Tensor]:
    """Returns the weights that were quantised."""
    with transaction(graph) as changes:
        outputs = graph.outputs()
        for product in list(integer_products(graph)):
            product.spell_in_floats(changes)
        nodes = all_nodes(graph)
        named = {x: named_weight(x) for node in nodes for x in node.outputs if codes_of(x)}
        names = {y if y.producer else x: y.name for x, y in named.items()}
        old = [x for weight in names if weight.producer for x in weight.producer.inputs]
        for weight, array in [(x, value_of(x)) for x in names]:
            store_as(weight, array, changes)
        for node in nodes:
            if node.definition.name == "dequantize_linear" and _without_rounding(node, changes):
                old += node.inputs
        if not old:
            raise GraphError("the graph has nothing that is quantised")
        remove_unread(graph, old, outputs)
        # A weight that had only a default name takes that of its integers.
        for weight, name in names.items():
            if name not in graph.tensors and weight.name.rpartition("/")[2].startswith(
                "dequantize_"
            ):
                graph.rename(weight, name)
    return list(names)


def _without_rounding(node: Node, changes: Changes) -> bool:
    """Replace the dequantisation of what has just been quantised, if it is that."""
    source, (result,) = node.inputs[0].producer, node.outputs
    if source is None or result.producer is not node:
        return False
    x = source.inputs[0] if source.inputs else None
    if x is None or x.type.dtype != result.type.dtype:
        return False
    if source.definition.name == "dynamic_quantize_linear" and node.inputs == source.outputs:
        compute_as(result, identity(variable_of(x)), changes)
        return True
    if source.definition.name != "quantize_linear":
        return False
    # The limits stay, since a quantiser drops a ReLU whose work they do.
    pairs = (_limits(each, node.inputs[0]) for each in (source, node))
    if (limits := next(pairs)) is None or limits != next(pairs):
        return False
    compute_as(result, clip_by_value(variable_of(x), *limits), changes)
    return True


def _limits(node: Node, codes: Tensor) -> list[float] | None:
    """The least and the greatest number that the codes stand for, if they have one fixed scale."""
    given = [operand(node, name) for name in ("scale", "zero_point")]
    if any(x and (x.array is None or x.array.size != 1) for x in given):
        return None
    scale, zero = (
        value_of(x).item() if x else getattr(node.arguments.get(name), "value", 0)
        for x, name in zip(given, ("scale", "zero_point"), strict=True)
    )
    return sorted((end - zero) * scale for end in extremes(codes.type.dtype))
