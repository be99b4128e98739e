"""Flat dataflow graphs, as TensorFlow and SameDiff store them, to ordinary graphs.

An importer describes its nodes as `FlowNode`s, and gives a `Walk` a function that converts an
ordinary node. The walk rebuilds branches and loops, keeps assertions alive, and puts a stand-in
where a node cannot be converted:

    stand_ins = StandIns(graph, file)
    with graph.scope(prefix):
        Walk(Structure(nodes), convert, stand_ins).everything(give_name)
    drop_unused(graph, named_tensors)
    stand_ins.finish()
"""

from samediff.formats.dataflow.branches import branch, choose
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.loops import loop
from samediff.formats.dataflow.records import FlowNode, Opaque, Outcome, Port, Role
from samediff.formats.dataflow.structure import Structure, reachable
from samediff.formats.dataflow.unsupported import StandIns, refuse_stand_ins
from samediff.formats.dataflow.walk import Walk, drop_unused, mark_fixed

__all__ = [
    "FlowNode",
    "Opaque",
    "Outcome",
    "Port",
    "Role",
    "StandIns",
    "Structure",
    "TensorList",
    "Walk",
    "branch",
    "choose",
    "drop_unused",
    "loop",
    "mark_fixed",
    "reachable",
    "refuse_stand_ins",
]
