"""Prints the primitive IR, one value to a line, with the bodies of control flow indented.

%0: float32[n] = parameter
%1: float32[n] = mul %0 %0
return %1
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from samediff.core.dtypes import name_of
from samediff.core.errors import Failure
from samediff.ir.program import Program
from samediff.ir.size_statements import is_statement
from samediff.ir.value import Label, Region, Value, toposort

_MAX_SHOWN_ELEMENTS = 8
# These show in a value's type, its operands or its bodies.
_IMPLIED = {"shape", "dtype", "length", "regions", "labels"}


def format_values(outputs: Sequence[Value]) -> str:
    """The text of these values and of all that they are computed from."""
    return "\n".join(Printer().lines(outputs))


def format_program(program: Program) -> str:
    """As `format_values`, with each parameter marked as a feed or as a stored array."""
    printer = Printer()
    printer.roles |= {x: f"feed {i}" for i, x in enumerate(program.feeds)}
    printer.roles |= {x: f"stored {i}" for i, x in enumerate(program.stored)}
    return "\n".join(printer.lines(program.outputs))


def format_type(value: Value) -> str:
    return f"{name_of(value.dtype)}[{', '.join(map(str, value.shape))}]"


class Printer:
    """Numbers values in the order in which it meets them, so equal graphs give equal text."""

    def __init__(self) -> None:
        # What to print for a parameter, in place of the bare word.
        self.roles: dict[Value, str] = {}
        self._numbers: dict[Value, int] = {}

    def name(self, value: Value) -> str:
        return f"%{self._numbers.setdefault(value, len(self._numbers))}"

    def line(self, value: Value) -> str:
        """One value's definition, without its bodies."""
        head = (
            self.name(value)
            if value.regions or is_statement(value)
            else f"{self.name(value)}: {format_type(value)}"
        )
        operands: Iterator[str] = map(self.name, value.inputs)
        if "labels" in value.attributes:
            operands = self._labelled(zip(value.attributes["labels"], value.inputs, strict=True))
        shown = {key: x for key, x in value.attributes.items() if key not in _IMPLIED}
        attributes = (
            _attribute(x) if key in ("known_value", "label") else f"{key}={_attribute(x)}"
            for key, x in shown.items()
        )
        operation = self.roles.get(value, value.primitive.name)
        return " ".join([head, "=", operation, *operands, *attributes])

    def lines(self, outputs: Sequence[Value]) -> Iterator[str]:
        yield from self._definitions(outputs)
        yield " ".join(["return", *map(self.name, outputs)])

    def _definitions(self, outputs: Iterable[Value]) -> Iterator[str]:
        for value in toposort(outputs):
            yield self.line(value)
            for region in value.regions:
                yield from (f"  {line}" for line in self._region(region))

    def _region(self, region: Region) -> Iterator[str]:
        self.roles |= {x: _label(label) for label, x in region.parameters.items()}
        yield "{"
        yield from (f"  {line}" for line in self._definitions(region.results.values()))
        yield " ".join(["  return", *self._labelled(region.results.items())])
        yield "}"

    def _labelled(self, pairs: Iterable[tuple[Label, Value]]) -> Iterator[str]:
        return (f"{_label(label)}={self.name(x)}" for label, x in pairs)


def _label(label: Label) -> str:
    return f"{label[0]}{label[1]}"


def _attribute(item: Any) -> str:
    match item:
        case np.ndarray() if item.size > _MAX_SHOWN_ELEMENTS:
            return "[...]"
        case np.ndarray():
            return _attribute(tuple(item.flat)) if item.ndim else str(item[()])
        case (str(), int()):
            return _label(item)
        case tuple():
            return f"[{', '.join(map(_attribute, item))}]"
        case Failure():
            return item.kind.__name__
    return str(getattr(getattr(item, "func", item), "__name__", item))
