"""Converts the nodes of a GraphDef."""

from __future__ import annotations

import graphlib
from pathlib import Path
from typing import Any

from samediff.core.errors import SameDiffError, UnsupportedError
from samediff.core.graph import Graph
from samediff.core.origin import ImportedNode, importing
from samediff.formats.constants import add_constant
from samediff.formats.tensorflow.converters import CONVERTERS
from samediff.formats.tensorflow.node import TensorFlowNode
from samediff.ops import shapes
from samediff.ops.variable import Variable, variable_of


class Importer:
    def __init__(self, graph: Graph, file: Path, definition: Any) -> None:
        self.graph, self.file, self._definition = graph, file, definition

    def run(self) -> None:
        nodes = {x.name: x for x in self._definition.node}
        if missing := {x.op for x in nodes.values()} - {*CONVERTERS, "Placeholder"}:
            raise UnsupportedError(f"not supported: {', '.join(sorted(missing))}")
        needs = {k: [i.lstrip("^").split(":")[0] for i in x.input] for k, x in nodes.items()}
        for name in graphlib.TopologicalSorter(needs).static_order():
            origin = ImportedNode(self.file.name, nodes[name].op, name)
            try:
                with importing(origin):
                    self._convert(nodes[name], origin)
            except SameDiffError as error:
                error.blame(error.op or origin.op_type, origin)
                raise

    def _convert(self, proto: Any, origin: ImportedNode) -> None:
        names = [x.removesuffix(":0") for x in proto.input if x[0] != "^"]
        node = TensorFlowNode(proto, [variable_of(self.graph.find(x)) for x in names], self)
        if proto.op == "Placeholder":
            self.graph.add_placeholder(node.name, node.take("dtype"), node.take("shape"), origin)
            return
        with self.graph.scope("tensorflow"):
            made = CONVERTERS[proto.op](node)
            node.check_all_read()
            for k, x in enumerate(made if isinstance(made, tuple) else (made,)):
                x = x if isinstance(x, Variable) else add_constant(self.graph, x)
                x = x if x.name.startswith("tensorflow/") else shapes.identity(x)
                x.rename(f"{node.name}:{k}" if k else node.name)
