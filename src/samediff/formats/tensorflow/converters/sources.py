"""Constants, placeholders, variables, and ops that hand on their inputs."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

from samediff.core.errors import UnsupportedError
from samediff.formats.dataflow import Opaque
from samediff.formats.tensorflow.node import CONVERTERS, Converted, TensorFlowNode, converts
from samediff.formats.tensorflow.tensors import is_supported, shape_of, type_name
from samediff.graph_api.variable import Variable
from samediff.ops import shapes

# Up to this version of the format, an empty shape stood for any that was not known in full.
_LAST_WITHOUT_PARTIAL_SHAPES = 21


@dataclass(frozen=True, eq=False)
class Resource(Opaque):
    """The handle of a variable."""

    variable: Variable


@functools.cache
def opaque(code: int) -> Opaque:
    """The value of any tensor of an unsupported type. It is harmless until an op reads it."""
    return Opaque(f"of type {type_name(code).lower()}")


def _unsupported_type(node: TensorFlowNode) -> Opaque | None:
    code = node.attributes["dtype"].type if "dtype" in node.attributes else None
    if code is None or is_supported(code):
        return None
    node.ignore(*node.attributes)
    return opaque(code)


@converts("Const")
def _const(node: TensorFlowNode) -> Converted:
    node.ignore("dtype")
    return _unsupported_type(node) or node.take("value")


def _has_partial_shapes(definition: Any) -> bool:
    """Whether the file can express partial shapes.

    Freezing used to drop a graph's version, so its placeholders count as evidence too.
    """
    placeholders = (x for x in definition.node if x.op == "Placeholder" and "shape" in x.attr)
    declared = (shape_of(x.attr["shape"].shape) for x in placeholders)
    is_recent: bool = definition.versions.producer > _LAST_WITHOUT_PARTIAL_SHAPES
    return is_recent or any(shape is None or None in shape for shape in declared)


@converts("Placeholder", "PlaceholderV2")
def _placeholder(node: TensorFlowNode) -> Converted:
    shape = node.take("shape", None)
    if shape == [] and not _has_partial_shapes(node.context.definition):
        shape = None
    return _unsupported_type(node) or node.context.placeholder(node.take("dtype"), shape)


@converts("PlaceholderWithDefault")
def _with_default(node: TensorFlowNode) -> Converted:
    node.ignore("dtype", "shape")
    known = node.known(0) if isinstance(node.value(0), Variable) else None
    return node.value(0) if known is None else known


@converts("Variable", "VariableV2", "VarHandleOp")
def _variable(node: TensorFlowNode) -> Converted:
    if node.name not in node.context.weights:
        raise UnsupportedError("its value was not saved; use a SavedModel or a frozen graph")
    node.ignore(*node.attributes)
    variable = node.context.weights[node.name]()
    return Resource("a variable's handle", variable) if node.op_type == "VarHandleOp" else variable


def variable_in(node: TensorFlowNode) -> Variable:
    """The variable whose handle is the first input. Freezing leaves a constant in its place."""
    handle = node.value(0)
    return handle.variable if isinstance(handle, Resource) else node.input(0)


@converts("ReadVariableOp")
def _read_variable(node: TensorFlowNode) -> Variable:
    node.ignore("dtype")
    return variable_in(node)


@converts("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
def _assign(node: TensorFlowNode) -> Converted:
    if node.context.assigned is None:
        raise UnsupportedError("running a graph never changes its variables")
    node.ignore("dtype", "validate_shape")
    node.context.assigned.add(variable_in(node).tensor)
    return ()


@converts("VariableShape")
def _variable_shape(node: TensorFlowNode) -> Variable:
    return shapes.shape_of(variable_in(node)).astype(node.take("out_type", "int32"))


@converts("ResourceGather", "ResourceGatherNd")
def _resource_gather(node: TensorFlowNode) -> Converted:
    node.ignore("dtype", "validate_indices")
    node.values[0] = variable_in(node)
    if node.op_type == "ResourceGatherNd":
        node.op_type = "GatherNd"
    else:
        node.op_type = "GatherV2"
        node.values.append(node.constant(node.take("batch_dims", 0), "int32"))
    return CONVERTERS[node.op_type](node)


@converts("Identity", "IdentityN", "NoOp", "Snapshot", "DisableCopyOnRead")
def _identity(node: TensorFlowNode) -> Converted:
    return tuple(node.values)
