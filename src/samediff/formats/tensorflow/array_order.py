"""Finds TensorArray reads that would wrongly miss an earlier write.

TensorFlow changes an array in place, so a read sees any write that it waits for, even through a
control edge. We treat the flow value as the array itself, so a read sees only the writes that its
flow comes from.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from samediff.formats.dataflow import FlowNode, Port, Structure

_WRITES = frozenset(f"TensorArray{x}V3" for x in ("Write", "Scatter", "Split"))
_READS = frozenset(f"TensorArray{x}V3" for x in ("Read", "Gather", "Concat", "Size"))


def reads_that_miss_a_write(structure: Structure) -> set[FlowNode]:
    reads = {x: _array_at(structure, x.inputs[0]) for x in structure.order if _is_read(x)}
    # Sets of writes are bit masks. A function that is given the array may write to it.
    bits: dict[FlowNode, int] = {}
    writes_to: defaultdict[Port, int] = defaultdict(int)
    arrays = set(reads.values())
    for node in structure.order if arrays else ():
        if node.role is None and node.op_type not in _READS:
            for array in arrays & {_array_at(structure, port) for port in node.inputs}:
                writes_to[array] |= bits.setdefault(node, 1 << len(bits))
    if not bits:
        return set()

    def flows_from(node: FlowNode) -> list[FlowNode]:
        if node.op_type in _WRITES or node.op_type in _READS:
            ports = node.inputs[-1:]
        else:
            ports = node.inputs[:1] if node.role == "switch" else node.inputs
        return [structure.nodes[name] for name, _ in ports]

    before, seen = (_upstream_writes(structure, bits, x) for x in (structure.sources, flows_from))
    return {
        node
        for node, array in reads.items()
        if before[node] & writes_to[array] & ~seen[node]
        and (node.op_type != "TensorArraySizeV3" or _may_grow(structure.nodes[array[0]]))
    }


def _is_read(node: FlowNode) -> bool:
    return node.op_type in _READS and bool(node.inputs)


def _may_grow(creator: FlowNode) -> bool:
    if creator.op_type != "TensorArrayV3":
        return True
    return "dynamic_size" in creator.source.attr and bool(creator.source.attr["dynamic_size"].b)


def _array_at(structure: Structure, port: Port) -> Port:
    """Where a handle comes from, through the nodes that hand it into branches and loops."""
    while (node := structure.nodes[port[0]]).role in ("identity", "enter", "switch"):
        port = node.inputs[0]
    return port


def _upstream_writes(
    structure: Structure,
    bits: dict[FlowNode, int],
    sources: Callable[[FlowNode], Iterable[FlowNode]],
) -> dict[FlowNode, int]:
    """For each node, the mask of the writes upstream of it. Back edges need several passes."""
    found, previous = {node: bits.get(node, 0) for node in structure.order}, None
    while found != previous:
        previous = dict(found)
        for node in structure.order:
            for source in sources(node):
                found[node] |= found[source]
    return found
