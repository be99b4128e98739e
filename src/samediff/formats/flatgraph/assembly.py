"""Gives the collected ops their names and ids, as the tables of a file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from samediff.formats.export.names import Names
from samediff.formats.flatgraph.arrays import code_of, write_array
from samediff.formats.flatgraph.emitter import Operation, Ref
from samediff.formats.flatgraph.op_numbers import type_and_number
from samediff.formats.flatgraph.schema import (
    FlatConfiguration,
    FlatGraph,
    FlatNode,
    FlatVariable,
    IntPair,
    VarType,
)

_ALL_VARIABLES = 3


def assemble(
    operations: Sequence[Operation], named: Sequence[Ref], outputs: Sequence[Ref]
) -> FlatGraph:
    """The FlatGraph of the named variables and everything that they depend on."""
    needed = _ancestors(named)
    operations = [op for op in operations if op in needed]
    sources = [*named, *(x for op in operations for x in op.inputs)]
    groups = [[x] for x in dict.fromkeys(sources) if x.producer is None]
    groups += [op.outputs for op in operations]

    flat, names = FlatGraph(), Names(x.name for x in named)
    flat.configuration = FlatConfiguration(-1, output_mode=_ALL_VARIABLES, timestats=True)
    positions: dict[Ref, int] = {}
    for number, group in enumerate(groups, 1):
        for index, x in enumerate(group):
            x.name = x.name or names.fresh(_stem(x.producer))
            positions[x] = len(flat.variables)
            flat.variables.append(_variable(x, IntPair(number, index)))

    def variable(x: Ref) -> FlatVariable:
        return flat.variables[positions[x]]

    for op in operations:
        node, first = op.node, variable(op.outputs[0])
        node.id, node.device = first.id.first, -1
        # ND4J cuts a suffix such as ":1" from a node's name before it looks the node up.
        has_suffix = first.name.rpartition(":")[2].isdecimal()
        node.name = names.fresh(f"{first.name}/op") if has_suffix else first.name
        node.inputs = [variable(x).id for x in op.inputs]
        node.outputs = [positions[x] for x in op.outputs]
        node.output_names = [variable(x).name for x in op.outputs]
        if node.op_name == "enter":
            node.ints = [len(groups) + 1 + node.ints[0]]
        if op.control_input is not None:
            node.control_deps = [variable(op.control_input).name]
            variable(op.control_input).control_deps_for_op.append(node.name)
        if node.op_name == "lstmLayer":
            flat.nodes.append(_forerunner(node))
        flat.nodes.append(node)
    flat.placeholders = [x.name for x in flat.variables if x.kind == VarType.PLACEHOLDER]
    flat.outputs = [variable(x).id for x in outputs]
    return flat


def _forerunner(node: FlatNode) -> FlatNode:
    """A `noop` with the name and inputs of an `lstmLayer`, which takes its place in Java.

    Java's loader asks an `lstmLayer` for its inputs before it has set them, and throws, unless an
    earlier node of that name has set them.
    """
    number = type_and_number("noop")[1]
    return replace(node, op_name="noop", op_num=number, properties=[], ints=[], floats=[], bools=[])


def _ancestors(refs: Sequence[Ref]) -> set[Operation]:
    found: set[Operation] = set()
    pending = list(refs)
    while pending:
        op = pending.pop().producer
        if op is not None and op not in found:
            found.add(op)
            pending += [*op.inputs, *filter(None, [op.control_input])]
    return found


def _stem(producer: Operation | None) -> str:
    return f"{producer.owner}/{producer.node.op_name}" if producer else "sd_constant"


def _variable(x: Ref, identity: IntPair) -> FlatVariable:
    result = FlatVariable(identity, x.name or "", code_of(x.dtype), device=-1, kind=x.kind)
    if x.array is not None:
        result.array = write_array(x.array)
    elif x.kind == VarType.PLACEHOLDER and x.shape is not None:
        result.shape = [size if isinstance(size, int) else -1 for size in x.shape]
    return result
