"""Prints fusion groups, each of which becomes one kernel. All but their roots are inlined.

group 0: loop [n]
  root %2 reads %0
"""

from __future__ import annotations

from collections.abc import Sequence

from samediff.compiler.fusion.grouping import Group
from samediff.ir.printer import Printer
from samediff.ir.value import Value


def format_groups(outputs: Sequence[Value], groups: Sequence[Group]) -> str:
    """The graph, and then each group's fusion roots with the arrays that they read."""
    printer = Printer()
    lines = list(printer.lines(outputs))
    for number, group in enumerate(groups):
        reduced = f" reducing axes {list(group.reduced)}" if group.reduced else ""
        lines.append(f"group {number}: {group.kind} [{', '.join(map(str, group.domain))}]{reduced}")
        for statement in group.statements:
            reads = dict.fromkeys(printer.name(value) for value, _ in statement.reads)
            lines.append(" ".join([f"  root {printer.name(statement.root)} reads", *reads]))
    return "\n".join(lines)
