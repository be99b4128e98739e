"""Records which nodes an imported operator became, and finds the operators that are unedited."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from samediff.core.dtypes import STRING, Array, name_of
from samediff.graph.graph import Node, Tensor
from samediff.graph.sources import InputType, NodeSource, Operand, SourceOperator


def members_between(
    outputs: Sequence[Tensor], is_input: Mapping[Tensor, object]
) -> tuple[list[Node], list[Tensor]]:
    """The nodes that compute the outputs, and the tensors that they start from."""
    nodes: dict[Node, None] = {}
    leaves: dict[Tensor, None] = {}
    pending = [x.producer for x in outputs if x.producer]
    while pending:
        if (node := pending.pop()) not in nodes:
            nodes[node] = None
            for x in node.inputs:
                if x.producer is None or (x in is_input and x not in outputs):
                    leaves[x] = None
                else:
                    pending.append(x.producer)
    return list(nodes), list(leaves)


def remember(
    header: bytes,
    content: bytes,
    members: Sequence[Node],
    inputs: Sequence[Tensor],
    outputs: Sequence[Tensor],
) -> None:
    """Give the members their source. All else that they read must be constants."""
    known: dict[Tensor, Operand] = {x: number for number, x in enumerate(inputs)}
    results = {x: (i, j) for i, node in enumerate(members) for j, x in enumerate(node.outputs)}
    known = {**results, **known}
    operator = SourceOperator(
        header,
        content,
        tuple(map(input_type, inputs)),
        tuple(tuple(known[x] if x in known else _digest(x) for x in y.inputs) for y in members),
        tuple(results[x] for x in outputs),
    )
    for number, node in enumerate(members):
        node.source = NodeSource(operator, number, node.arguments)


def input_type(tensor: Tensor) -> InputType:
    return name_of(tensor.type.dtype), tensor.type.declared_shape


def _digest(tensor: Tensor) -> str:
    if (array := tensor.array) is None:
        return ""
    return hashlib.sha256(f"{array.dtype}{array.shape}".encode() + _content(array)).hexdigest()[:24]


def _content(array: Array) -> bytes:
    return ascii(array.tolist()).encode() if array.dtype == STRING else array.tobytes()


def current_source(node: Node) -> NodeSource | None:
    """The node's source, unless an edit has changed its arguments."""
    return node.source if node.source and node.source.arguments is node.arguments else None


@dataclass(eq=False)
class Unedited:
    """An operator, with what it reads and gives today. A cut may have dropped some outputs."""

    operator: SourceOperator
    inputs: list[Tensor]
    outputs: list[Tensor | None]


def unedited_operators(nodes: Iterable[Node]) -> list[Unedited]:
    members: defaultdict[SourceOperator, dict[int, Node]] = defaultdict(dict)
    for node in nodes:
        if source := current_source(node):
            members[source.operator][source.member] = node
    return [x for operator, found in members.items() if (x := _matched(operator, found))]


def _matched(operator: SourceOperator, members: Mapping[int, Node]) -> Unedited | None:
    def result(member: int, position: int) -> Tensor | None:
        found = members[member].outputs[position:] if member in members else ()
        return found[0] if found else None

    inputs: dict[int, Tensor] = {}
    for number, node in members.items():
        if len(node.inputs) != len(operator.operands[number]):
            return None
        for operand, x in zip(operator.operands[number], node.inputs, strict=True):
            if isinstance(operand, int):
                is_same = inputs.setdefault(operand, x) is x
            elif isinstance(operand, str):
                is_same = _digest(x) == operand and x not in x.graph.step_updates
            else:
                is_same = result(*operand) is x
            if not is_same:
                return None
    # A converter may have gone by an input's dtype and rank.
    for number, (dtype, shape) in enumerate(operator.input_types):
        if number not in inputs or name_of(inputs[number].type.dtype) != dtype:
            return None
        now = inputs[number].type.shape
        if shape is not None and (now is None or len(now) != len(shape)):
            return None
    listed = [inputs[number] for number in range(len(operator.input_types))]
    return Unedited(operator, listed, [result(*x) for x in operator.outputs])
