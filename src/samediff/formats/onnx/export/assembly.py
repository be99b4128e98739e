"""Joins pieces of ONNX graphs into one, renaming their tensors and nodes where they would clash."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping

import onnx

from samediff.formats.export.names import Names
from samediff.formats.onnx.export.builder import Ref
from samediff.formats.onnx.functions import given_names, subgraphs
from samediff.formats.onnx.tensors import array_of


class Assembly:
    def __init__(self, taken: Iterable[str]) -> None:
        """`taken` has the names that pieces share. Their other tensors get different ones."""
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, Ref] = {}
        self._outer = set(taken)
        self._names, self._node_names = Names(self._outer), Names()
        self._constants: dict[bytes, str] = {}

    def add_constant(self, name: str, ref: Ref) -> str:
        self.weights[name := self._new_name(name)] = ref
        return name

    def _new_name(self, stem: str) -> str:
        self._outer.add(name := self._names.fresh(stem))
        return name

    def add(self, piece: onnx.GraphProto, shared: Mapping[str, str]) -> None:
        """Take over a piece's nodes and initializers. `shared` gives its tensors' new names."""
        names = dict(shared)
        for tensor in (x for x in piece.initializer if x.name not in shared):
            if (key := tensor.SerializeToString()) not in self._constants:
                array = array_of(tensor)
                self._constants[key] = self.add_constant(tensor.name, Ref(array.dtype, array=array))
            names[tensor.name] = self._constants[key]
        for name in (x for node in piece.node for x in node.output if x and x not in names):
            names[name] = self._new_name(name)
        for node in piece.node:
            if node.name:
                node.name = self._node_names.fresh(node.name)
            self._rename(node, ChainMap(names))
        self.nodes += piece.node

    def _rename(self, node: onnx.NodeProto, names: ChainMap[str, str]) -> None:
        node.input[:] = [names.get(x, x) for x in node.input]
        node.output[:] = [names.get(x, x) for x in node.output]
        for graph in subgraphs(node):
            own = *given_names(graph), *(x for inner in graph.node for x in inner.output)
            # Sub-graphs may repeat one another's names, but none from around them.
            taken = {*self._outer, *names.values()}
            self._names.reserve(own)
            inner = names.new_child(
                {x: self._names.fresh(x) if x in taken else x for x in own if x}
            )
            for each in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
                each.name = inner.get(each.name, each.name)  # type: ignore[attr-defined]
            for each in graph.node:
                self._rename(each, inner)
