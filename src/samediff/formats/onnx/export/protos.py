"""A finished graph as protobuf messages, with a name of its own for each tensor and node."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from samediff.formats.onnx.export.builder import Builder, Step, Term
from samediff.formats.onnx.tensors import code_of
from samediff.graph.graph import DeclaredShape


class _Names:
    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            name = f"{stem}_{next(self._counters[stem]) + 1}"
        self._taken.add(name)
        return name


class GraphWriter:
    """`stored` lists the initializers that it met. Their data is left to the caller."""

    def __init__(self, main: Builder) -> None:
        self.stored: dict[str, Term] = {}
        self._tensor_names, self._node_names = _Names(), _Names()
        self._names: dict[Term, str] = {}
        # The user's names are claimed first, and those of the model's own interface before all.
        steps = list(main.all_steps())
        read = (x for step in steps for x in step.inputs if x and x.array is not None)
        made = (x for step in (*main.steps, *steps) for x in step.outputs)
        for term in (*main.inputs, *main.outputs, *read, *made):
            if term.name:
                self._name(term, "")

    def graph(self, builder: Builder, name: str) -> onnx.GraphProto:
        inputs = [self._info(term, shape) for term, shape in builder.inputs.items()]
        nodes = list(map(self._node, builder.steps))
        outputs = [self._info(term, shape) for term, shape in builder.outputs.items()]
        return helper.make_graph(nodes, name, inputs, outputs)

    def _name(self, term: Term | None, stem: str) -> str:
        if term is None:
            return ""
        if term not in self._names:
            self._names[term] = self._tensor_names.fresh(term.name or stem)
            if term.array is not None:
                self.stored[self._names[term]] = term
        return self._names[term]

    def _info(self, term: Term, shape: DeclaredShape) -> onnx.ValueInfoProto:
        code = code_of(term.dtype)
        return helper.make_tensor_value_info(self._name(term, "carried"), code, shape)

    def _node(self, step: Step) -> onnx.NodeProto:
        stem = f"{step.blame.name}/{step.operator}" if step.blame else step.operator
        name = self._node_names.fresh(stem)
        inputs = [self._name(x, "constant") for x in step.inputs]
        outputs = [self._name(x, name) for x in step.outputs]
        attributes = {key: self._attribute(key, item) for key, item in step.attributes.items()}
        return helper.make_node(step.operator, inputs, outputs, name, **attributes)

    def _attribute(self, name: str, item: Any) -> Any:
        if isinstance(item, Builder):
            return self.graph(item, name)
        return numpy_helper.from_array(item) if isinstance(item, np.ndarray) else item
