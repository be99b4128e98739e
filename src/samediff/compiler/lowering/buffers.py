"""The buffers of a program's fusion roots."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from samediff.compiler.loop_ir import expr as ir
from samediff.compiler.loop_ir.expr import Access, Buffer, Expr, Index
from samediff.primitives import Value


class Storage:
    """Maps values to buffers, making each buffer on first use."""

    def __init__(
        self, roots: Iterable[Value], written: Iterable[Value], given: Mapping[Value, Buffer]
    ) -> None:
        self.roots = set(roots)
        # The roots that something outside their own kernel reads.
        self.written = set(written)
        self.buffers = dict(given)

    def buffer(self, value: Value) -> Buffer:
        if value not in self.buffers:
            self.buffers[value] = Buffer(value.dtype, value.size)
        return self.buffers[value]

    def load(self, value: Value, index: Index) -> Expr:
        return ir.load(Access(self.buffer(value), index))
