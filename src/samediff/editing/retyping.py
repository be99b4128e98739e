"""Carries a change of dtypes through nodes, and through the bodies of branches and loops."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from samediff.core.dtypes import FLOATS, DType, as_dtype
from samediff.editing.narrowing import fitted_arguments, refusing_lost_numbers
from samediff.editing.transaction import Changes
from samediff.graph.graph import Node, Tensor, toposort_nodes
from samediff.graph_api.subgraphs import Subgraph
from samediff.tracing.infer import infer


def retype(
    nodes: Sequence[Node],
    changes: Changes,
    setting: DType | None,
    stored: Mapping[Tensor, Tensor],
) -> None:
    """Update the nodes that read `changes.tensors`. Floating `dtype` settings become `setting`.

    In a body, `stored` gives the variables and constants that its inputs stand for.
    """
    for node in nodes:
        before = node.arguments
        own = node.arguments.get("dtype")
        if setting is not None and own is not None and as_dtype(own) in FLOATS:
            node.arguments = {**node.arguments, "dtype": setting}
        inputs = [stored.get(x, x) for x in node.inputs]
        # An op that was saved expanded has a body too, but one that fits only its own types.
        has_bodies = "outer" in node.arguments
        if has_bodies:
            node.arguments = {
                key: _retyped_body(x, node, inputs, setting) if isinstance(x, Subgraph) else x
                for key, x in node.arguments.items()
            }
        if node.arguments is before and changes.tensors.isdisjoint(node.inputs):
            continue
        changes.nodes.add(node)
        _infer_dtypes(node, inputs, changes)
        node.arguments = fitted_arguments(node, inputs)
        if not has_bodies:
            with refusing_lost_numbers(node):
                infer(node.definition, node.arguments, inputs, node.origin)


def _infer_dtypes(node: Node, inputs: Sequence[Tensor], changes: Changes) -> None:
    types = infer(node.definition, node.arguments, inputs, node.origin).types
    for tensor, static in zip(node.outputs, types, strict=False):
        _set_dtype(tensor, static.dtype, changes)


def _set_dtype(tensor: Tensor, dtype: DType, changes: Changes) -> None:
    if tensor.type.dtype != dtype:
        tensor.type = dataclasses.replace(tensor.type, dtype=dtype, contents=None)
        changes.tensors.add(tensor)


def _retyped_body(
    body: Subgraph, owner: Node, inputs: Sequence[Tensor], setting: DType | None
) -> Subgraph:
    """A new body, since copies of a graph share theirs."""

    def given(parameter: str) -> list[Tensor]:
        return [inputs[x.position] for x in owner.arguments.get(parameter, ())]

    body, changes, outer = _copied(body), Changes(), given("outer")
    for parameter, first in zip(
        body.parameters, given("init") + given("xs") + given("results"), strict=False
    ):
        # An unrolled loop's first parameter is its counter, and its first value a condition.
        if first.type.dtype in FLOATS or parameter.type.dtype in FLOATS:
            _set_dtype(parameter, first.type.dtype, changes)
    for stand_in, position in body.outer.items():
        _set_dtype(stand_in, outer[position].type.dtype, changes)
    stored = {x: outer[i] for x, i in body.outer.items() if outer[i].kind == "constant"}
    retype(toposort_nodes(body.results), changes, setting, stored)
    return body


def _copied(body: Subgraph) -> Subgraph:
    copies: dict[Tensor, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        if tensor not in copies:
            copies[tensor] = dataclasses.replace(tensor, handle=None)
        return copies[tensor]

    for node in toposort_nodes(body.results):
        twin = dataclasses.replace(
            node, inputs=tuple(map(copy, node.inputs)), outputs=tuple(map(copy, node.outputs))
        )
        for result in twin.outputs:
            result.producer = twin
    outer = {copy(x): position for x, position in body.outer.items()}
    return Subgraph(tuple(map(copy, body.parameters)), outer, tuple(map(copy, body.results)))
