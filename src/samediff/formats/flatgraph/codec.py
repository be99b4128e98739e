"""The schema's dataclasses, to and from the bytes of a `.fb` file."""

from __future__ import annotations

from samediff.formats import flat_tables
from samediff.formats.flatgraph.schema import FlatGraph


def decode(content: bytes) -> FlatGraph | None:
    """The graph, or None if these bytes are not one. The format has no magic number."""
    try:
        graph = flat_tables.decode(FlatGraph, content)
    except flat_tables.DAMAGE:
        return None
    # Java's import from ONNX gives an omitted input a variable, whose name is empty.
    names = [x.name for x in graph.variables]
    is_named = all(names) or sum(map(bool, names)) == len(names) - 1 > 0
    return graph if is_named and (graph.variables or graph.configuration) else None


def encode(graph: FlatGraph) -> memoryview:
    return flat_tables.encode(graph)
