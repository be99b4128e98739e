"""Stubs for nodes that cannot be converted, so that the rest of a model still opens.

A stub's outputs have guessed types, and compiling a stub raises an error. A value computed from a
stub is "tainted": errors in the nodes that read it are not reported, as the guess may be the cause.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOAT32, as_dtype
from samediff.core.errors import FormatError, LimitError, SameDiffError, UnsupportedError
from samediff.core.origin import ImportedNode
from samediff.formats.dataflow.records import FlowNode, Outcome
from samediff.graph.graph import Definition, Graph, Node, Tensor, toposort_nodes
from samediff.graph_api.op import Op
from samediff.graph_api.subgraphs import Subgraph
from samediff.graph_api.variable import Variable
from samediff.primitives import Value
from samediff.shapes import shape_env


class SecondaryError(UnsupportedError):
    """A branch or loop fails to type-check only because of a stub inside it."""


def _stub(inputs: Sequence[Value], dtypes: Sequence[str], message: str) -> list[Value]:
    env = shape_env.current()
    if env.hints is not None:
        raise UnsupportedError(message)
    env.guessed = True
    return [p.parameter(as_dtype(dtype), ()) for dtype in dtypes]


def _find_stubs(tensors: Iterable[Tensor]) -> Iterator[Node]:
    for node in toposort_nodes(tensors):
        if node.definition.function is _stub:
            yield node
        for argument in node.arguments.values():
            if isinstance(argument, Subgraph):
                yield from _find_stubs(argument.results)


def refuse_stubs(graph: Graph) -> None:
    """Raise if the graph has a stub. Such a graph cannot run, so it is not saved."""
    for node in _find_stubs(graph.tensors.values()):
        raise UnsupportedError(node.arguments["message"])


class Stubs:
    """Creates the stubs of one file. Running any of them raises an error that lists them all."""

    def __init__(self, graph: Graph, file: Path) -> None:
        self.graph, self.file = graph, file
        self._reasons: dict[ImportedNode, str] = {}
        # The tensors that are computed from a stub.
        self._tainted: set[Tensor] = set()

    def any_tainted(self, values: Iterable[Any]) -> bool:
        return any(isinstance(x, Variable) and x.tensor in self._tainted for x in values)

    def taint(self, values: Iterable[Any]) -> None:
        """Record that these values are computed from a stub."""
        variables = (x for x in values if isinstance(x, Variable))
        self._tainted.update(x.tensor for x in variables if x.kind == "array")

    def replace(
        self, node: FlowNode, inputs: Sequence[Any], count: int, error: SameDiffError
    ) -> Outcome:
        """Add a stub with `count` outputs for a node that raised `error`.

        The error's cause is empty for an unknown op. A `LimitError` is raised again, and so is a
        `FormatError` unless a tainted input may have caused it.
        """
        has_tainted_input = bool(error.cause) and self.any_tainted(inputs)
        is_secondary = isinstance(error, SecondaryError) or has_tainted_input
        if isinstance(error, LimitError) or (isinstance(error, FormatError) and not is_secondary):
            raise error
        known = node.dtypes or [FLOAT32]
        dtypes = [known[min(k, len(known) - 1)].name for k in range(count)]
        tensors = [x for x in inputs if isinstance(x, Variable)]
        *values, check = Op(Definition(f"{node.op_type} (unsupported)", _stub)).add_to(
            self.graph, tensors, [*dtypes, BOOL.name], f"{node.op_type} is not supported"
        )
        if not is_secondary:
            self._reasons[ImportedNode(self.file.name, node.op_type, node.name)] = error.cause
        self.taint([*values, check])
        return Outcome(values, [check])

    def listed(self) -> str:
        """The ops that could not be converted, each with a count and an example."""
        found: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for origin, reason in self._reasons.items():
            found[origin.op_type, reason][origin.name] = None
        return ", ".join(
            f"{op} ({len(names)}, such as {next(iter(names))!r}{': ' * bool(reason)}{reason})"
            for (op, reason), names in sorted(found.items())
        )

    def finish(self) -> None:
        """Give every remaining stub the error message that lists all unsupported ops."""
        message = f"{self.file.name} has ops that are not supported: {self.listed()}"
        for node in _find_stubs(self.graph.tensors.values()):
            node.arguments = {**node.arguments, "message": message}
