"""Compiles once the kernels whose texts differ only in the sizes that their outer loops use.

The layers of a network have few kinds of kernel, at many sizes. Each text is written for its own
sizes, so it has all the choices that follow from them. Where texts then agree but for integers
outside their innermost loops, one template is compiled that loads those from a table:

    %7 = mul nsw i64 %row, 2624               %l0 = load i64, ptr getelementptr (@literals, 0)
    %7 = mul nsw i64 %row, 5248    become     %7 = mul nsw i64 %row, %l0

A kernel's object code is the template's, with its own table and name written into it.
"""

from __future__ import annotations

import functools
import hashlib
import re
import struct
from collections.abc import Callable, Mapping
from typing import NamedTuple

from samediff.backends.llvm.builder import Code, Module

# Instructions in which a register may stand for any i64 literal.
_TAKES_REGISTERS = re.compile(
    r"  (?:%\w+ = )?(?:(?:(?:add|sub|mul) nsw|udiv|urem|icmp \w+|store) i64 |select i1 \S+ i64 "
    r"|getelementptr \w+, ptr \S+ i64 |insertelement <\d+ x i64> poison, i64 \S+ i32 0$"
    r"|call \w+ (?:@llvm\.sm(?:in|ax)\.i64|@(?!llvm\.)\w+)\([^<(]*$)"
)
# 0, 1 and -1 stay, since LLVM simplifies much with them.
_LITERAL = re.compile(r"(?:(?<=i64 )|(?<=, ))(?!-?[01]\b)(-?\d+)\b")
# A load or store of elements, rather than of an index, a pointer or a variable.
_MOVES = re.compile(r"(?:load|store(?! <\d+ x i64>)) (?!i64|ptr).*, align |@llvm\.masked")
# A call of a shared routine, or a store to a table of offsets.
_PREPARES = re.compile(r"call void @samediff|store <\d+ x i64>")
_HOLE, _NAME = "\0", "\1"


class Template(NamedTuple):
    """A text to compile, which defines the first of the kernels, and each kernel's table."""

    text: str
    tables: dict[str, bytes]
    # What the text has in its table.
    marker: bytes = b""

    @property
    def name(self) -> str:
        return next(iter(self.tables))

    def instances(self, code: bytes) -> dict[str, bytes]:
        """Each kernel's object code, given the template's."""
        assert not self.marker or code.count(self.marker) == 1
        return {
            name: code.replace(self.name.encode(), name.encode()).replace(self.marker, table)
            for name, table in self.tables.items()
        }


def templates_of(modules: Mapping[str, Module]) -> list[Template]:
    """Templates that cover these modules. A module's name must be that of its only export."""
    groups: dict[tuple[int, str], dict[str, list[str]]] = {}
    split = functools.cache(_split)  # most lines recur in other kernels
    for name, module in modules.items():
        literals: list[str] = []
        pattern = module.text(functools.partial(_with_holes, split, literals))
        groups.setdefault((len(name), pattern.replace(name, _NAME)), {})[name] = literals
    return [_template(pattern, members) for (_, pattern), members in groups.items()]


def _split(line: str) -> tuple[str, list[str]]:
    parts = _LITERAL.split(line) if _TAKES_REGISTERS.match(line) else [line]
    return _HOLE.join(parts[::2]), parts[1::2]


def _with_holes(
    split: Callable[[str], tuple[str, list[str]]], literals: list[str], code: Code
) -> list[str]:
    """The function's lines with holes for the literals that may vary, which it adds to the list."""
    lines, hot = list(code.lines), _hot_lines(code)
    for number, line in enumerate(lines):
        if number not in hot:
            lines[number], found = split(line)
            literals += found
    return lines


def _hot_lines(code: Code) -> set[int]:
    """The lines of the loops that do the work, rather than leave it to a routine or a loop."""
    hot: set[int] = set()
    seen: set[int] = set()
    for loop in code.loops:
        own = set(loop) - seen
        text = "\n".join([code.lines[number] for number in own])
        if (len(own) == len(loop) and not _PREPARES.search(text)) or _MOVES.search(text):
            hot |= own
        seen |= own
    return hot


def _template(pattern: str, members: Mapping[str, list[str]]) -> Template:
    name, columns = next(iter(members)), zip(*members.values(), strict=True)
    # Holes that agree in every kernel share a slot of the table.
    slots: dict[tuple[str, ...], int] = {}
    lines: list[str] = []
    for line in pattern.replace(_NAME, name).split("\n"):
        first, *rest = line.split(_HOLE)
        for part in rest:
            operand = (column := next(columns))[0]
            if len(set(column)) > 1:
                operand, slot = f"%l{len(lines)}", slots.setdefault(column, len(slots))
                address = f"getelementptr (i64, ptr @literals, i64 {slot})"
                lines.append(f"  {operand} = load i64, ptr {address}, !invariant.load !{{}}")
            first += operand + part
        lines.append(first)
    marker = hashlib.shake_128(name.encode()).digest(8 * len(slots))
    if slots:
        listed = "".join(f"\\{byte:02x}" for byte in marker)
        kind = f"externally_initialized constant [{len(marker)} x i8]"
        lines.append(f'@literals = internal {kind} c"{listed}", align 8')
    tables = {
        member: b"".join(struct.pack("=Q", int(column[number]) % 2**64) for column in slots)
        for number, member in enumerate(members)
    }
    return Template("\n".join(lines), tables, marker)
