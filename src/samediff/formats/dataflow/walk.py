"""Converts the nodes of a flat dataflow graph, each within the branch or loop that it is in."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from samediff.core.dtypes import INT32
from samediff.core.errors import FormatError, SameDiffError, UnsupportedError
from samediff.core.origin import ImportedNode
from samediff.formats.constants import depends_on_data
from samediff.formats.dataflow import branches, loops
from samediff.formats.dataflow.lists import TensorList
from samediff.formats.dataflow.records import FlowNode, Outcome, Port, with_checks
from samediff.formats.dataflow.structure import Branch, Loop, Structure
from samediff.formats.dataflow.stubs import Stubs
from samediff.formats.reading import converting
from samediff.graph.graph import Graph, Tensor, toposort_nodes
from samediff.graph_api.variable import Variable
from samediff.ops import indexing

# Converts one node, given its inputs. It may be called more than once for a node in a branch or
# loop. Raising `UnsupportedError` asks for a stub; the cause is empty for an unknown op.
Convert = Callable[[FlowNode, list[Any]], Outcome | Sequence[Any]]
# Names one output of a top-level node. Returns that Variable, or a named copy.
Namer = Callable[[FlowNode, int, Variable], Variable]


@dataclass(frozen=True)
class _NodeResult(Outcome):
    # True if some values lack a dependency on the checks, so that their consumers must add it.
    is_pending: bool = False


def _unique(checks: Iterable[Variable]) -> list[Variable]:
    return list({x.tensor: x for x in checks}.values())


class Walk:
    """Converts a graph or a function body on demand, remembering each node's outputs.

    `given` replaces some nodes with these outputs, such as a function's arguments.
    """

    def __init__(
        self,
        structure: Structure,
        convert: Convert,
        stubs: Stubs,
        given: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self._structure, self._convert, self._stubs = structure, convert, stubs
        done = {structure.nodes[name]: _NodeResult(x) for name, x in (given or {}).items()}
        self._done = ChainMap(done)
        self._name: Namer | None = None

    def convert_all(self, name: Namer) -> None:
        """Convert and name every node that is outside all branches and loops."""
        self._name = name
        self._require(filter(self._structure.is_always_live, self._structure.order))

    def results(
        self, ports: Sequence[Port], controls: Sequence[str] = (), name: Namer | None = None
    ) -> Outcome:
        """Convert only the nodes that these outputs and control dependencies need."""
        self._name = name
        nodes, counts = self._structure.nodes, self._structure.counts
        for each in (*(port[0] for port in ports), *controls):
            if each not in nodes:
                raise FormatError(f"no node is named {each!r}")
        for each, position in ports:
            counts[nodes[each]] = max(counts[nodes[each]], position + 1)
        self._require([*(nodes[port[0]] for port in ports), *(nodes[x] for x in controls)])
        return Outcome(list(map(self._value, ports)), self._checks(ports, controls))

    def _inner(self, given: Mapping[FlowNode, _NodeResult]) -> Walk:
        inner = Walk(self._structure, self._convert, self._stubs)
        inner._done = self._done.new_child(dict(given))
        return inner

    def _value(self, port: Port) -> Any:
        values = self._done[self._structure.nodes[port[0]]].values
        if port[1] >= len(values):
            raise FormatError(f"{port[0]!r} has no output {port[1]}")
        return values[port[1]]

    def _checks(self, ports: Iterable[Port], controls: Iterable[str]) -> list[Variable]:
        nodes = self._structure.nodes
        sources = [x for name, _ in ports if (x := self._done[nodes[name]]).is_pending]
        sources += [self._done[nodes[name]] for name in controls]
        return _unique(check for source in sources for check in source.checks)

    def _require(self, targets: Iterable[FlowNode]) -> None:
        """Convert the targets depth first. The stack is explicit, as graphs can be very deep."""
        pending, open_nodes = [(node, False) for node in targets][::-1], set()
        while pending:
            node, is_ready = pending.pop()
            if node in self._done:
                continue
            if is_ready:
                self._visit(node)
            elif node in open_nodes:
                raise UnsupportedError(f"the control flow at {node.name!r} cannot be rebuilt")
            else:
                open_nodes.add(node)
                pending.append((node, True))
                pending += [(x, False) for x in self._structure.dependencies(node)][::-1]

    def _visit(self, node: FlowNode) -> None:
        origin = ImportedNode(self._stubs.file.name, node.op_type, node.name)
        with converting(origin, node.op_type):
            for member, done in self._converted(node).items():
                self._done[member] = self._named(member, done)

    def _converted(self, node: FlowNode) -> dict[FlowNode, _NodeResult]:
        region = self._structure.regions.get(node)
        if region is None:
            inputs = list(map(self._value, node.inputs))
        else:
            inputs = [x for source in region.dependencies for x in self._done[source].values]
        try:
            if isinstance(region, Branch):
                made = self._branch(region)
            elif isinstance(region, Loop):
                made = self._loop(region)
            else:
                made = {node: self._convert_op(node, inputs)}
        except SameDiffError as error:
            count = max(self._structure.counts[node], 1)
            outcome = self._stubs.replace(node, inputs, count, error)
            return {node: _NodeResult(outcome.values, outcome.checks)}
        if self._stubs.any_tainted(inputs):
            results = [x for each in made.values() for x in each.values]
            self._stubs.taint([x for x in results if not any(x is y for y in inputs)])
        return {member: self._attach_checks(outcome) for member, outcome in made.items()}

    def _attach_checks(self, outcome: Outcome) -> _NodeResult:
        """Make each value depend on the checks, unless that would hide it from converters."""
        old, checks = outcome.values, outcome.checks
        if not checks:
            return _NodeResult(old)
        new = [with_checks(x, checks) if depends_on_data(x) else x for x in old]
        pairs = zip(old, new, strict=True)
        self._stubs.taint([y for x, y in pairs if self._stubs.any_tainted([x])])
        return _NodeResult(new, checks, not all(map(depends_on_data, old)))

    def _convert_op(self, node: FlowNode, inputs: list[Any]) -> Outcome:
        if node.role == "exit" or (node.role == "merge" and len(inputs) > 1):
            raise UnsupportedError("it is not part of a branch or loop of the usual form")
        if node.role is None:
            made = self._convert(node, inputs)
        else:
            made = inputs[:1] * (self._structure.counts[node] if node.role == "switch" else 1)
        outcome = made if isinstance(made, Outcome) else Outcome(made)
        checks = self._checks(node.inputs, node.controls)
        return Outcome(outcome.values, _unique([*checks, *outcome.checks]))

    def _branch(self, region: Branch) -> dict[FlowNode, Outcome]:
        test = self._value(region.predicate)
        if not isinstance(test, Variable):
            raise UnsupportedError(f"its predicate is {test}")

        def side(choice: int) -> Outcome:
            ports = [each[choice] for each in region.sides.values()]
            controls = [*(name for name, _ in ports), *self._structure.controls(region, choice)]
            return self._inner({}).results(ports, controls)

        count = max(map(len, region.sides.values()))
        outcome = branches.choose(self._stubs, test, [partial(side, k) for k in range(count)])
        made = {}
        for (merge, ports), value in zip(region.sides.items(), outcome.values, strict=True):
            values = [value]
            if self._structure.counts[merge] > 1:
                positions = np.array(list(map(merge.inputs.index, ports)), INT32)
                values.append(indexing.gather(positions, test.astype(INT32).clip(-1, count - 1)))
            checks = self._checks([region.predicate], ())
            made[merge] = Outcome(values, [*outcome.checks, *checks])
        return made

    def _loop(self, region: Loop) -> dict[FlowNode, Outcome]:
        # An outer list becomes a loop-invariant variable, so that a scan can slice it.
        lists = [
            x for x in region.dependencies if list(map(type, self._done[x].values)) == [TensorList]
        ]
        # A tensor that is only passed on is read from outside, so a constant stays one.
        fixed = {
            merge: _NodeResult([x])
            for merge, (start, _) in region.variables.items()
            if isinstance(x := self._value(start), Variable)
            and merge not in region.exits.values()
            and self._structure.is_invariant(region, merge)
        }
        variables = {merge: x for merge, x in region.variables.items() if merge not in fixed}
        variables |= {x: ((x.name, 0), (x.name, 0)) for x in lists}
        first, next_values = zip(*variables.values(), strict=True)

        def within(ports: Sequence[Any]) -> loops.Step:
            def step(values: list[Any]) -> Outcome:
                given = {node: _NodeResult([x]) for node, x in zip(variables, values, strict=True)}
                return self._inner(fixed | given).results(ports)

            return step

        init = list(map(self._value, first))
        outcome = loops.loop(self._stubs, within([region.predicate]), within(next_values), init)
        finals = dict(zip(variables, outcome.values, strict=True))
        starts = [start for start, _ in region.variables.values()]
        checks = [*outcome.checks, *self._checks([*first, *starts], ())]
        return {node: Outcome([finals[merge]], checks) for node, merge in region.exits.items()}

    def _named(self, node: FlowNode, done: _NodeResult) -> _NodeResult:
        if self._name is None or not self._structure.is_always_live(node):
            return done
        values = list(done.values)
        for position, x in enumerate(values):
            if isinstance(x, Variable) and done.is_pending and not depends_on_data(x):
                self._name(node, position, with_checks(x, done.checks))
            elif isinstance(x, Variable):
                values[position] = self._name(node, position, x)
                if self._stubs.any_tainted([x]):
                    self._stubs.taint([values[position]])
        return replace(done, values=values)


def drop_unused(graph: Graph, kept: Iterable[Tensor]) -> None:
    """Remove the tensors that `kept` does not depend on, such as those of trial conversions."""
    used = set(kept)
    used.update(x for node in toposort_nodes(used) for x in (*node.inputs, *node.outputs))
    graph.tensors = {name: x for name, x in graph.tensors.items() if x in used}


def mark_non_parameters(graph: Graph, but: Collection[Tensor] = ()) -> None:
    """Record that the constants are not learned parameters. Those in `but` stay undecided."""
    for tensor in graph.tensors.values():
        if tensor.kind == "constant" and tensor.is_parameter is None and tensor not in but:
            tensor.is_parameter = False
