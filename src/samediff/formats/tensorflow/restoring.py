"""Finds where a SavedModel keeps each variable, by following the ops that would restore it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from samediff.core.errors import FormatError
from samediff.formats.dataflow import FlowNode, Port, Structure, reachable
from samediff.formats.tensorflow.graph_def import Library, graph_port
from samediff.formats.tensorflow.messages import VariableDef
from samediff.formats.tensorflow.objects import object_at, trainable_objects


@dataclass(frozen=True)
class SavedVariable:
    key: bytes
    # Empty, unless the variable is a partition of a larger tensor.
    part: bytes
    # None if the file does not say.
    is_trainable: bool | None
    # Its place in the object graph of TensorFlow 2.
    object_number: int | None


def saved_variables(meta_graph: Any, nodes: Sequence[FlowNode]) -> dict[str, SavedVariable]:
    """The checkpoint entry of each variable, by the name of the variable's node."""
    structure = Structure(reachable(nodes, [graph_port(meta_graph.saver_def.restore_op_name)[0]]))
    library = Library(meta_graph.graph_def.library)
    library.check_expansion(structure.order)
    handles = {name: name for name in structure.nodes}
    has_lists = any(x in meta_graph.collection_def for x in ("variables", "trainable_variables"))
    listed = meta_graph.collection_def["trainable_variables"].bytes_list.value
    try:
        trainable = {graph_port(VariableDef.FromString(x).variable_name)[0] for x in listed}
    except DecodeError:
        raise FormatError("the model's list of trainable variables is damaged") from None
    objects = meta_graph.object_graph_def.nodes
    trainable_numbers, found = trainable_objects(objects), {}
    for name, key, part in _assignments(library, structure, handles):
        number = object_at(objects, key)
        if number is None:
            is_trainable = name in trainable if has_lists else None
        else:
            is_trainable = number in trainable_numbers
        found[name] = SavedVariable(key, part, is_trainable, number)
    return found


def _assignments(
    library: Library, structure: Structure, handles: Mapping[str, str]
) -> Iterator[tuple[str, bytes, bytes]]:
    """Yield (variable, checkpoint key, slice spec) for each restore.

    `handles` maps a node or a parameter to its name in the main graph.
    """

    def source(port: Port) -> tuple[FlowNode, int]:
        name, position = structure.original(port)
        return structure.nodes[name], position

    def text(port: Port, position: int) -> bytes:
        node = source(port)[0]
        listed = node.source.attr["value"].tensor.string_val if node.op_type == "Const" else ()
        # The last of a constant's elements fills the rest.
        return bytes(listed[min(position, len(listed) - 1)]) if listed else b""

    for node in structure.order:
        passed = [handles.get(source(port)[0].name, "") for port in node.inputs]
        if node.op_type in ("Assign", "AssignVariableOp") and len(passed) == 2:
            restore, position = source(node.inputs[1])
            if restore.op_type == "RestoreV2" and len(restore.inputs) == 3:
                key, part = (text(port, position) for port in restore.inputs[1:])
                yield passed[0], key, part
        elif node.op_type in ("PartitionedCall", "StatefulPartitionedCall"):
            inner = library.function(node.source.attr["f"].func.name)
            given = dict(zip(inner.parameters, passed, strict=False))
            yield from _assignments(library, inner.structure, given)
