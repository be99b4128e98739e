"""Function bodies: a model's local functions, and those that define standard operators."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx

from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.tensors import type_proto

Opsets = Mapping[str, int]


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def operator_name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if plain_domain(domain) else op_type


def opsets_of(owner: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    found: dict[str, int] = {}
    for each in owner.opset_import:
        domain = plain_domain(each.domain)
        found[domain] = max(each.version, found.get(domain, 0))
    newest = onnx.defs.onnx_opset_version()
    if not 1 <= found.get("", 1) <= newest:
        raise UnsupportedError(f"opset {found['']} is not known; the newest that is, is {newest}")
    return found


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def given_names(graph: onnx.GraphProto) -> list[str]:
    """The names that a graph defines without a node: its inputs and initializers."""
    return [x.name for x in graph.input] + [x.name for x in graph.initializer]


def nested_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those of their sub-graphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)


def names_read(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the outer values that its sub-graphs use."""
    names = [x for x in node.input if x]
    for graph in subgraphs(node):
        own = {*given_names(graph), *(x for inner in graph.node for x in inner.output)}
        used = (
            *(x for inner in graph.node for x in names_read(inner)),
            *(x.name for x in graph.output),
        )
        names += [x for x in used if x not in own]
    return names


def in_dependency_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The nodes in their own order, except that each follows those whose results it reads."""
    producers = {x: number for number, node in enumerate(nodes) for x in node.output if x}
    done: dict[int, None] = {}
    for first in range(len(nodes)):
        path = {} if first in done else {first: iter(names_read(nodes[first]))}
        while path:
            last = next(reversed(path))
            if (name := next(path[last], None)) is None:
                done[path.popitem()[0]] = None
            elif (producer := producers.get(name)) in path:
                raise FormatError(f"{name!r} is needed to compute itself")
            elif producer is not None and producer not in done:
                path[producer] = iter(names_read(nodes[producer]))
    return [nodes[number] for number in done]


def has_external_data(nodes: Iterable[onnx.NodeProto]) -> bool:
    for node in nested_nodes(nodes):
        tensors = [x for each in node.attribute for x in (each.t, *each.tensors)]
        tensors += [x for graph in subgraphs(node) for x in graph.initializer]
        if any(x.data_location == onnx.TensorProto.EXTERNAL for x in tensors):
            return True
    return False


def schema_with_body(node: onnx.NodeProto, opsets: Opsets) -> Any:
    """The operator's schema, or None unless it has a function body."""
    domain = plain_domain(node.domain)
    if not onnx.defs.has(node.op_type, opsets.get(domain, 0), domain):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, opsets[domain], domain)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def standard_body(
    schema: Any, node: onnx.NodeProto, opsets: Opsets, inputs: Sequence[Any] | None
) -> onnx.FunctionProto | None:
    """The standard's function body for this node. Each of `inputs` is a Variable or a type.

    Returns None if the body depends on the input types and `inputs` is None.
    """
    fixed = schema.function_opset_versions
    versions = sorted({*fixed, *schema.context_dependent_function_opset_versions})
    version = max((v for v in versions if v <= opsets[schema.domain]), default=versions[0])
    if version in fixed:
        content = schema.get_function_with_opset_version(version)
    elif inputs is None:
        return None
    else:
        _refuse_captures(node)
        protos = (x if isinstance(x, onnx.TypeProto) else type_proto(x) for x in inputs)
        types = [proto.SerializeToString() for proto in protos]
        try:
            content = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        except (ValueError, RuntimeError, IndexError, onnx.shape_inference.InferenceError) as error:
            raise UnsupportedError(f"the standard has no body for this node: {error}") from None
    body = onnx.FunctionProto.FromString(content)
    if not body.node:
        raise UnsupportedError("the standard has no body for these attributes and input types")
    body.attribute[:] = list(schema.attributes)
    for name, attribute in schema.attributes.items():
        if attribute.default_value.type:
            body.attribute_proto.append(attribute.default_value)
            body.attribute_proto[-1].name = name
    return body


def typical_body(schema: Any, node: onnx.NodeProto, opsets: Opsets) -> onnx.FunctionProto | None:
    """The body for some allowed input types, for checks made before the real types are known."""
    if len(node.input) < schema.min_input or not all(node.input[: schema.min_input]):
        return None
    formals = (schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(len(node.input)))
    codes = [_typical_type(formal.types) for formal in formals]
    # Some bodies depend on a rank or a size too.
    for shape in (None, *([8] * rank for rank in range(1, 5))):
        with contextlib.suppress(UnsupportedError):
            types = [onnx.helper.make_tensor_type_proto(code, shape) for code in codes]
            return standard_body(schema, node, opsets, types)
    return None


def _typical_type(allowed: Collection[str]) -> int:
    names = onnx.TensorProto.DataType.items()
    return min((code for name, code in names if f"tensor({name.lower()})" in allowed), default=0)


def _refuse_captures(node: onnx.NodeProto) -> None:
    """Refuse a sub-graph that reads outer values, whose names mean nothing inside the body."""
    inner = [each for graph in subgraphs(node) for each in nested_nodes(graph.node)]
    graphs = [graph for each in (node, *inner) for graph in subgraphs(each)]
    defined = {name for graph in graphs for name in given_names(graph)}
    defined |= {"", *(name for each in inner for name in each.output)}
    if outer := {name for each in inner for name in each.input} - defined:
        raise UnsupportedError(f"its sub-graph cannot use the outer value {min(outer)!r}")


def bound_nodes(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """Copies of the function's nodes, with the call's attributes in place of references."""
    values = {x.name: x for x in function.attribute_proto}
    for attribute in call.attribute:
        if attribute.name not in values and attribute.name not in function.attribute:
            raise UnsupportedError(f"the attribute {attribute.name!r} is not supported")
        values[attribute.name] = attribute
    if len(call.input) > len(function.input) or len(call.output) > len(function.output):
        raise FormatError("it has more inputs or outputs than its function")
    copy = onnx.FunctionProto(node=function.node)
    for node in nested_nodes(copy.node):
        for position in reversed(range(len(node.attribute))):
            attribute = node.attribute[position]
            name, reference = attribute.name, attribute.ref_attr_name
            if reference and reference not in values:
                del node.attribute[position]
            elif reference:
                if values[reference].HasField("g"):
                    raise UnsupportedError("a graph cannot be passed to a function")
                attribute.CopyFrom(values[reference])
                attribute.name = name
    return list(copy.node)
