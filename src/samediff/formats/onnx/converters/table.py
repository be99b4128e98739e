"""Where converters are registered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from samediff.core.errors import ArgumentError
from samediff.formats.onnx.node import OnnxNode

# Returns the node's output, or a tuple of them: each a Variable, an array, a list of Variables
# for a sequence, or None for an empty optional.
Converter = Callable[[OnnxNode], Any]

# By `operator_name`.
CONVERTERS: dict[str, Converter] = {}


def plain_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def operator_name(domain: str, op_type: str) -> str:
    return f"{domain}.{op_type}" if plain_domain(domain) else op_type


def converts(*op_types: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return register


def register_converter(
    op_type: str, *, domain: str = "", replace: bool = False
) -> Callable[[Converter], Converter]:
    """Decorates a function that is given an `OnnxNode` and returns the node's outputs."""
    if not isinstance(op_type, str) or not op_type:
        raise ArgumentError(f"register_converter takes an operator's name, got {op_type!r}")
    name = operator_name(domain, op_type)
    if name in CONVERTERS and not replace:
        raise ArgumentError(f"{name} has a converter already; pass replace=True to replace it")
    return converts(name)
