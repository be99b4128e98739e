"""Describes a graph in text: as a table of its tensors, or in one line."""

from __future__ import annotations

from collections import Counter
from typing import Any

from samediff.core.text import printable
from samediff.graph.graph import Graph, Input, Node, Number, Tensor

_MAX_IN_OUTLINE = 4


def summarise(graph: Graph) -> str:
    tensors = list(graph.tensors.values())
    rows = [
        ("name", "type", "source"),
        *(tuple(map(printable, (x.name, str(x.type), _source(x)))) for x in tensors),
    ]
    name_width, type_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    lines = [f"{name:{name_width}}  {kind:{type_width}}  {source}" for name, kind, source in rows]
    return "\n".join([*lines, _totals(tensors)])


def outline(graph: Graph) -> str:
    tensors = list(graph.tensors.values())
    return f"({_first_few(graph.inputs())}) -> ({_first_few(graph.outputs())}); {_totals(tensors)}"


def _first_few(tensors: list[Tensor]) -> str:
    shown = [printable(f"{x.name}: {x.type}") for x in tensors[:_MAX_IN_OUTLINE]]
    rest = len(tensors) - len(shown)
    return ", ".join(shown) + f" and {rest:,} more" * (rest > 0)


def _totals(tensors: list[Tensor]) -> str:
    elements: Counter[str] = Counter()
    for tensor in tensors:
        elements[tensor.kind] += 0 if tensor.array is None else tensor.array.size
    ops = len({x.producer for x in tensors if x.producer})
    return (
        f"ops: {ops:,}; trainable values: {elements['variable']:,}; "
        f"constant values: {elements['constant']:,}"
    )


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
