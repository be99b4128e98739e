"""Gives the collected ops their names and ids, as the tables of a file."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from samediff.formats.flatgraph.arrays import code_of, write_array
from samediff.formats.flatgraph.emitter import Ref, Step
from samediff.formats.flatgraph.schema import (
    FlatConfiguration,
    FlatGraph,
    FlatVariable,
    IntPair,
    VarType,
)

_ALL_VARIABLES = 3


def assemble(steps: Sequence[Step], named: Sequence[Ref], outputs: Sequence[Ref]) -> FlatGraph:
    """The named variables, and all that they need."""
    needed = _behind(named)
    steps = [step for step in steps if step in needed]
    sources = [*named, *(x for step in steps for x in step.inputs)]
    groups = [[x] for x in dict.fromkeys(sources) if x.producer is None]
    groups += [step.outputs for step in steps]
    _give_names(groups, {x.name for x in named})

    flat = FlatGraph(
        configuration=FlatConfiguration(-1, output_mode=_ALL_VARIABLES, timestats=True)
    )
    positions: dict[Ref, int] = {}
    for number, group in enumerate(groups, 1):
        for index, x in enumerate(group):
            positions[x] = len(flat.variables)
            flat.variables.append(_variable(x, IntPair(number, index)))

    def variable(x: Ref) -> FlatVariable:
        return flat.variables[positions[x]]

    for step in steps:
        node, first = step.node, variable(step.outputs[0])
        node.id, node.name, node.device = first.id.first, first.name, -1
        node.inputs = [variable(x).id for x in step.inputs]
        node.outputs = [positions[x] for x in step.outputs]
        node.output_names = [variable(x).name for x in step.outputs]
        if node.op_name == "enter":
            node.ints = [len(groups) + 1 + node.ints[0]]
        if step.waits_for is not None:
            node.control_deps = [variable(step.waits_for).name]
            variable(step.waits_for).control_deps_for_op.append(node.name)
        flat.nodes.append(node)
    flat.placeholders = [x.name for x in flat.variables if x.kind == VarType.PLACEHOLDER]
    flat.outputs = [variable(x).id for x in outputs]
    return flat


def _behind(refs: Sequence[Ref]) -> set[Step]:
    found: set[Step] = set()
    pending = list(refs)
    while pending:
        step = pending.pop().producer
        if step is not None and step not in found:
            found.add(step)
            pending += [*step.inputs, *filter(None, [step.waits_for])]
    return found


def _give_names(groups: Sequence[Sequence[Ref]], taken: set[str | None]) -> None:
    counters: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
    for x in (x for group in groups for x in group if x.name is None):
        stem = f"{x.producer.owner}/{x.producer.node.op_name}" if x.producer else "sd_constant"
        names = (f"{stem}_{number}" if number else stem for number in counters[stem])
        x.name = next(name for name in names if name not in taken)
        taken.add(x.name)


def _variable(x: Ref, identity: IntPair) -> FlatVariable:
    made = FlatVariable(identity, x.name or "", code_of(x.dtype), device=-1, kind=x.kind)
    if x.array is not None:
        made.array = write_array(x.array)
    elif x.kind == VarType.PLACEHOLDER and x.shape is not None:
        made.shape = [size if isinstance(size, int) else -1 for size in x.shape]
    return made
