"""The size symbols that an exported file computes at run time, since it cannot use guards."""

from __future__ import annotations

import functools

from samediff import primitives as p
from samediff.ir.value import Value
from samediff.shapes import sizes
from samediff.shapes.sizes import Shape, Size, Symbol

# Arithmetic on a bound must not overflow, and no array tells lower ones apart.
_LOWEST_BOUND = -(2**62)


def bound_element(binding: Value, shape: Shape) -> Value:
    """The number that a `bind_size` statement gives its symbol, with the shape () or (1,)."""
    (x,) = binding.inputs
    if x.ndim:
        # Unlike a slice, a gather has a fixed shape even where a reader cannot infer that of x.
        position = p.reshape(p.from_sizes(binding.attributes["position"]), shape)
        x = p.gather(p.reshape(x, (x.size,)), position, 0)
    x = p.reshape(x, shape)
    return p.maximum(x, _LOWEST_BOUND) if binding.attributes["symbol"].bounds[0] < 0 else x


class Broadcasts:
    """Gives an `ExportEnv` the results of broadcasting, and records what each one means."""

    def __init__(self) -> None:
        # The symbols that were made, with the sizes that were broadcast together.
        self.symbols: dict[Symbol, tuple[Size, ...]] = {}
        self._members: dict[Size, tuple[Size, ...]] = {}
        self._results: dict[frozenset[Size], Size] = {}

    def broadcast(self, a: Size, b: Size) -> Size:
        """One result for each set of sizes, so that broadcasting is associative and idempotent."""
        members = tuple(dict.fromkeys(x for n in (a, b) for x in self._members.get(n, (n,))))
        if (key := frozenset(members)) not in self._results:
            self._results[key] = self._new_size(members)
            self._members.setdefault(self._results[key], members)
        return self._results[key]

    def _new_size(self, members: tuple[Size, ...]) -> Size:
        if sizes.when_known(*members) != "before":
            # A symbol would hide these from the passes that rename and drop size statements.
            largest = functools.reduce(sizes.maximum, members)
            return largest * functools.reduce(sizes.minimum, (1, *members))
        symbol = Symbol()
        self.symbols[symbol] = members
        return symbol.size
