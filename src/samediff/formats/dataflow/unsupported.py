"""Stand-ins for nodes that cannot be converted, so that the rest of a model still opens."""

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


class ConsequentError(UnsupportedError):
    """A branch or loop does not fit together, because of a stand-in within it."""


def _stand_in(inputs: Sequence[Value], dtypes: Sequence[str], message: str) -> list[Value]:
    env = shape_env.current()
    if env.hints is not None:
        raise UnsupportedError(message)
    env.guessed = True
    return [p.parameter(as_dtype(dtype), ()) for dtype in dtypes]


def _stand_ins_behind(tensors: Iterable[Tensor]) -> Iterator[Node]:
    for node in toposort_nodes(tensors):
        if node.definition.function is _stand_in:
            yield node
        for argument in node.arguments.values():
            if isinstance(argument, Subgraph):
                yield from _stand_ins_behind(argument.results)


def refuse_stand_ins(graph: Graph) -> None:
    """A graph that cannot run is not worth saving."""
    for node in _stand_ins_behind(graph.tensors.values()):
        raise UnsupportedError(node.arguments["message"])


class StandIns:
    """Makes the stand-ins of one file. Running any of them raises an error that lists them all."""

    def __init__(self, graph: Graph, file: Path) -> None:
        self.graph, self.file = graph, file
        self._reasons: dict[ImportedNode, str] = {}
        # What is computed from a stand-in has guessed types, so its own faults mean nothing.
        self._affected: set[Tensor] = set()

    def affect(self, values: Iterable[Any]) -> bool:
        return any(isinstance(x, Variable) and x.tensor in self._affected for x in values)

    def mark(self, values: Iterable[Any]) -> None:
        """Note that these values are computed from a stand-in."""
        self._affected.update(
            x.tensor for x in values if isinstance(x, Variable) and x.kind == "array"
        )

    def replace(
        self, node: FlowNode, inputs: Sequence[Any], count: int, error: SameDiffError
    ) -> Outcome:
        """`count` outputs for a node that raised `error`, whose cause may be empty."""
        is_consequence = isinstance(error, ConsequentError) or bool(
            error.cause and self.affect(inputs)
        )
        if isinstance(error, LimitError) or (isinstance(error, FormatError) and not is_consequence):
            raise error
        known = node.dtypes or [FLOAT32]
        dtypes = [known[min(k, len(known) - 1)].name for k in range(count)]
        tensors = [x for x in inputs if isinstance(x, Variable)]
        *values, check = Op(Definition(f"{node.op_type} (unsupported)", _stand_in)).add_to(
            self.graph, tensors, [*dtypes, BOOL.name], f"{node.op_type} is not supported"
        )
        if not is_consequence:
            self._reasons[ImportedNode(self.file.name, node.op_type, node.name)] = error.cause
        self.mark([*values, check])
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
        """Give every stand-in that is still in the graph the whole list."""
        message = f"{self.file.name} has ops that are not supported: {self.listed()}"
        for node in _stand_ins_behind(self.graph.tensors.values()):
            node.arguments = {**node.arguments, "message": message}
