"""TensorFlowOpLayer and other single ops, which the TensorFlow importer's converters build."""

from __future__ import annotations

from typing import Any

import numpy as np
from google.protobuf import json_format

from samediff.core.dtypes import FLOAT32, FLOATS, INT32, DType
from samediff.core.errors import FormatError
from samediff.formats.constants import add_constant
from samediff.formats.keras.layer import KerasLayer, converts
from samediff.formats.keras.specs import NODE_LAYER, leaves
from samediff.formats.layouts import check_layout
from samediff.formats.node import MISSING, SourceNode
from samediff.formats.tensorflow.converters import CONVERTERS, containers, control_flow, sources
from samediff.formats.tensorflow.messages import NodeDef
from samediff.formats.tensorflow.node import TensorFlowNode
from samediff.graph_api.variable import Variable
from samediff.ops import shapes

# These need the rest of a TensorFlow graph: its functions, variables or lists.
_NOT_SINGLE = {module.__name__ for module in (containers, control_flow, sources)}
_OP_TYPES = [op for op, x in CONVERTERS.items() if x.__module__ not in _NOT_SINGLE] + ["Identity"]


class SingleNode(TensorFlowNode):
    """A node that is in no file. Its attributes are Python values."""

    def __init__(self, op_type: str, inputs: list[Any], attributes: dict[str, Any]) -> None:
        graphs = [x.tensor.graph for x in inputs if isinstance(x, Variable)]
        if not graphs:
            raise FormatError("none of its arguments is a tensor")
        values = [x if isinstance(x, Variable) else add_constant(graphs[0], x) for x in inputs]
        SourceNode.__init__(self, graphs[0], op_type, op_type, values, attributes)
        self.attributes = attributes

    def _attribute(self, name: str) -> Any:
        return self.attributes.get(name, MISSING)


def run_op(op_type: str, *inputs: Any, **attributes: Any) -> Any:
    """The result of a TensorFlow op. An attribute that is None has its default."""
    given = {name: x for name, x in attributes.items() if x is not None}
    return _results(SingleNode(op_type, list(map(as_tensor, inputs)), given))


def _results(node: TensorFlowNode) -> Any:
    found = CONVERTERS[node.op_type](node)
    node.check_all_read()
    return node.constant(found) if isinstance(found, np.ndarray) else found


def as_tensor(value: Any, dtype: DType | None = None) -> Any:
    """A Variable or an array, as `tf.convert_to_tensor` makes it. Only numbers take `dtype`."""
    if isinstance(value, Variable):
        return value
    if isinstance(value, list | tuple) and (own := dtype_among(value)) is not None:
        return shapes.stack([as_tensor(x, own) for x in value])
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise FormatError(f"expected numbers, got {value!r}")
    if dtype is not None or isinstance(value, np.ndarray):
        return array if dtype is None else array.astype(dtype)
    if array.dtype.kind == "f" and array.size:
        return array.astype(FLOAT32)
    is_small = array.dtype.kind != "b" and (array.astype(INT32) == array).all()
    return array.astype(INT32) if is_small else array


def dtype_among(values: Any) -> DType | None:
    return next((x.dtype for x in leaves(values) if isinstance(x, Variable)), None)


@converts(*(f"{NODE_LAYER} {op_type}" for op_type in _OP_TYPES))
def _node_layer(layer: KerasLayer) -> Any:
    proto = json_format.ParseDict(layer.take("node_def"), NodeDef(), ignore_unknown_fields=True)
    inputs, constants = layer.inputs, layer.take("constants", None) or {}
    check_layout(constants, dict, "its constants")
    floats = next((x.dtype for x in inputs if x.dtype in FLOATS), FLOAT32)
    for position in sorted(constants, key=int):
        # JSON has lost its dtype.
        is_float = (array := as_tensor(constants[position])).dtype in FLOATS
        array = as_tensor(constants[position], floats) if is_float else array
        inputs.insert(int(position), add_constant(layer.graph, array))
    # Of the context, these converters need only the graph.
    return _results(TensorFlowNode(proto, inputs, layer))  # type: ignore[arg-type]
