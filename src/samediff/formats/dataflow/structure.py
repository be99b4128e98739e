"""Finds the branches and loops in a flat dataflow graph.

A switch sends its input to output 1 if its predicate is true, and otherwise to output 0. An integer
predicate chooses among any number of outputs. Nodes that read another output are dead, up to the
next merge.

A loop variable is `merge(enter(initial), next_iteration(updated))`, followed by a switch between an
exit and the body.
"""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from samediff.core import limits
from samediff.core.errors import FormatError
from samediff.formats.dataflow.records import FlowNode, Port
from samediff.formats.node_counts import LOOP_PASSES

# The loops around a node, from the outermost on.
Frame: TypeAlias = tuple[str, ...]
# The predicates that a node is live under, each with the value that it must have.
Conditions: TypeAlias = frozenset[tuple[Port, int]]

_INPUT_COUNTS = {"switch": 2, "identity": 1, "enter": 1, "exit": 1, "next_iteration": 1}


@dataclass(eq=False)
class Branch:
    """Merges that one predicate decides. `sides` has their inputs for 0 (false), 1 and so on."""

    predicate: Port
    sides: dict[FlowNode, Sequence[Port]] = field(default_factory=dict)
    # The outer nodes that the branch reads, as an ordered set.
    dependencies: dict[FlowNode, None] = field(default_factory=dict)


@dataclass(eq=False)
class Loop:
    predicate: Port | None = None
    # Each variable's merge node, with the variable's initial and next values.
    variables: dict[FlowNode, tuple[Port, Port]] = field(default_factory=dict)
    # Each exit, and the merge of the variable that it gives.
    exits: dict[FlowNode, FlowNode] = field(default_factory=dict)
    dependencies: dict[FlowNode, None] = field(default_factory=dict)


def reachable(nodes: Sequence[FlowNode], targets: Iterable[str]) -> list[FlowNode]:
    """The nodes that the targets depend on, in their own order."""
    by_name, found, pending = {node.name: node for node in nodes}, set(), list(targets)
    while pending:
        name = pending.pop()
        if name in by_name and name not in found:
            found.add(name)
            pending += [*(port[0] for port in by_name[name].inputs), *by_name[name].controls]
    return [node for node in nodes if node.name in found]


