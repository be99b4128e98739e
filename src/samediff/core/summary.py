"""A graph as a table."""

from __future__ import annotations

from collections import Counter
from typing import Any

from samediff.core.graph import Graph, Input, Node, Number, Tensor
from samediff.core.text import printable


def summarise(graph: Graph) -> str:
    tensors = list(graph.tensors.values())
    rows = [
        ("name", "type", "source"),
        *(tuple(map(printable, (x.name, str(x.type), _source(x)))) for x in tensors),
    ]
    name_width, type_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = [f"{name:{name_width}}  {kind:{type_width}}  {source}" for name, kind, source in rows]
    elements: Counter[str] = Counter()
    for tensor in tensors:
        elements[tensor.kind] += 0 if tensor.array is None else tensor.array.size
    ops = len({x.producer for x in tensors if x.producer})
    totals = (
        f"ops: {ops:,}; trainable values: {elements['variable']:,}; "
        f"constant values: {elements['constant']:,}"
    )
    return "\n".join([*lines, totals])


def _source(tensor: Tensor) -> str:
    node = tensor.producer
    if node is None:
        return tensor.kind
    parts = [
        _argument(each, node)
        if isinstance(each, Input | Number)
        else f"{name}={_argument(each, node)}"
        for name, each in node.arguments.items()
    ]
    which = f"[{node.outputs.index(tensor)}]" if len(node.outputs) > 1 else ""
    return f"{node.definition.name}({', '.join(parts)}){which}"


def _argument(argument: Any, node: Node) -> str:
    if isinstance(argument, Input):
        return node.inputs[argument.position].name
    if isinstance(argument, tuple):
        return f"[{', '.join(_argument(each, node) for each in argument)}]"
    return str(argument.value if isinstance(argument, Number) else argument)
