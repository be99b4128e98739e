"""Rewrites a loop that only appends to a sequence, so that the elements are its scan output."""

from __future__ import annotations

from collections import Counter

import onnx

from samediff.formats.onnx.functions import nested_nodes, subgraphs


def with_rows_for(body: onnx.GraphProto, carries: list[int]) -> onnx.GraphProto | None:
    """The body with these sequence carries replaced by trailing scan outputs.

    Returns None unless each of them gains one element at its end and is not otherwise used.
    """
    all_nodes = list(nested_nodes(body.node))
    graphs = [body, *(graph for node in all_nodes for graph in subgraphs(node))]
    uses = Counter(name for node in all_nodes for name in node.input)
    uses.update(info.name for graph in graphs for info in graph.output)
    producers = {node.output[0]: node for node in body.node if node.output}
    dropped, rows = set(), []
    for carry in carries:
        name = body.output[1 + carry].name
        while uses[name] == 1 and name in producers and producers[name].op_type == "Identity":
            dropped.add(name)
            name = producers.pop(name).input[0]
        if uses[name] != 1 or name not in producers or producers[name].op_type != "SequenceInsert":
            return None
        old, *elements = filter(None, producers[name].input)
        if old != body.input[2 + carry].name or uses[old] != 1 or len(elements) != 1:
            return None
        dropped.add(name)
        rows.append(onnx.ValueInfoProto(name=elements[0]))
    return onnx.helper.make_graph(
        [node for node in body.node if dropped.isdisjoint(node.output)],
        body.name,
        [info for i, info in enumerate(body.input) if i - 2 not in carries],
        [*(info for i, info in enumerate(body.output) if i - 1 not in carries), *rows],
        body.initializer,
        sparse_initializer=body.sparse_initializer,
    )
