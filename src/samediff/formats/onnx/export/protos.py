"""Converts a finished graph to protobuf messages, giving each tensor and node a unique name."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from samediff.formats.export.names import Names
from samediff.formats.onnx.export.builder import Builder, Operation, Ref
from samediff.formats.onnx.tensors import code_of
from samediff.graph.graph import DeclaredShape


class GraphWriter:
    """Collects the graph's initializers in `stored`, for the caller to write."""

    def __init__(self, main: Builder) -> None:
        self.stored: dict[str, Ref] = {}
        self._tensor_names, self._node_names = Names(), Names()
        self._names: dict[Ref, str] = {}
        # The user's names are claimed first, starting with the model's inputs and outputs.
        operations = list(main.all_operations())
        read = (x for op in operations for x in op.inputs if x and x.array is not None)
        produced = (x for op in (*main.operations, *operations) for x in op.outputs)
        for ref in (*main.inputs, *main.outputs, *read, *produced):
            if ref.name:
                self._name(ref, "")

    def graph(self, builder: Builder, name: str) -> onnx.GraphProto:
        inputs = [self._info(ref, shape) for ref, shape in builder.inputs.items()]
        nodes = list(map(self._node, builder.operations))
        outputs = [self._info(ref, shape) for ref, shape in builder.outputs.items()]
        return helper.make_graph(nodes, name, inputs, outputs)

    def _name(self, ref: Ref | None, stem: str) -> str:
        if ref is None:
            return ""
        if ref not in self._names:
            self._names[ref] = self._tensor_names.fresh(ref.name or stem)
            if ref.array is not None:
                self.stored[self._names[ref]] = ref
        return self._names[ref]

    def _info(self, ref: Ref, shape: DeclaredShape) -> onnx.ValueInfoProto:
        code = code_of(ref.dtype)
        return helper.make_tensor_value_info(self._name(ref, "carried"), code, shape)

    def _node(self, op: Operation) -> onnx.NodeProto:
        domain, _, op_type = op.operator.rpartition(".")
        stem = f"{op.blame.name}/{op_type}" if op.blame else op_type
        name = self._node_names.fresh(stem)
        inputs = [self._name(x, "constant") for x in op.inputs]
        outputs = [self._name(x, name) for x in op.outputs]
        attributes = {key: self._attribute(key, item) for key, item in op.attributes.items()}
        return helper.make_node(op_type, inputs, outputs, name, domain=domain or None, **attributes)

    def _attribute(self, name: str, item: Any) -> Any:
        if isinstance(item, Builder):
            return self.graph(item, name)
        return numpy_helper.from_array(item) if isinstance(item, np.ndarray) else item
