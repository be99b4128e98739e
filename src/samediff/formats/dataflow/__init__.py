"""Converts flat dataflow graphs, as TensorFlow and `.fb` files store them, to structured ones.

These files spell control flow with switch, merge, enter and exit nodes. An importer describes its
nodes as `FlowNode`s, and gives a `Walk` a function that converts one ordinary node. The walk
rebuilds branches and loops, keeps assertions alive, and adds a stub for each unsupported node:

    stubs = Stubs(graph, file)
    with graph.scope(prefix):
        Walk(Structure(nodes), convert, stubs).convert_all(give_name)
    drop_unused(graph, named_tensors)
    stubs.finish()
"""

from samediff.formats.dataflow.branches import branch, choose
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.loops import loop
from samediff.formats.dataflow.records import FlowNode, Opaque, Outcome, Port, Role
from samediff.formats.dataflow.structure import Structure, reachable
from samediff.formats.dataflow.stubs import Stubs, refuse_stubs
from samediff.formats.dataflow.walk import Walk, drop_unused, mark_non_parameters

__all__ = [
    "FlowNode",
    "Opaque",
    "Outcome",
    "Port",
    "Role",
    "Structure",
    "Stubs",
    "TensorList",
    "Walk",
    "branch",
    "choose",
    "drop_unused",
    "loop",
    "mark_non_parameters",
    "reachable",
    "refuse_stubs",
]
