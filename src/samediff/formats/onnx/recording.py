"""Lets the nodes of an imported graph remember their ONNX operators.

An operator is kept as a small graph: its node, the names of its inputs and outputs, and as
initializers the constants that its converter only looked at. Nodes that pass sequences to one
another count as one operator.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import numpy_helper

from samediff.core.dtypes import STRING
from samediff.formats.constants import present_value
from samediff.formats.onnx.functions import (
    has_external_data,
    in_dependency_order,
    names_read,
    subgraphs,
)
from samediff.formats.onnx.scope import Scope
from samediff.formats.sources import members_between, remember
from samediff.graph.graph import Tensor
from samediff.graph_api.variable import Variable

# The most elements of a constant that is copied into an operator, since no node reads it.
_MAX_COPIED = 1 << 16
# These start the names of inputs that the file's node lacks: the values of one of its attributes,
# and a weight of one of its sub-graphs.
IN_ATTRIBUTE, _HOISTED = "\0attribute ", "\0weight "


def record_sources(model: onnx.ModelProto, scope: Scope) -> None:
    """Call this once the scope has converted the model's main graph."""
    functions = (node for function in model.functions for node in function.node)
    if has_external_data(functions):
        return
    recorder = _Recorder(model, scope)
    for protos in _operators(in_dependency_order(model.graph.node), scope.values):
        recorder.record(protos)


def _operators(
    nodes: Sequence[onnx.NodeProto], values: Mapping[str, Any]
) -> Iterator[list[onnx.NodeProto]]:
    groups = {number: [number] for number in range(len(nodes))}
    owners: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for other in {owners[x] for x in names_read(node) if x in owners} if owners else ():
            groups[number] += groups.pop(other)
            owners |= {name: number for name, owner in owners.items() if owner == other}
        owners |= {x: number for x in node.output if x and not isinstance(values[x], Variable)}
    return ([nodes[number] for number in sorted(group)] for group in groups.values())


def _header(model: onnx.ModelProto) -> bytes:
    main = model.graph
    graph = onnx.GraphProto(
        name=main.name,
        doc_string=main.doc_string,
        input=main.input,
        output=main.output,
        metadata_props=main.metadata_props,
    )
    header = onnx.ModelProto(
        ir_version=model.ir_version,
        opset_import=model.opset_import,
        functions=model.functions,
        graph=graph,
    )
    return header.SerializeToString()


class _Recorder:
    def __init__(self, model: onnx.ModelProto, scope: Scope) -> None:
        self._scope, self._header = scope, _header(model)
        self._names = {
            x.tensor: name for name, x in scope.values.items() if isinstance(x, Variable)
        }
        self._infos = {x.name: x for x in model.graph.value_info}
        # The constants that each initializer or Constant node of a sub-graph became.
        self._inner: defaultdict[int, list[Tensor]] = defaultdict(list)
        for proto, tensor in scope.inner_constants:
            self._inner[id(proto)].append(tensor)

    def record(self, protos: Sequence[onnx.NodeProto]) -> None:
        """Operators that cannot be written back are left without a source."""
        values = self._scope.values
        made = [name for proto in protos for name in proto.output if name]
        outputs = {x: values[x].tensor for x in made if isinstance(values[x], Variable)}
        computed = {name: x for name, x in outputs.items() if x.producer}
        if not computed or len(computed) < len(outputs) or not self._scope.is_written_back(protos):
            return
        members, leaves = members_between(list(outputs.values()), self._names)
        read = dict.fromkeys(x for proto in protos for x in names_read(proto) if x not in made)
        inputs = {self._names[x]: x for x in leaves if x in self._names}
        if not inputs.keys() <= read.keys() or any(node.source for node in members):
            return
        content, attributes = onnx.GraphProto(node=protos), self._scope.attributes
        if len(protos) == 1:
            inputs |= {IN_ATTRIBUTE + attributes[x]: x for x in leaves if x in attributes}
        for name in (x for x in read if x not in inputs):
            known = present_value(values[name]) if isinstance(values.get(name), Variable) else None
            if known is None or known.size > _MAX_COPIED or known.dtype == STRING:
                return
            content.initializer.append(numpy_helper.from_array(known, name))
        for proto, copy in zip(protos, content.node, strict=True):
            self._hoist_weights(proto, copy, set(leaves), inputs)
        if has_external_data(content.node):
            return
        content.input.extend(onnx.ValueInfoProto(name=name) for name in inputs)
        content.output.extend(self._infos.get(x) or onnx.ValueInfoProto(name=x) for x in outputs)
        ends = list(inputs.values()), list(outputs.values())
        remember(self._header, content.SerializeToString(), members, *ends)

    def _hoist_weights(
        self,
        node: onnx.NodeProto,
        copy: onnx.NodeProto,
        read: set[Tensor],
        inputs: dict[str, Tensor],
    ) -> None:
        """Turn the weights in the copy's sub-graphs into inputs, since they may be tuned."""

        def identity(proto: Any, name: str) -> onnx.NodeProto | None:
            tensors = read.intersection(self._inner.get(id(proto), ()))
            if len(tensors) != 1 or (weight := tensors.pop()).is_parameter is False:
                return None
            if not weight.type.shape or weight.type.dtype.kind in "iub":
                return None
            outer = next((x for x, y in inputs.items() if y is weight), f"{_HOISTED}{len(inputs)}")
            inputs[outer] = weight
            return onnx.helper.make_node("Identity", [outer], [name])

        for graph, own in zip(subgraphs(node), subgraphs(copy), strict=True):
            for inner, inner_copy in zip(graph.node, own.node, strict=True):
                self._hoist_weights(inner, inner_copy, read, inputs)
                if inner.op_type == "Constant" and (reader := identity(inner, inner.output[0])):
                    inner_copy.CopyFrom(reader)
            declared = {x.name for x in graph.input}
            for position, weight in reversed(list(enumerate(graph.initializer))):
                if weight.name not in declared and (reader := identity(weight, weight.name)):
                    del own.initializer[position]
                    own.node.insert(0, reader)
