"""The records of imported nodes' sources, in a `.samediff` file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from samediff.core import limits
from samediff.core.dtypes import UINT8, Array
from samediff.formats.layouts import check_layout
from samediff.formats.native.arrays import ArrayWriter, read_array
from samediff.formats.native.literals import pick, read_count
from samediff.formats.sources import current_source
from samediff.graph.graph import Node
from samediff.graph.sources import NodeSource, Operand, SourceOperator

_SPAN = int, int
_OPERATOR = {
    "header": _SPAN,
    "content": _SPAN,
    "input_types": [(str, list | None)],
    "operands": [list],
    "outputs": [_SPAN],
    "members": [_SPAN],
}
_SOURCES = {"bytes": {"dtype": str, "shape": list}, "operators": [_OPERATOR]}


def write_sources(nodes: Sequence[Node], arrays: ArrayWriter) -> dict[str, Any] | None:
    """The operators' bytes go into one array. `members` pairs their numbers with those of nodes."""
    content, spans = bytearray(), dict[bytes, tuple[int, int]]()
    records: dict[SourceOperator, dict[str, Any]] = {}

    def span(part: bytes) -> tuple[int, int]:
        if part not in spans:
            spans[part] = len(content), len(content) + len(part)
            content.extend(part)
        return spans[part]

    for number, node in enumerate(nodes):
        if source := current_source(node):
            if (x := source.operator) not in records:
                parts = {"header": span(x.header), "content": span(x.content), "members": []}
                records[x] = vars(x) | parts
            records[x]["members"].append((source.member, number))
    if not records:
        return None
    array = np.frombuffer(bytes(content), UINT8)
    stored = {"dtype": "uint8", "shape": array.shape} | arrays.add(array, None)
    return {"bytes": stored, "operators": list(records.values())}


def read_sources(record: Any, nodes: Sequence[Node], entries: Mapping[str, Array]) -> None:
    check_layout(record, _SOURCES, "the sources")
    content = read_array(entries, record["bytes"]).ravel()
    parts: dict[tuple[int, ...], bytes] = {}

    def part(span: Sequence[int]) -> bytes:
        if (key := tuple(span)) not in parts:
            parts[key] = content[slice(*span)].tobytes()
            # Any number of spans may name the same bytes.
            limits.current_usage().add_bytes(len(parts[key]))
        return parts[key]

    for each in record["operators"]:
        operator = SourceOperator(
            part(each["header"]),
            part(each["content"]),
            tuple((x, None if shape is None else tuple(shape)) for x, shape in each["input_types"]),
            tuple(tuple(map(_operand, x)) for x in each["operands"]),
            tuple((read_count(x), read_count(y)) for x, y in each["outputs"]),
        )
        for member, number in each["members"]:
            pick(operator.operands, member)
            node = pick(nodes, number)
            node.source = NodeSource(operator, member, node.arguments)


def _operand(record: Any) -> Operand:
    match record:
        case str():
            return record
        case [member, position]:
            return read_count(member), read_count(position)
    return read_count(record)
