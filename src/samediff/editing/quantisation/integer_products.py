"""Products that a file spells in integers, as in `cast(MatMulInteger(a, w)) * (sa * sw)`.

Edits first turn one into the same op on dequantised operands, which compiles to the same kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from samediff.core.dtypes import FLOAT32, INT8, INT32, UINT8
from samediff.editing.quantisation.surgery import new_constant, remove_unread
from samediff.editing.transaction import Changes, all_nodes
from samediff.editing.uses import Uses
from samediff.graph.graph import Graph, Node, Tensor
from samediff.graph_api.variable import variable_of
from samediff.ops.quantized import dequantize_linear

_PRODUCTS = "matmul", "conv1d", "conv2d", "conv3dnew"


class _Operand(NamedTuple):
    codes: Tensor
    zero: Tensor | None


@dataclass(frozen=True)
class IntegerProduct:
    # The last multiplication by a scale.
    node: Node
    product: Node
    operands: tuple[_Operand, _Operand]
    scales: tuple[Tensor, Tensor | None]

    @property
    def weight(self) -> Tensor:
        return self.operands[1].codes

    def spell_in_floats(self, changes: Changes) -> None:
        (result,), product, graph = self.node.outputs, self.product, self.weight.graph
        outputs, old = graph.outputs(), [*self.node.inputs, *product.inputs]
        (total,), inputs = product.outputs, []
        for (codes, zero), scale in zip(self.operands, self.scales, strict=True):
            step = (
                variable_of(scale) if scale else new_constant(graph, "scale", np.ones((), FLOAT32))
            )
            inputs.append(
                dequantize_linear(variable_of(codes), step, zero and variable_of(zero)).tensor
            )
        total.producer = None
        product.inputs, product.outputs, product.source = tuple(inputs), (result,), None
        result.producer = product
        changes.nodes.add(product)
        remove_unread(graph, old, outputs)


def integer_products(graph: Graph) -> Iterator[IntegerProduct]:
    nodes = [x for x in all_nodes(graph) if x.definition.name in _PRODUCTS]
    if nodes := [x for x in nodes if x.outputs[0].type.dtype == INT32 and len(x.inputs) == 2]:
        uses, outputs = Uses(graph), set(graph.outputs())
        yield from filter(None, (_matched(node, uses, outputs) for node in nodes))


def _matched(product: Node, uses: Uses, outputs: set[Tensor]) -> IntegerProduct | None:
    def next_node(node: Node, op: str) -> Node | None:
        readers = uses[node.outputs[0]]
        is_only = [x.op for x in readers] == [op] and node.outputs[0] not in outputs
        return (
            readers[0].node
            if is_only and readers[0].node.outputs[0].type.dtype == FLOAT32
            else None
        )

    (a, w), last = map(_operand, product.inputs), next_node(product, "cast")
    if not (a and w and last) or w.codes.version is None:
        return None
    factors: list[Tensor] = []
    while len(factors) < 2 and (node := next_node(last, "multiply")) and len(node.inputs) == 2:
        factors += _factors(next(x for x in node.inputs if x is not last.outputs[0]))
        last = node
    own = next((x for x in factors if x.version is None), factors[0] if factors else None)
    others = [x for x in factors if x is not own]
    if own is None or own.type.shape not in ((), (1,)) or len(factors) > len(others) + 1:
        return None
    columns = [(), (1,), *[(w.codes.type.shape or ())[-1:]] * (product.definition.name == "matmul")]
    if len(others) > 1 or any(x.version is None or x.type.shape not in columns for x in others):
        return None
    return IntegerProduct(last, product, (a, w), (own, others[0] if others else None))


def _made_by(tensor: Tensor, op: str) -> tuple[Tensor, ...]:
    node = tensor.producer
    return node.inputs if node and node.definition.name == op else ()


def _factors(tensor: Tensor) -> tuple[Tensor, ...]:
    return both if len(both := _made_by(tensor, "multiply")) == 2 else (tensor,)


def _operand(tensor: Tensor) -> _Operand | None:
    terms = _made_by(tensor, "subtract")
    found = [_made_by(x, "cast") for x in (terms if len(terms) == 2 else [tensor])]
    if not all(found) or {x[0].type.dtype for x in found} not in ({INT8}, {UINT8}):
        return None
    return _Operand(found[0][0], found[1][0] if len(found) > 1 else None)
