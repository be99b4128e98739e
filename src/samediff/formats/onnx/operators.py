"""Finds what defines each operator of a model, and lists those that nothing defines."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx

from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.node import listed_by_type
from samediff.formats.node_counts import LOOP_PASSES, Body, NodeCounter
from samediff.formats.onnx.converters import CONVERTERS
from samediff.formats.onnx.functions import (
    Opsets,
    given_names,
    nested_nodes,
    operator_name,
    opsets_of,
    plain_domain,
    schema_with_body,
    standard_body,
    subgraphs,
    typical_body,
)

# Operators that were replaced before this opset had other rules, as for broadcasting.
_OLDEST_OPSET = 7
# onnxruntime runs these in every opset, and the standard has them from this one on.
_RUN_EARLY = {"LayerNormalization": 17, "ThresholdedRelu": 10}
# The onnx package has no schemas for onnxruntime's operators.
_MICROSOFT_NAMES = {
    "INT": """K N axis bits block_size ceil_mode channels_last count_include_pad do_rotary group
        hidden_size input_forget interleaved kv_num_heads local_window_size num_heads opset
        rotary_embedding_dim rotary_interleaved transA transB transBatchA transBatchB
        unidirectional causal gather_axis quant_type quantize_axis smooth_softmax""",
    "FLOAT": "alpha beta clip activation_gamma epsilon mask_filter_value scale softcap",
    "INTS": "dilations kernel_shape pads qkv_hidden_sizes strides",
    "FLOATS": "activation_params",
    "STRING": "activation auto_pad direction",
    "STRINGS": "activations",
}
_MICROSOFT_TYPES = {name: kind for kind, x in _MICROSOFT_NAMES.items() for name in x.split()}


def node_name(node: onnx.NodeProto) -> str:
    return node.name or (node.output[0] if node.output else "")


def check_schema(node: onnx.NodeProto, opset: int) -> None:
    """Check the version of a standard operator, and the types of its attributes."""
    op_type = node.op_type
    if not onnx.defs.has(op_type):
        return  # a user's own, or onnxruntime's
    if op_type in _RUN_EARLY and not onnx.defs.has(op_type, opset):
        opset = _RUN_EARLY[op_type]
    if not onnx.defs.has(op_type, opset):
        raise FormatError(f"opset {opset} has no such operator")
    if opset < _OLDEST_OPSET and onnx.defs.get_schema(op_type, _OLDEST_OPSET).since_version > opset:
        raise UnsupportedError(f"its version in opset {opset} is not supported")
    declared: Any = onnx.defs.get_schema(op_type, opset).attributes
    for attribute in node.attribute:
        if attribute.name in declared and attribute.type != declared[attribute.name].type.value:
            kind = declared[attribute.name].type.name
            raise FormatError(f"the attribute {attribute.name!r} must be of type {kind}")


def check_microsoft_attributes(node: onnx.NodeProto) -> None:
    for attribute in node.attribute:
        kind = _MICROSOFT_TYPES.get(attribute.name)
        if kind and attribute.type != getattr(onnx.AttributeProto, kind):
            raise FormatError(f"the attribute {attribute.name!r} must be of type {kind}")


def _tests_for_nan(node: onnx.NodeProto) -> bool:
    return node.op_type == "IsNaN" or (node.op_type == "Equal" and len(set(node.input)) == 1)


class Operators:
    """Resolves a model's operators: to a converter, else a local function, else a standard body."""

    def __init__(self, model: onnx.ModelProto, file: Path) -> None:
        self._file = file
        self._functions = {(plain_domain(f.domain), f.name, f.overload): f for f in model.functions}
        bodies = (model.graph.node, *(f.node for f in model.functions))
        self.has_nan_test = any(_tests_for_nan(x) for body in bodies for x in nested_nodes(body))

    def local_function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((plain_domain(node.domain), node.op_type, node.overload))

    def check_model(self, model: onnx.ModelProto) -> None:
        """Run every check that needs no conversion."""
        self.check_structure(model)
        self.check(model.graph.node, opsets_of(model))

    def check_structure(self, model: onnx.ModelProto) -> None:
        """Check the names, and the limits on size."""
        for opsets in (model.opset_import, *(x.opset_import for x in model.functions)):
            self._require_text(x.domain for x in opsets)
        self._require_text(given_names(model.graph))
        NodeCounter(self._bodies, self._recursive).count(Body(model.graph.node))

    def _bodies(self, node: onnx.NodeProto) -> Iterator[Body]:
        self._require_text((node.op_type, node.domain, node.overload, *node.output))
        for graph in subgraphs(node):
            self._require_text(given_names(graph))
            yield Body(graph.node, passes=LOOP_PASSES if node.op_type == "Loop" else 1)
        if self._functions and (function := self.local_function(node)) is not None:
            operator = operator_name(node.domain, node.op_type)
            if operator not in CONVERTERS:
                yield Body(function.node, f"{operator}:{node.overload}".rstrip(":"))

    def _recursive(self, name: str) -> FormatError:
        return FormatError(f"the function {name} of {self._file} is recursive")

    def _require_text(self, names: Iterable[str | bytes]) -> None:
        """Protobuf gives bytes for a string that is not UTF-8."""
        for name in names:
            if isinstance(name, bytes):
                raise FormatError(f"{self._file} has a name that is not UTF-8: {name[:80]!r}")

    def check(self, nodes: Iterable[onnx.NodeProto], opsets: Opsets) -> None:
        leaves = self.leaves(nodes, opsets, set())
        if listed := listed_by_type(x for x in leaves if x[0] not in CONVERTERS):
            raise UnsupportedError(
                f"{self._file} has ONNX operators that are not supported: {listed}"
            )

    def _body(self, schema: Any, node: onnx.NodeProto, opsets: Opsets) -> onnx.FunctionProto | None:
        body = standard_body(schema, node, opsets, None)
        if body is None and self._any_standard_op_missing:
            return typical_body(schema, node, opsets)
        return body

    @functools.cached_property
    def _any_standard_op_missing(self) -> bool:
        """Whether any standard operator lacks both a converter and a function body."""
        schemas: Any = onnx.defs.get_all_schemas()
        return not all(
            x.name in CONVERTERS or x.has_function or x.has_context_dependent_function
            for x in schemas
            if not x.domain
        )

    def leaves(
        self, nodes: Iterable[onnx.NodeProto], opsets: Opsets, seen: set[str]
    ) -> Iterator[tuple[str, str]]:
        """The operator and name of each node that is not a call, in sub-graphs and functions too.

        Each local function is visited once, and added to `seen`.
        """
        for node in nested_nodes(nodes):
            operator = operator_name(node.domain, node.op_type)
            if operator in CONVERTERS:
                yield operator, node_name(node)
            elif (body := self.local_function(node)) is not None:
                key = f"{operator}:{node.overload}".rstrip(":")
                if key not in seen:
                    seen.add(key)
                    yield from self.leaves(body.node, {**opsets, **opsets_of(body)}, seen)
            elif (schema := schema_with_body(node, opsets)) is None:
                yield operator, node_name(node)
            elif (body := self._body(schema, node, opsets)) is not None:
                inner = self.leaves(body.node, {**opsets, **opsets_of(body)}, seen)
                yield from ((each, node_name(node)) for each, _ in inner)
