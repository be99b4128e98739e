"""Single TensorFlow ops, which the converters of the TensorFlow importer build."""

from __future__ import annotations

from typing import Any

import numpy as np
from google.protobuf import json_format

from samediff.core.dtypes import FLOAT32, FLOATS, INT32
from samediff.core.errors import FormatError
from samediff.formats.constants import add_constant
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.keras.specs import NODE_LAYER
from samediff.formats.layouts import check_layout
from samediff.formats.node import MISSING, SourceNode
from samediff.formats.tensorflow.converters import CONVERTERS, containers, control_flow, sources
from samediff.formats.tensorflow.messages import NodeDef
from samediff.formats.tensorflow.node import TensorFlowNode
from samediff.graph.graph import Graph
from samediff.graph_api.variable import Variable

# These need the rest of a TensorFlow graph: its functions, variables or lists.
_NOT_SINGLE = {module.__name__ for module in (containers, control_flow, sources)}
_OP_TYPES = [op for op, x in CONVERTERS.items() if x.__module__ not in _NOT_SINGLE] + ["Identity"]


class _Node(TensorFlowNode):
    """A node that is in no file. Its attributes are Python values."""

    def __init__(self, op_type: str, inputs: list[Variable], attributes: dict[str, Any]) -> None:
        SourceNode.__init__(self, inputs[0].tensor.graph, op_type, op_type, inputs, attributes)
        self.attributes = attributes

    def _attribute(self, name: str) -> Any:
        return self.attributes.get(name, MISSING)


def run_op(op_type: str, *inputs: Variable, **attributes: Any) -> Any:
    """The result of a TensorFlow op. An attribute that is None has its default."""
    given = {name: x for name, x in attributes.items() if x is not None}
    return _results(_Node(op_type, list(inputs), given))


def _results(node: TensorFlowNode) -> Any:
    found = CONVERTERS[node.op_type](node)
    node.check_all_read()
    return node.constant(found) if isinstance(found, np.ndarray) else found


def constant(graph: Graph, value: Any, floats: Any = FLOAT32) -> Variable:
    """Numbers from JSON, which has lost their dtype. Integers are int32 if they fit."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise FormatError(f"expected numbers, got {value!r}")
    if array.dtype.kind == "f" and array.size:
        array = array.astype(floats)
    elif array.dtype.kind != "b" and (array.astype(INT32) == array).all():
        array = array.astype(INT32)
    return add_constant(graph, array)


@converts(*(f"{NODE_LAYER} {op_type}" for op_type in _OP_TYPES))
def _node_layer(layer: KerasLayer) -> Any:
    proto = json_format.ParseDict(layer.take("node_def"), NodeDef(), ignore_unknown_fields=True)
    inputs, constants = layer.inputs, layer.take("constants", None) or {}
    check_layout(constants, dict, "its constants")
    floats = next((x.dtype for x in inputs if x.dtype in FLOATS), FLOAT32)
    for position in sorted(constants, key=int):
        inputs.insert(int(position), constant(layer.graph, constants[position], floats))
    # Of the context, these converters need only the graph.
    return _results(TensorFlowNode(proto, inputs, layer))  # type: ignore[arg-type]
