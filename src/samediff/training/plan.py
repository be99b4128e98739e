"""Which parts of a graph a training step reads and changes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from samediff.core.dtypes import COMPLEX, DIFFERENTIABLE, FLOATS, INTEGERS
from samediff.core.errors import ArgumentError, DTypeError, GraphError
from samediff.editing.quantisation.stored import codes_of, shape_of
from samediff.graph.graph import Graph, Tensor, toposort_nodes
from samediff.graph_api.derivatives import check_differentiable
from samediff.ops.derivatives import stop_gradient
from samediff.ops.quantized import QUANTISERS
from samediff.runtime.function import required_placeholders


class Plan:
    """The tensors that a step reads, trains and updates. Valid until the graph is edited."""

    def __init__(self, graph: Graph, losses: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        if not losses:
            raise ArgumentError("training needs at least one loss")
        self.graph, self.edits = graph, graph.edits
        self.losses, self.outputs = list(dict.fromkeys(losses)), list(outputs)
        reached = _reached_by_gradient(self.losses)
        self.weights = [
            x
            for x in graph.tensors.values()
            if x.kind == "variable" and x in reached and x not in graph.step_updates
        ]
        check_differentiable(self.losses, self.weights)
        _check_real([*self.losses, *self.weights])
        nodes = set(toposort_nodes(self.losses))
        read = {x for node in nodes for x in node.inputs}
        # The running statistics of a layer that the losses do not use are not updated.
        self.statistics = {
            x: new
            for x, new in graph.step_updates.items()
            if new.producer in nodes or (x in read and read >= set(required_placeholders([new])))
        }
        self.computed = [*self.losses, *self.outputs, *self.statistics.values()]
        self.inputs = required_placeholders(self.computed)

        read = read.difference(self.weights, self.statistics)
        self.trained = _elements(self.weights)
        # Scalar constants are mostly an epsilon or a scale, and not weights.
        self.frozen = _elements(x for x in read if x.type.dtype in FLOATS and x.type.shape != ())
        quantised = sum(math.prod(shape_of(x) or ()) for x in read if codes_of(x))
        self.frozen += quantised
        if not self.trained:
            names = ", ".join(repr(x.name) for x in self.losses)
            cause = f"{self.frozen:,} parameters are frozen; convert_to_variables() unfreezes them"
            if quantised:
                cause += ", and quantised ones take add_lora()"
            if any(x.kind == "variable" and x not in reached for x in read):
                cause = "none passes through integers, comparisons or stop_gradient"
            raise GraphError(
                f"nothing to train: no variable has a gradient from {names}, and {cause}"
            )


def _check_real(tensors: Iterable[Tensor]) -> None:
    for x in tensors:
        if x.type.dtype in COMPLEX:
            raise DTypeError(
                f"training needs real losses and weights, but {x.name!r} is {x.type.dtype}; "
                "make a complex weight from two real variables, with samediff.math.complex"
            )


def _reached_by_gradient(losses: Sequence[Tensor]) -> set[Tensor]:
    reached, nodes, quantised = set(losses), toposort_nodes(losses), set[Tensor]()
    for node in nodes:
        if node.definition.name in QUANTISERS or not quantised.isdisjoint(node.inputs):
            quantised.update(x for x in node.outputs if x.type.dtype in INTEGERS)
    for node in reversed(nodes):
        if node.definition is not stop_gradient.definition and not reached.isdisjoint(node.outputs):
            reached.update(
                x for x in node.inputs if x.type.dtype in DIFFERENTIABLE or x in quantised
            )
    return reached


def _elements(tensors: Iterable[Tensor]) -> int:
    return sum(x.array.size for x in tensors if x.array is not None)
