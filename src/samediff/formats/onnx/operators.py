"""Finds what defines each operator of a model, and lists those that nothing defines."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import onnx

from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.converters import CONVERTERS
from samediff.formats.onnx.converters.table import operator_name, plain_domain
from samediff.formats.onnx.functions import (
    Opsets,
    nested_nodes,
    opsets_of,
    schema_with_body,
    standard_body,
    typical_body,
)

# Operators that were replaced before this opset had other rules, as for broadcasting.
_OLDEST_OPSET = 7


def node_name(node: onnx.NodeProto) -> str:
    return node.name or (node.output[0] if node.output else "")


def check_schema(node: onnx.NodeProto, opset: int) -> None:
    """Check the version of a standard operator, and the types of its attributes."""
    op_type = node.op_type
    if not onnx.defs.has(op_type):
        return  # a user's own
    if not onnx.defs.has(op_type, opset):
        raise FormatError(f"opset {opset} has no such operator")
    if opset < _OLDEST_OPSET and onnx.defs.get_schema(op_type, _OLDEST_OPSET).since_version > opset:
        raise UnsupportedError(f"its version in opset {opset} is not supported")
    declared: Any = onnx.defs.get_schema(op_type, opset).attributes
    for attribute in node.attribute:
        if attribute.name in declared and attribute.type != declared[attribute.name].type.value:
            kind = declared[attribute.name].type.name
            raise FormatError(f"the attribute {attribute.name!r} must be of type {kind}")


class Operators:
    """A converter comes first, then a function of the model, then the standard's body."""

    def __init__(self, model: onnx.ModelProto, file: Path) -> None:
        self._file = file
        self._functions = {(plain_domain(f.domain), f.name, f.overload): f for f in model.functions}

    def local_function(self, node: onnx.NodeProto) -> onnx.FunctionProto | None:
        return self._functions.get((plain_domain(node.domain), node.op_type, node.overload))

    def check(self, nodes: Iterable[onnx.NodeProto], opsets: Opsets) -> None:
        missing: defaultdict[str, list[str]] = defaultdict(list)
        for operator, name in self.leaves(nodes, opsets):
            if operator not in CONVERTERS:
                missing[operator].append(name)
        if missing:
            listed = (
                f"{op} ({len(names)}, such as {names[0]!r})"
                for op, names in sorted(missing.items())
            )
            raise UnsupportedError(
                f"{self._file} has ONNX operators that are not supported: {', '.join(listed)}"
            )

    def leaves(self, nodes: Iterable[onnx.NodeProto], opsets: Opsets) -> Iterator[tuple[str, str]]:
        """The operator and name of each node that is not a call, in sub-graphs and functions too.

        A model's function is entered once.
        """
        return self._leaves(nodes, opsets, (), set())

    def _body(self, schema: Any, node: onnx.NodeProto, opsets: Opsets) -> onnx.FunctionProto | None:
        body = standard_body(schema, node, opsets, None)
        return typical_body(schema, node, opsets) if body is None and self._has_gaps else body

    @functools.cached_property
    def _has_gaps(self) -> bool:
        """Whether the standard's bodies, which hold only its own operators, can lack one."""
        schemas: Any = onnx.defs.get_all_schemas()
        return not all(
            x.name in CONVERTERS or x.has_function or x.has_context_dependent_function
            for x in schemas
            if not x.domain
        )

    def _leaves(
        self, nodes: Iterable[onnx.NodeProto], opsets: Opsets, path: tuple[str, ...], seen: set[str]
    ) -> Iterator[tuple[str, str]]:
        for node in nested_nodes(nodes):
            operator = operator_name(node.domain, node.op_type)
            if operator in CONVERTERS:
                yield operator, node_name(node)
            elif (body := self.local_function(node)) is not None:
                key = f"{operator}:{node.overload}".rstrip(":")
                if key in path:
                    raise FormatError(f"the function {key} of {self._file} is recursive")
                if key not in seen:
                    seen.add(key)
                    yield from self._leaves(
                        body.node, {**opsets, **opsets_of(body)}, (*path, key), seen
                    )
            elif (schema := schema_with_body(node, opsets)) is None:
                yield operator, node_name(node)
            elif (body := self._body(schema, node, opsets)) is not None:
                inner = self._leaves(body.node, {**opsets, **opsets_of(body)}, path, seen)
                yield from ((each, node_name(node)) for each, _ in inner)
