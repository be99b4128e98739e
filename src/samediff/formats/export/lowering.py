"""The walk that writes primitive values into a file, operands first."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from typing import ClassVar, Generic, Protocol, TypeVar

from samediff import primitives as p
from samediff.core.dtypes import Array
from samediff.ir.regions import RESULT
from samediff.ir.value import Label, Primitive, Value, is_foldable, toposort
from samediff.primitives.complex_parts import part_under_markers
from samediff.shapes import shape_env


class FileTensor(Protocol):
    # Its elements, if the file stores them.
    array: Array | None
    # Its name in the user's graph. None if the exporter added it.
    name: str | None


Ref = TypeVar("Ref", bound=FileTensor)


class Lowering(ABC, Generic[Ref]):
    """Writes each value once. A format's subclass says how to write one node."""

    # Primitives that write no node, and give their first input.
    pass_through: ClassVar[Collection[Primitive]]
    # 1 to write operands from first to last, and -1 from last to first.
    direction: ClassVar[int] = 1

    def __init__(self, refs: MutableMapping[Value, Ref]) -> None:
        self.refs = refs
        # The results that have been written of each branch and loop.
        self._control_results: dict[Value, Mapping[Label, Ref]] = {}

    def emit(self, values: Sequence[Value], *, since: int = 0) -> list[Ref]:
        """Write the values. Those before the serial number `since` have been prepared already.

        The size statements that were traced since the last call belong to the same graph or body.
        """
        env = shape_env.current()
        bindings, env.statements = env.statements, []
        for binding in bindings:
            self._bind(binding)
        for value in toposort([*values, *bindings], since=since):
            self._prepare(value)
        pending = list(values[:: -self.direction])
        while pending:
            value = pending[-1]
            if value in self.refs:
                pending.pop()
            elif missing := [x for x in self._operands(value) if x not in self.refs]:
                pending += missing[:: -self.direction]
            else:
                self.refs[value] = self._write(value, [self.refs[x] for x in self._operands(value)])
        return [self.refs[x] for x in values]

    def _prepare(self, value: Value) -> None:
        """Called on every value before any is written."""

    def _operands(self, value: Value) -> Sequence[Value]:
        """The values that must be written before this one."""
        if value.primitive is RESULT:
            return value.inputs[0].inputs
        if (part := part_under_markers(value)) is not None:
            return [part]
        return value.inputs[:1] if value.primitive in self.pass_through else value.inputs

    def _write(self, value: Value, operands: Sequence[Ref]) -> Ref:
        if value.primitive in self.pass_through or part_under_markers(value) is not None:
            return operands[0]
        if value.primitive is RESULT:
            control, label = value.inputs[0], value.attributes["label"]
            if label not in self._control_results.get(control, ()):
                self._control_results[control] = self._write_control(control, label)
            return self._control_results[control][label]
        contents = value.known_value
        if contents is None and (contents := _folded(value, operands)) is None:
            return self._write_primitive(value, operands)
        return self._write_literal(value, contents)

    @abstractmethod
    def _bind(self, binding: Value) -> None:
        """Record a `bind_size` statement, whose operand is written if its symbol is ever needed."""

    @abstractmethod
    def _write_literal(self, value: Value, contents: Array) -> Ref:
        """Write known contents: numbers, or symbolic sizes in an array of objects."""

    @abstractmethod
    def _write_primitive(self, value: Value, operands: Sequence[Ref]) -> Ref: ...

    @abstractmethod
    def _write_control(self, control: Value, label: Label) -> Mapping[Label, Ref]:
        """Write a branch or loop, and give its results: at least the one with this label."""


def _folded(value: Value, operands: Sequence[FileTensor]) -> Array | None:
    """Constant-folds a small value. The user's named constants are not folded away."""
    arrays = [x.array for x in operands if x.array is not None and x.name is None]
    if not operands or len(arrays) < len(operands) or not is_foldable(value.shape):
        return None
    if value.primitive is p.BROADCAST or value.primitive.role == "control":
        return None
    return value.with_inputs(list(map(p.constant, arrays))).folded().known_value
