"""Converts a model's main graph, and goes on after a refusal, to report all of them at once."""

from __future__ import annotations

from collections import defaultdict

import onnx

from samediff.core.dtypes import FLOAT32
from samediff.core.errors import LimitError, SameDiffError, UnsupportedError
from samediff.core.origin import ImportedNode
from samediff.formats.onnx.functions import in_dependency_order
from samediff.formats.onnx.operators import node_name
from samediff.formats.onnx.scope import Scope
from samediff.formats.onnx.tensors import declared_type
from samediff.graph.graph import StaticType, Tensor
from samediff.graph_api.variable import Variable, variable_of
from samediff.shapes import sizes


def convert_or_refuse(model: onnx.ModelProto, scope: Scope) -> None:
    graph, unknown = model.graph, _unknown_operators(scope, list(model.graph.node))
    declared = {x.name: x.type for x in (*graph.value_info, *graph.output)}
    refused: defaultdict[str, list[UnsupportedError]] = defaultdict(list)
    for proto in in_dependency_order(graph.node):
        try:
            if not (unknown and _unknown_operators(scope, [proto])):
                scope.convert(proto)
                continue
        except UnsupportedError as error:
            refused[f"{proto.op_type}: {error.cause}"].append(error)
        except SameDiffError as error:
            # After a refusal, an error may come from a wrong guess at that node's results.
            if not (unknown or refused):
                raise
            if isinstance(error, LimitError):
                break
        for name in filter(None, proto.output):
            scope.values[name] = _stand_in(scope, proto, declared.get(name))
    errors = [*([unknown] if unknown else []), *(x[0] for x in refused.values())]
    if len(errors) == 1:
        raise errors[0]
    if errors:
        lines = [f"{cause} ({len(x)}, such as the {x[0].origin})" for cause, x in refused.items()]
        first = unknown.cause + ". Also" if unknown else f"{scope.file} has what is not supported"
        raise UnsupportedError("\n  ".join([f"{first}:", *lines]))


def _unknown_operators(scope: Scope, nodes: list[onnx.NodeProto]) -> UnsupportedError | None:
    try:
        scope.operators.check(nodes, scope.opsets)
    except UnsupportedError as error:
        return error
    return None


def _stand_in(scope: Scope, proto: onnx.NodeProto, declared: onnx.TypeProto | None) -> Variable:
    """A result of the declared type, or else with the first input's dtype and rank."""
    first = scope.values.get(proto.input[0]) if proto.input else None
    dtype, shape = (first.dtype, first.shape) if isinstance(first, Variable) else (FLOAT32, None)
    known = shape and tuple(sizes.unknown() for _ in shape)
    if declared is not None and declared.tensor_type.elem_type:
        dtype, listed = declared_type(node_name(proto), declared)
        if listed is not None:
            known = tuple(n if isinstance(n, int) else sizes.unknown() for n in listed)
    origin = ImportedNode(scope.file.name, proto.op_type, node_name(proto))
    tensor = Tensor(scope.graph, "", "placeholder", StaticType(dtype, known), origin)
    scope.graph.register([tensor], None, "refused")
    return variable_of(tensor)
