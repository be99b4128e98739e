"""What an imported node remembers of the operator that it came from.

An importer turns one operator of a file into a few nodes, its *members*. While they still compute
what they did, an exporter to the same format can write the operator again.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

# A member's number, and the position of one of its results.
Result: TypeAlias = tuple[int, int]
# What a member reads: the operator's input of this number, another member's result, or a constant
# with this digest, which the importer made from the operator's attributes.
Operand: TypeAlias = int | Result | str
# The name of a dtype, and a declared shape.
InputType: TypeAlias = tuple[str, tuple[int | str | None, ...] | None]


@dataclass(frozen=True, eq=False)
class SourceOperator:
    # In the file's own encoding: the model without its operators and weights, and the operator.
    header: bytes
    content: bytes
    input_types: tuple[InputType, ...]
    # For each member.
    operands: tuple[tuple[Operand, ...], ...]
    outputs: tuple[Result, ...]


class NodeSource(NamedTuple):
    operator: SourceOperator
    member: int
    # The node's arguments when it was imported. An edit never changes those, but replaces them.
    arguments: Mapping[str, Any]
