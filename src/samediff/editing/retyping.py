"""Propagates a change of dtypes through nodes, and into the bodies of branches and loops."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from samediff.core.dtypes import COMPLEX, DIFFERENTIABLE, DType, as_dtype, complex_type
from samediff.editing.downcasting import arguments_in_range, checking_user_op_numbers
from samediff.editing.transaction import Changes
from samediff.editing.uses import bodies_of
from samediff.graph.graph import Node, Tensor, toposort_nodes
from samediff.graph_api.subgraphs import Subgraph
from samediff.tracing.infer import infer


def with_precision(dtype: DType, setting: DType) -> DType:
    """What a floating or complex dtype becomes when a whole graph is converted to `setting`."""
    return complex_type(setting) if dtype in COMPLEX else setting


def retype(
    nodes: Sequence[Node], changes: Changes, setting: DType | None, stored: Mapping[Tensor, Tensor]
) -> None:
    """Update the nodes that read `changes.tensors`. Floating `dtype` settings become `setting`.

    In a body, `stored` maps the tensors that capture a constant to that constant.
    """
    for node in nodes:
        before = node.arguments
        own = node.arguments.get("dtype")
        if setting is not None and own is not None and as_dtype(own) in DIFFERENTIABLE:
            node.arguments = {**node.arguments, "dtype": with_precision(as_dtype(own), setting)}
        inputs = [stored.get(x, x) for x in node.inputs]
        # A user's op that was saved decomposed has a body too, but it cannot be retyped.
        has_bodies = "outer" in node.arguments
        if has_bodies:
            _retype_bodies(node, inputs, setting)
        if node.arguments is before and changes.tensors.isdisjoint(node.inputs):
            continue
        changes.nodes.add(node)
        types = infer(node.definition, node.arguments, inputs, node.origin).types
        for tensor, static in zip(node.outputs, types, strict=False):
            _set_dtype(tensor, static.dtype, changes)
        node.arguments = arguments_in_range(node, inputs)
        if not has_bodies:
            with checking_user_op_numbers(node):
                infer(node.definition, node.arguments, inputs, node.origin)


def _set_dtype(tensor: Tensor, dtype: DType, changes: Changes) -> None:
    if tensor.type.dtype != dtype:
        tensor.type = dataclasses.replace(tensor.type, dtype=dtype, known_value=None)
        changes.tensors.add(tensor)


def _retype_bodies(node: Node, inputs: Sequence[Tensor], setting: DType | None) -> None:
    # Copies of a graph share their bodies, so change copies of the bodies.
    node.arguments = {**node.arguments, **{k: _copied(x) for k, x, _ in bodies_of(node, inputs)}}
    initial = [
        inputs[x.position] for key in ("init", "xs", "results") for x in node.arguments.get(key, ())
    ]
    for _, body, captures in bodies_of(node, inputs):
        changes = Changes()
        for parameter, first in zip(body.parameters, initial, strict=False):
            # A while loop with rows has a counter as first parameter, and a bool as first value.
            if first.type.dtype in DIFFERENTIABLE or parameter.type.dtype in DIFFERENTIABLE:
                _set_dtype(parameter, first.type.dtype, changes)
        for capture, outer in captures.items():
            _set_dtype(capture, outer.type.dtype, changes)
        stored = {capture: outer for capture, outer in captures.items() if outer.kind == "constant"}
        retype(toposort_nodes(body.results), changes, setting, stored)


def _copied(body: Subgraph) -> Subgraph:
    copies: dict[Tensor, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        if tensor not in copies:
            copies[tensor] = dataclasses.replace(tensor, handle=None)
        return copies[tensor]

    for node in toposort_nodes(body.results):
        clone = dataclasses.replace(
            node, inputs=tuple(map(copy, node.inputs)), outputs=tuple(map(copy, node.outputs))
        )
        for result in clone.outputs:
            result.producer = clone
    outer = {copy(x): position for x, position in body.outer.items()}
    return Subgraph(tuple(map(copy, body.parameters)), outer, tuple(map(copy, body.results)))
