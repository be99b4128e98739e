"""Finds the custom gradient rules that a file holds, and the tensors that they capture.

`tf.custom_gradient` passes its function's results, arguments and variables through one IdentityN
node, whose attribute `_gradient_op_type` names the rule. `gradient_override_map` sets that
attribute on any node. A SavedModel lists a function of the library for each such name.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

Returned: TypeAlias = Literal["tensor", "none", "other"]
# By the field of `StructuredValue` that is set.
_RETURNED: dict[str, Returned] = {"tensor_spec_value": "tensor", "none_value": "none"}


class Capture(NamedTuple):
    """A tensor, as `node:k`, of a function or else of the main graph."""

    function: str
    tensor: str


@dataclass(frozen=True)
class Rule:
    """A library function from a node's output cotangents and captures to its input cotangents."""

    function: str
    captures: Sequence[Capture] = ()
    # What the Python rule returned for each input. The library function returns only the tensors.
    returned: Sequence[Returned] | None = None
    # The `grad_func` of a TensorFlow 1 function is given that function's inputs first.
    takes_inputs: bool = False


def rule_name(node: Any) -> str:
    """The name of a node's custom gradient, or "" if it uses its op's usual one."""
    mark = node.attr["_gradient_op_type"].s if "_gradient_op_type" in node.attr else b""
    name = mark.decode(errors="replace")
    return "" if name == node.op or name.startswith("PartitionedCall") else name


class Rules:
    """The rules of a library. `variables` maps each variable's object number to its node's name."""

    def __init__(
        self, library: Any, object_graph: Any = None, variables: Mapping[int, str] | None = None
    ) -> None:
        self._of_functions = {
            x.function_name: Rule(x.gradient_func, takes_inputs=True) for x in library.gradient
        }
        self._registered = {
            x.registered_op_type: _saved_rule(x.gradient_func, object_graph, variables or {})
            for x in library.registered_gradients
        }
        self.captures = {x for rule in self._registered.values() for x in rule.captures}

    def of(self, node: Any) -> Rule | None:
        if name := rule_name(node):
            return self._registered.get(name)
        is_call = node.op.endswith("PartitionedCall") and "f" in node.attr
        return self._of_functions.get(node.attr["f"].func.name if is_call else node.op)


def _saved_rule(function: str, object_graph: Any, variables: Mapping[int, str]) -> Rule:
    if object_graph is None or function not in object_graph.concrete_functions:
        return Rule(function)
    saved, objects = object_graph.concrete_functions[function], object_graph.nodes

    def capture(number: int) -> Capture:
        if number in variables or not 0 <= number < len(objects):
            return Capture("", variables.get(number, ""))
        tensor = objects[number].captured_tensor
        return Capture(tensor.concrete_function, tensor.name or objects[number].constant.operation)

    captures = list(map(capture, saved.bound_inputs))
    return Rule(function, captures, list(_leaves(saved.output_signature)))


def _leaves(structure: Any) -> Iterator[Returned]:
    kind = structure.WhichOneof("value")
    if kind in ("list_value", "tuple_value"):
        for each in getattr(structure, kind).values:
            yield from _leaves(each)
    else:
        yield _RETURNED.get(kind, "other")
