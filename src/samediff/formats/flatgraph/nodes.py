"""Describes the variables and nodes of a `.fb` file as `FlowNode`s."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import get_args

from samediff.core.dtypes import FLOAT32, DType
from samediff.core.errors import FormatError
from samediff.formats.dataflow import FlowNode, Port, Role
from samediff.formats.flatgraph.arrays import DTYPES
from samediff.formats.flatgraph.call import field_of
from samediff.formats.flatgraph.schema import FlatGraph, FlatNode, FlatVariable, IntPair, VarType
from samediff.formats.flatgraph.tensor_arrays import ACTIONS, WRITES


def _check_references(flat: FlatGraph, variables: Mapping[str, FlatVariable]) -> None:
    ids = {x.id for x in flat.variables}
    for x in flat.variables:
        if not min(VarType) <= x.kind <= max(VarType):
            raise FormatError(f"{x.name!r} is of the unknown kind {x.kind}")
    for node in flat.nodes:
        positions = () if node.output_names else node.outputs
        missing = [x for x in node.output_names if x not in variables]
        if missing or not all(0 <= x < len(variables) for x in positions):
            raise FormatError(f"{node.name!r} gives a variable that the file lacks")
        if not node.inputs and (ACTIONS.get(node.op_name) or node.op_name in get_args(Role)):
            raise FormatError(f"the {node.op_name} node {node.name!r} has no inputs")
    if not ids.issuperset(flat.outputs):
        raise FormatError("an output is a variable that the file lacks")


class Nodes:
    """An index of a file. A variable that no op produces becomes a node whose `source` it is."""

    def __init__(self, flat: FlatGraph) -> None:
        self._variables = {x.name: x for x in flat.variables}
        # As in Java, a node takes the place of a `noop` of its name. The writer relies on that.
        self._ops = {node.name: node for node in flat.nodes}
        kept = [x for x in flat.nodes if x.op_name != "noop" or self._ops[x.name] is x]
        if len(self._variables) < len(flat.variables) or len(self._ops) < len(kept):
            raise FormatError("two variables or two nodes have one name")
        _check_references(flat, self._variables)
        self.by_id = {x.id: x for x in flat.variables}
        # Each node's output variables.
        self.outputs = {node.name: self._outputs(flat, node) for node in kept}
        self._ports: dict[str, Port] = {
            x.name: (name, position)
            for name, made in self.outputs.items()
            for position, x in enumerate(made)
        }
        self.sources = [
            x for x in flat.variables if x.name not in self._ports and x.kind != VarType.ARRAY
        ]
        for x in self.sources:
            name = x.name
            while name in self.outputs:
                name += "'"
            self._ports[x.name], self.outputs[name] = (name, 0), [x]
        self._writes: dict[str, list[FlatNode]] = {}
        for node in flat.nodes:
            if ACTIONS.get(node.op_name) in WRITES and len(node.inputs) > 2:
                self._writes.setdefault(self._array_of(node), []).append(node)

    def _outputs(self, flat: FlatGraph, node: FlatNode) -> list[FlatVariable]:
        if node.output_names:
            return [self._variables[name] for name in node.output_names]
        return [flat.variables[position] for position in node.outputs]

    def flow_nodes(self) -> list[FlowNode]:
        return [*map(self._source_node, self.sources), *map(self._flow_node, self._ops.values())]

    def _source_node(self, x: FlatVariable) -> FlowNode:
        name, controls = self._ports[x.name][0], self._named(x.control_deps)
        return FlowNode(name, VarType(x.kind).name, controls=controls, source=x)

    def _flow_node(self, node: FlatNode) -> FlowNode:
        outputs, inputs = self.outputs[node.name], list(map(self._port, node.inputs))
        if node.op_name == "merge":
            # Each of Java's loops has an unused counter, which is merged with itself.
            inputs = [x for x in inputs if x[0] != node.name]
        output_deps = (name for x in outputs for name in x.control_deps)
        controls = self._named([*node.control_deps, *node.var_control_deps, *output_deps])
        if len(inputs) == {"read": 2, "concat": 1}.get(ACTIONS.get(node.op_name, "")):
            inputs += self._last_flow(node, controls)
        return FlowNode(
            node.name,
            node.op_name or f"op {node.op_num} of type {node.op_type}",
            inputs,
            controls,
            role=next((role for role in get_args(Role) if role == node.op_name), None),
            frame=str(field_of(node, "frameName", node.ints)),
            dtypes=[DTYPES.get(x.dtype, FLOAT32) for x in outputs],
            source=node,
        )

    def _port(self, identity: IntPair) -> Port:
        variable = self.by_id.get(identity)
        if variable is None or variable.name not in self._ports:
            raise FormatError(f"nothing defines {variable.name if variable else identity!r}")
        return self._ports[variable.name]

    def _named(self, names: Sequence[str]) -> list[str]:
        """The nodes that have these names, or that produce variables with these names."""
        if missing := [x for x in names if x not in self._ops and x not in self._ports]:
            raise FormatError(f"a node waits for {missing[0]!r}, which nothing defines")
        return list(dict.fromkeys(x if x in self._ops else self._ports[x][0] for x in names))

    def _array_of(self, node: FlatNode) -> str:
        """The node that created the tensor array whose handle this node takes."""
        name = self._port(node.inputs[0])[0]
        for _ in self._ops:
            if name not in self._ops or self._ops[name].op_name not in get_args(Role):
                break
            name = self._port(self._ops[name].inputs[0])[0]
        return name

    def _last_flow(self, node: FlatNode, controls: list[str]) -> list[Port]:
        """The flow input that a read built in Java lacks: the write it waits for, or the last."""
        writes = self._writes.get(self._array_of(node), [])
        chosen = [x for x in writes if x.name in controls] or writes
        superseded = {self._port(x.inputs[-1])[0] for x in chosen}
        last = [(x.name, 0) for x in chosen if x.name not in superseded]
        return last if len(last) == 1 else []

    def element_type(self, array: FlatNode) -> DType:
        """A tensor array's element type, taken from a write. The creating node does not say."""
        for write in self._writes.get(array.name, ()):
            value = write.inputs[1 if ACTIONS[write.op_name] == "split" else 2]
            return DTYPES.get(self.by_id[value].dtype, FLOAT32)
        return FLOAT32