class Structure:
    """The nodes in topological order (ignoring back edges), and their branches and loops."""

    def __init__(self, nodes: Sequence[FlowNode]) -> None:
        self.nodes = {node.name: node for node in nodes}
        # How many outputs each node is known to have.
        self.counts = dict.fromkeys(nodes, 0)
        self._check(nodes)
        self.order = self._sorted(nodes)
        # The loop of each exit and the branch of each merge, where these have the usual form.
        self.regions: dict[FlowNode, Branch | Loop] = {}
        self._loops: defaultdict[Frame, Loop] = defaultdict(Loop)
        self._frames: dict[FlowNode, Frame] = {}
        self._conditions: dict[FlowNode, Conditions] = {}
        self._loop_switches: set[FlowNode] = set()
        self._find_loops()
        conversions = sum(LOOP_PASSES ** len(frame) for frame in self._frames.values())
        limits.current_usage().expect_nodes(conversions)
        self._find_branches()

    def sources(self, node: FlowNode) -> list[FlowNode]:
        return [self.nodes[x] for x in (*(name for name, _ in node.inputs), *node.controls)]

    def dependencies(self, node: FlowNode) -> Iterable[FlowNode]:
        """The nodes to convert before this one, other than those inside its own region."""
        return self.regions[node].dependencies if node in self.regions else self.sources(node)

    def controls(self, branch: Branch, side: int) -> list[str]:
        """The merges' control inputs that are live on this side. A merge ignores dead ones."""
        names = [name for merge in branch.sides for name in merge.controls]
        needs = {name: dict(self._conditions[self.nodes[name]]) for name in names}
        return [name for name in names if needs[name].get(branch.predicate, side) == side]

    def is_invariant(self, loop: Loop, merge: FlowNode) -> bool:
        """Whether each iteration only passes this variable on."""
        step = self.nodes[loop.variables[merge][1][0]]
        name, position = self.original(step.inputs[0])
        is_switch = self.nodes[name] in self._loop_switches and position == 1
        return is_switch and self.original(self.nodes[name].inputs[0]) == (merge.name, 0)

    def is_always_live(self, node: FlowNode) -> bool:
        """Whether the node's outputs are outside every branch and loop."""
        return not (self._frames[node] or self._conditions[node] or node.role == "switch")

    def _check(self, nodes: Sequence[FlowNode]) -> None:
        for node in nodes:
            if self.nodes[node.name] is not node:
                raise FormatError(f"two nodes are named {node.name!r}")
            count = len(node.inputs)
            if node.role and (not count or count != _INPUT_COUNTS.get(node.role, count)):
                raise FormatError(f"the {node.op_type} node {node.name!r} has {count} inputs")
            for name, position in (*node.inputs, *((x, -1) for x in node.controls)):
                if name not in self.nodes:
                    raise FormatError(f"{node.name!r} reads {name!r}, but no node has that name")
                source = self.nodes[name]
                limits.check_parts(position + 1)
                self.counts[source] = max(self.counts[source], position + 1)

    def _forward_sources(self, node: FlowNode) -> list[FlowNode]:
        found = self.sources(node)
        return [x for x in found if x.role != "next_iteration"] if node.role == "merge" else found

    def _sorted(self, nodes: Sequence[FlowNode]) -> list[FlowNode]:
        sorter = graphlib.TopologicalSorter({node: self._forward_sources(node) for node in nodes})
        try:
            return list(sorter.static_order())
        except graphlib.CycleError as error:
            raise FormatError(f"{error.args[1][0].name!r} depends on itself") from None

    def original(self, port: Port) -> Port:
        """Where a value comes from, through any identities."""
        while (node := self.nodes[port[0]]).role in ("identity", "loop_cond"):
            port = node.inputs[0]
        return port

    def _find_loops(self) -> None:
        for node in self.order:
            sources = self._forward_sources(node)
            frame = max((self._frames[x] for x in sources), key=len, default=())
            for source in sources:
                if self._frames[source] != frame[: len(self._frames[source])]:
                    raise FormatError(f"{node.name!r} reads from two different loops")
                for depth in range(len(self._frames[source]), len(frame)):
                    self._loops[frame[: depth + 1]].dependencies[source] = None
            if node.role == "enter":
                frame = (*frame, node.frame)
                limits.check_depth(len(frame))
                self._loops[frame].dependencies |= dict.fromkeys(sources)
            elif node.role == "merge" and len(sources) < len(self.sources(node)):
                self._add_variable(node, frame)
            elif node.role == "exit":
                self._add_exit(node, frame)
                frame = frame[:-1]
            self._frames[node] = frame
        for node in self.order:
            if node.role == "switch" and (frame := self._frames[node]):
                predicate = self._loops[frame].predicate
                if predicate and self.original(predicate) == self.original(node.inputs[1]):
                    self._loop_switches.add(node)

    def _add_variable(self, merge: FlowNode, frame: Frame) -> None:
        by_role = {self.nodes[port[0]].role: port for port in merge.inputs}
        if len(merge.inputs) != 2 or "enter" not in by_role:
            raise FormatError(f"the loop variable {merge.name!r} does not start at an enter node")
        first = self.nodes[by_role["enter"][0]].inputs[0]
        self._loops[frame].variables[merge] = first, by_role["next_iteration"]

    def _add_exit(self, node: FlowNode, frame: Frame) -> None:
        loop, (name, position) = self._loops[frame], self.original(node.inputs[0])
        switch = self.nodes[name]
        if switch.role != "switch" or position != 0:
            return
        merge = self.nodes[self.original(switch.inputs[0])[0]]
        loop.predicate = loop.predicate or switch.inputs[1]
        is_same_test = self.original(loop.predicate) == self.original(switch.inputs[1])
        if merge in loop.variables and is_same_test:
            loop.exits[node], self.regions[node] = merge, loop

    def _conditions_at(self, port: Port) -> Conditions:
        node = self.nodes[port[0]]
        if node.role != "switch" or node in self._loop_switches:
            return self._conditions[node]
        return self._conditions[node] | {(self.original(node.inputs[1]), port[1])}

    def _find_branches(self) -> None:
        decided: dict[FlowNode, Branch] = {}
        for node in self.order:
            forward = {x.name for x in self._forward_sources(node)}
            found = [self._conditions_at(port) for port in node.inputs if port[0] in forward]
            if node.role == "merge" and len(found) == len(node.inputs) > 1:
                found = self._with_implied_side(found)
                for predicate, _ in sorted(found[0]):
                    values = (dict(conditions).get(predicate) for conditions in found)
                    sides = dict(zip(values, node.inputs, strict=True))
                    if set(sides) == set(range(len(found))):
                        ports = [sides[value] for value in range(len(found))]
                        decided[node] = Branch(predicate, {node: ports})
            if node.role == "merge" and found:
                self._conditions[node] = frozenset.intersection(*found)
            else:
                found += [self._conditions[self.nodes[name]] for name in node.controls]
                self._conditions[node] = frozenset().union(*found)
                limits.check_depth(len(self._conditions[node]))
        self.regions |= decided
        self._join(decided)

    def _with_implied_side(self, found: list[Conditions]) -> list[Conditions]:
        """A side that reads no outer value has no switch, and so is live where the other is not."""
        if len(found) != 2 or not (found[0] < found[1] or found[1] < found[0]):
            return found
        fewer, more = sorted(found, key=len)
        predicate, value = max(sorted(more - fewer), key=self._depth_of)
        other = more - {(predicate, value)} | {(predicate, 1 - value)}
        return [x if x is more else other for x in found]

    def _depth_of(self, condition: tuple[Port, int]) -> int:
        return len(self._conditions_at(condition[0]))

    def _join(self, decided: dict[FlowNode, Branch]) -> None:
        """Join merges that share nodes into one branch, so that a random draw is made only once."""
        owners: dict[tuple[Port, FlowNode], FlowNode] = {}
        for merge, own in decided.items():
            for node in self._inside(merge, own):
                # These only tie a constant to a side or forward an outer value, so they are not
                # shared work.
                if node.role in ("identity", "switch"):
                    continue
                other = self.regions[owners.setdefault((own.predicate, node), merge)]
                if other is not own and isinstance(other, Branch):
                    own.sides = other.sides | own.sides
                    own.dependencies = other.dependencies | own.dependencies
                    self.regions |= dict.fromkeys(other.sides, own)

    def _inside(self, merge: FlowNode, branch: Branch) -> dict[FlowNode, None]:
        """The nodes inside a branch. The outer nodes that they read become its dependencies."""
        either = {(branch.predicate, value) for value in range(len(branch.sides[merge]))}
        inside: dict[FlowNode, None] = {}
        pending = [self.nodes[branch.predicate[0]], *self.sources(merge)]
        while pending:
            node = pending.pop()
            if self._conditions[node].isdisjoint(either):
                branch.dependencies[node] = None
            elif node not in inside:
                inside[node] = None
                pending += self.dependencies(node)
        return inside
