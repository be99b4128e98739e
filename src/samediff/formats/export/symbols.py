"""The size symbols that an exported file computes at run time, since it cannot use guards."""

from __future__ import annotations

from samediff import primitives as p
from samediff.core.dtypes import INT64
from samediff.ir.value import Value
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size, Symbol


class SymbolTable:
    """Creates symbols for an `ExportEnv`, and records what each one means."""

    def __init__(self, size_shape: Shape) -> None:
        # The shape in which the format holds one size: () or (1,).
        self._size_shape = size_shape
        # Data-dependent sizes, with the int64 value that computes each.
        self.counts: dict[Symbol, Value] = {}
        # Results of broadcasting, with the sizes that were broadcast together.
        self.broadcasts: dict[Symbol, tuple[Size, ...]] = {}
        self._by_members: dict[frozenset[Size], Symbol] = {}

    def bind_symbol(self, count: Value) -> Size:
        symbol = Symbol()
        self.counts[symbol] = p.maximum(p.cast(p.reshape(count, self._size_shape), INT64), 0)
        return symbol.size

    def broadcast(self, a: Size, b: Size) -> Size:
        """One symbol for each set of sizes, so that broadcasting is associative and idempotent."""
        members = tuple(dict.fromkeys((*self._members(a), *self._members(b))))
        symbol = self._by_members.setdefault(frozenset(members), Symbol())
        self.broadcasts.setdefault(symbol, members)
        return symbol.size

    def _members(self, size: Size) -> tuple[Size, ...]:
        atom = sizes.as_atom(size)
        return self.broadcasts.get(atom, (size,)) if isinstance(atom, Symbol) else (size,)
