"""Finds sub-graphs by their structure, and replaces them."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from samediff.core.errors import ArgumentError
from samediff.editing.copying import unused_like
from samediff.editing.transaction import Changes, all_nodes, transaction
from samediff.graph.graph import Graph, Input, Node, Number, Tensor, toposort_nodes
from samediff.graph_api.registry import get_op
from samediff.graph_api.variable import Variable, tensor_of, variable_of
from samediff.ops.shapes import identity
from samediff.tracing.decompose import differentiated_tensors


@dataclass(frozen=True)
class Match:
    """One place where a `Pattern` matches.

    Attributes:
        output: The Variable that the whole pattern matched.
        labelled: The Variable that each of the pattern's labels matched.
    """

    output: Variable
    labelled: Mapping[str, Variable]

    def __getitem__(self, label: str) -> Variable:
        """Look up a label: `match["x"]`.

        Args:
            label: A label in the pattern.

        Returns:
            The Variable that it matched.
        """
        if label not in self.labelled:
            raise ArgumentError(f"the pattern's labels are {list(self.labelled)}, not {label!r}")
        return self.labelled[label]


class Pattern:
    """Conditions on a Variable, for `SameDiff.find_matches` and `SameDiff.replace_matches`.

    All conditions must hold, so a pattern without any matches everything.

    Args:
        op: The op that computes the Variable, or any name of that op.
        *inputs: The op's operands in order. Each is a pattern, a Python number, or a label, which
            matches any Variable.
        name: The Variable's name, or a glob pattern for it.
        settings: Values that the op's settings must have, such as `{"axis": 1}`.
        where: A predicate on the Variable.
        label: A label under which the `Match` holds the Variable. A label that is used twice must
            match the same Variable.

    Examples:
        >>> sd = samediff.SameDiff()
        >>> x = sd.placeholder("x", "float32")
        >>> y = (x * sd.nn.sigmoid(x)).rename("y")
        >>> swish = samediff.Pattern("multiply", "a", samediff.Pattern("sigmoid", "a"))
        >>> [(match.output.name, match["a"].name) for match in sd.find_matches(swish)]
        [('y', 'x')]
    """

    def __init__(
        self,
        op: Any = None,
        *inputs: Pattern | str | float,
        name: str | None = None,
        settings: Mapping[str, Any] | None = None,
        where: Callable[[Variable], bool] | None = None,
        label: str | None = None,
    ) -> None:
        found = get_op(op) if isinstance(op, str) else op
        if found is not None and not hasattr(found, "definition"):
            raise ArgumentError(f"a pattern's op is an op, its name or None, got {op!r}")
        for each in inputs:
            if not isinstance(each, Pattern | str | int | float):
                raise ArgumentError(f"an input is a Pattern, a label or a number, got {each!r}")
        self._op = None if found is None else found.name
        self._inputs = [Pattern(label=x) if isinstance(x, str) else x for x in inputs]
        self._name, self._settings, self._where, self._label = name, settings or {}, where, label

    def _match(self, tensor: Tensor, labelled: dict[str, Tensor], inner: list[Tensor]) -> bool:
        """Whether `tensor` matches. Fills `labelled`, and `inner` with the interior tensors."""
        node = tensor.producer
        if self._label is not None and labelled.setdefault(self._label, tensor) is not tensor:
            return False
        if self._name not in (None, tensor.name) and not fnmatchcase(tensor.name, self._name or ""):
            return False
        needs_node = self._op is not None or self._inputs or self._settings
        if needs_node and (node is None or not self._match_node(node, labelled, inner)):
            return False
        if self._inputs:
            inner.append(tensor)
        return self._where is None or bool(self._where(variable_of(tensor)))

    def _match_node(self, node: Node, labelled: dict[str, Tensor], inner: list[Tensor]) -> bool:
        if self._op not in (None, node.definition.name):
            return False
        if not all(_setting(node, key) == _plain(x) for key, x in self._settings.items()):
            return False
        operands = _operands(node, tuple(node.arguments.values()))
        if self._inputs and len(operands) != len(self._inputs):
            return False
        return all(
            isinstance(x, Tensor) and wanted._match(x, labelled, inner)
            if isinstance(wanted, Pattern)
            else _is_number(x, wanted)
            for wanted, x in zip(self._inputs, operands, strict=False)
        )


def _operands(node: Node, argument: Any) -> list[Tensor | Number]:
    if isinstance(argument, tuple):
        return [x for item in argument for x in _operands(node, item)]
    if isinstance(argument, Input):
        return [node.inputs[argument.position]]
    return [argument] if isinstance(argument, Number) else []


def _is_number(operand: Tensor | Number, number: float) -> bool:
    """Whether an operand is this number, or a scalar constant that it rounds to, as in files."""
    if isinstance(operand, Number):
        return operand.value == number
    if operand.kind != "constant" or operand.array is None or operand.array.ndim:
        return False
    return bool(operand.array == number)


def _setting(node: Node, name: str) -> Any:
    if name in node.arguments:
        return node.arguments[name]
    parameter = inspect.signature(node.definition.function).parameters.get(name)
    return inspect.Parameter.empty if parameter is None else parameter.default


def _plain(setting: Any) -> Any:
    return tuple(map(_plain, setting)) if isinstance(setting, list | tuple) else setting


def _matches(graph: Graph, pattern: Pattern) -> list[tuple[Match, list[Tensor]]]:
    """Each match in dependency order, with the tensors inside it. Superseded ops are left out."""
    if not isinstance(pattern, Pattern):
        raise ArgumentError(f"expected a Pattern, got {type(pattern).__name__}")
    found = []
    nodes = _nodes_in_use(graph)
    unused = graph.superseded.difference(x for node in nodes for x in node.inputs)
    for node in nodes:
        for tensor in node.outputs:
            labelled: dict[str, Tensor] = {}
            inner: list[Tensor] = []
            if tensor not in unused and pattern._match(tensor, labelled, inner):
                variables = {label: variable_of(x) for label, x in labelled.items()}
                inside = [x for x in inner if x is not tensor]
                found.append((Match(variable_of(tensor), variables), inside))
    return found


def _nodes_in_use(graph: Graph) -> list[Node]:
    read = {x for node in all_nodes(graph) for x in node.inputs} | graph.superseded
    ends = (x for x in graph.tensors.values() if x not in read)
    return toposort_nodes([*ends, *graph.declared_outputs, *graph.losses])


def find_matches(graph: Graph, pattern: Pattern) -> list[Match]:
    return [match for match, _ in _matches(graph, pattern)]


def replace_matches(
    graph: Graph, pattern: Pattern, replacement: Callable[[Match], Variable | None]
) -> list[Variable]:
    """See `SameDiff.replace_matches`."""
    replaced: dict[Tensor, None] = {}
    with transaction(graph) as changes:
        sources = differentiated_tensors(all_nodes(graph))
        matches = _matches(graph, pattern)
        known = set(graph.tensors.values())
        for match, inside in matches:
            # Bypassing a tensor would zero any derivative with respect to it.
            if any(x in replaced or x in sources for x in inside):
                continue
            known.update(_added(graph, known))
            result = replacement(match)
            if result is None or result is match.output:
                continue
            new = tensor_of(graph, result)
            if new.producer is None or new in known:
                new = identity(variable_of(new)).tensor
            _replace_producer(match.output.tensor, new, _added(graph, known), changes)
            replaced[match.output.tensor] = None
    return list(map(variable_of, replaced))


def _added(graph: Graph, known: set[Tensor]) -> list[Tensor]:
    """The tensors added since `known`. They are near the end, so the search starts there."""
    unknown = (x for x in reversed(graph.tensors.values()) if x not in known)
    return list(itertools.islice(unknown, len(graph.tensors) - len(known)))


def _replace_producer(
    output: Tensor, new: Tensor, added: Sequence[Tensor], changes: Changes
) -> None:
    """Make `output` the result of the node that made `new`. It keeps its name and consumers."""
    graph = output.graph
    moved = {output: unused_like(graph, output), new: output}
    for node in {x.producer for x in (output, *added) if x.producer is not None}:
        node.inputs = tuple(moved.get(x, x) for x in node.inputs)
        node.outputs = tuple(moved.get(x, x) for x in node.outputs)
    output.producer, output.type, output.origin = new.producer, new.type, new.origin
    del graph.tensors[new.name]
    variable_of(new).tensor = output
    graph.losses = list(dict.fromkeys(output if x is new else x for x in graph.losses))
    changes.tensors.add(output)
