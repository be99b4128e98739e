"""Kernel signatures: the cache key of a kernel's code, so that equal kernels compile once."""

from __future__ import annotations

import dataclasses
import hashlib
from typing import Any

from samediff.compiler.loop_ir.expr import Buffer, Check, Expr, Index, Routine, postorder
from samediff.compiler.loop_ir.steps import BLOCK_AXIS, Axis, Step
from samediff.shapes.sizes import Size, SymbolicSize, bounds

KERNEL_PREFIX = "kernel_"
# No kernel has code of its own for a lower bound above this.
_LONG = 8


def _affects_code(field: dataclasses.Field[Any]) -> bool:
    return field.compare and field.name != "ops"


class Signature:
    """A kernel's name and argument list.

    Buffers, symbolic sizes and offsets become arguments, numbered in order of first use. The name
    is a hash of everything else that affects the generated code.
    """

    def __init__(self, kernel: Step) -> None:
        self.arguments: dict[Buffer | Size, int] = {}
        self.checks: dict[Check, int] = {}
        self._expressions: dict[Expr, int] = {}
        self._parts: list[str] = []
        fields = [getattr(kernel, f.name) for f in dataclasses.fields(kernel) if _affects_code(f)]
        flat = [x for field in fields for x in (field if isinstance(field, list) else [field])]
        axes = {x.number for x in flat if isinstance(x, Axis)}
        if getattr(kernel, "blocks", None) is not None:
            axes.add(BLOCK_AXIS)
        self._axes = sorted(axes)
        self._parts.append(type(kernel).__name__ + self._serialise(fields))
        # Naming by hash also keeps the user's text out of generated code.
        self.name = KERNEL_PREFIX + hashlib.sha256("\n".join(self._parts).encode()).hexdigest()[:32]

    @property
    def is_static(self) -> bool:
        """Whether all the kernel's sizes are the same in every call."""
        return not any(isinstance(x, SymbolicSize) for x in self.arguments)

    def _argument(self, item: Buffer | Size) -> str:
        return f"${self.arguments.setdefault(item, len(self.arguments))}"

    def _serialise(self, item: Any) -> str:
        match item:
            case None | int() | float() | str():
                return repr(item)
            case list() | tuple():
                return f"({' '.join(map(self._serialise, item))})"
            case Expr():
                return self._expression(item)
            case Index():
                offset = "0" if item.offset == 0 else self._argument(item.offset)
                given = dict(item.strides)
                strides = [self._serialise(given.get(axis, 0)) for axis in self._axes]
                return f"{offset}({' '.join(strides)}){self._serialise(item.computed)}"
            case Buffer():
                return f"{self._argument(item)}:{item.dtype.str}"
            case SymbolicSize():
                return self._argument(item)
            case Axis(size=SymbolicSize()):
                # Code is left out for lengths that cannot occur, such as under five rows.
                low, high = bounds(item.size)
                return f"({item.number} {self._argument(item.size)} {min(low, _LONG)} {high})"
            case Check():
                return f"check {self.checks.setdefault(item, len(self.checks))}"
            case Routine():
                return item.name
        return self._serialise([getattr(item, name) for name in item.__dataclass_fields__])

    def _expression(self, root: Expr) -> str:
        for expr in postorder([root], self._expressions.__contains__):
            args = [self._expressions[arg] for arg in expr.args]
            self._parts.append(f"{expr.op} {expr.dtype.str} {args} {self._serialise(expr.detail)}")
            self._expressions[expr] = len(self._expressions)
        return f"#{self._expressions[root]}"
