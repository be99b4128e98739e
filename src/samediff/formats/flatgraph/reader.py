"""Reads a `.fb` file into a graph, keeping its names and its training state."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOATS
from samediff.core.errors import (
    AllocationError,
    FormatError,
    LimitError,
    SameDiffError,
    UnsupportedError,
)
from samediff.core.origin import ImportedNode
from samediff.formats.constants import add_constant
from samediff.formats.dataflow import (
    FlowNode,
    Outcome,
    Structure,
    Stubs,
    Walk,
    drop_unused,
    mark_non_parameters,
)
from samediff.formats.flatgraph import tensor_arrays
from samediff.formats.flatgraph.arrays import DTYPES, dtype_of, read_array
from samediff.formats.flatgraph.call import Call
from samediff.formats.flatgraph.nodes import Nodes
from samediff.formats.flatgraph.operations import READERS
from samediff.formats.flatgraph.schema import FlatGraph, FlatVariable, VarType
from samediff.formats.flatgraph.training import read_training
from samediff.formats.operands import in_dtype
from samediff.graph.graph import Graph, Kind
from samediff.graph_api.variable import Variable, variable_of
from samediff.ops import shapes
from samediff.ops.checks import checked


def import_graph(flat: FlatGraph, graph: Graph, file: Path) -> None:
    try:
        _Reader(flat, graph, file).read()
    except (LimitError, AllocationError):
        raise
    except (FormatError, UnsupportedError) as error:
        error.cause = f"{file}: {error.cause}"
        raise
    except SameDiffError as error:
        raise FormatError(f"{file} holds a malformed graph: {error.cause}") from error


class _Reader:
    def __init__(self, flat: FlatGraph, graph: Graph, file: Path) -> None:
        self._flat, self._graph, self._file = flat, graph, file
        self._nodes = Nodes(flat)
        # Intermediate tensors are named under this prefix, which no variable of the file has.
        self._prefix = "flatgraph"
        while any(x.name.startswith(self._prefix + "/") for x in flat.variables):
            self._prefix += "_"

    def read(self) -> None:
        graph, stubs = self._graph, Stubs(self._graph, self._file)
        graph.checks_feed_shapes = False
        for variable in self._nodes.sources:
            self._add_source(variable)
        structure = Structure(self._nodes.flow_nodes())
        # A stub must also provide the outputs that nothing reads.
        structure.counts |= {x: len(x.dtypes) for x in structure.order if x.dtypes and not x.role}
        with graph.scope(self._prefix):
            Walk(structure, self._convert, stubs).convert_all(self._name)
        names = {x.name for x in self._flat.variables}
        drop_unused(graph, [x for name, x in graph.tensors.items() if name in names])
        stubs.finish()
        graph.superseded = {x for name, x in graph.tensors.items() if name not in names}
        outputs = [self._nodes.by_id[x].name for x in self._flat.outputs]
        graph.declared_outputs = [graph.tensors[x] for x in outputs if x in graph.tensors]
        # A file without variables, such as a converted frozen graph, has constants for weights.
        sources = [graph.tensors[x.name] for x in self._nodes.sources]
        mark_non_parameters(graph, but=() if any(x.is_parameter for x in sources) else set(sources))
        configured = read_training(self._flat, graph)
        for name in self._flat.losses or configured:
            variable_of(graph.find(name)).mark_as_loss()

    def _add_source(self, variable: FlatVariable) -> None:
        origin = ImportedNode(self._file.name, VarType(variable.kind).name, variable.name)
        if variable.kind == VarType.PLACEHOLDER:
            dtype = dtype_of(variable.dtype)
            self._graph.add_placeholder(variable.name, dtype, variable.shape, origin)
            return
        if variable.array is None:
            raise FormatError(f"{variable.name!r} has no value")
        array = read_array(variable.array, variable.dtype)
        is_trained = variable.kind == VarType.VARIABLE and array.dtype in FLOATS
        kind: Kind = "variable" if is_trained else "constant"
        stored = self._graph.add_stored(variable.name, kind, array, origin)
        stored.is_parameter = is_trained or None

    def _name(self, node: FlowNode, position: int, x: Variable) -> Variable:
        outputs = self._nodes.outputs[node.name]
        if isinstance(node.source, FlatVariable) or position >= len(outputs):
            return x
        is_new = x.name.startswith(self._prefix + "/") and x.kind == "array"
        named: Variable = x if is_new else shapes.identity(x)
        return named.rename(outputs[position].name)

    def _convert(self, flow: FlowNode, inputs: list[Any]) -> Outcome | Sequence[Any]:
        graph, node = self._graph, flow.source
        if isinstance(node, FlatVariable):
            return [variable_of(graph.tensors[node.name])]
        dtypes = [DTYPES.get(x.dtype) for x in self._nodes.outputs[flow.name]]
        call, action = Call(graph, node, inputs, dtypes), tensor_arrays.ACTIONS.get(node.op_name)
        if action == "":
            return tensor_arrays.create(call, self._nodes.element_type(node))
        if node.op_name == "Assert":
            if not inputs:
                raise FormatError("it has no condition")
            message = f"the assertion {node.name!r} failed"
            holds = checked(add_constant(graph, np.True_), inputs[0], message)
            return Outcome([~holds], [holds])
        if action is None and node.op_name not in READERS:
            raise UnsupportedError("")
        if action is None and not all(isinstance(x, Variable) for x in inputs):
            raise UnsupportedError("an input is a tensor array")
        made = tensor_arrays.use(call) if action else READERS[node.op_name](call)
        results = made if isinstance(made, tuple) else (made,)
        if len(results) < len(dtypes):
            raise UnsupportedError(f"with {len(dtypes)} outputs")
        if action:
            # Java declares an element of a tensor array with the type of the array's handle.
            return results[: len(dtypes)]
        # Java's SameDiff computes each output in the type that its variable declares.
        return [
            in_dtype(x, dtype) if isinstance(x, Variable) and dtype is not None else x
            for x, dtype in zip(results, dtypes, strict=False)
        ]
