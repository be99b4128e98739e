"""Writes symbolic sizes as integer arithmetic: `2 * n + 1` becomes `add(mul(n, 2), 1)`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from samediff.shapes import sizes
from samediff.shapes.sizes import Atom, Size, Symbol

Ref = TypeVar("Ref")


@dataclass(frozen=True)
class SizeArithmetic(Generic[Ref]):
    """The fields write one node each. `Ref` is the format's handle on an int64 tensor."""

    constant: Callable[[int], Ref]
    symbol: Callable[[Symbol], Ref]
    # binary(kind, a, b), for "add", "sub", "mul", "min", "max", a "div" that truncates and a "mod"
    # that floors.
    binary: Callable[[str, Ref, Ref], Ref]
    # if_equal(a, b, then, otherwise)
    if_equal: Callable[[Ref, Ref, Ref, Ref], Ref]

    def size(self, size: Size) -> Ref:
        products = []
        for atoms, scale in sizes.terms_of(size):
            factors = list(map(self._atom, atoms))
            if scale != 1 or not atoms:
                factors.append(self.constant(scale))
            products.append(functools.reduce(functools.partial(self.binary, "mul"), factors))
        return functools.reduce(functools.partial(self.binary, "add"), products)

    def broadcast(self, members: Sequence[Size]) -> Ref:
        """The first of the sizes that is not 1, or else 1."""
        one = self.constant(1)
        return functools.reduce(lambda a, b: self.if_equal(a, one, b, a), map(self.size, members))

    def _atom(self, atom: Atom) -> Ref:
        if isinstance(atom, Symbol):
            return self.symbol(atom)
        left, right = self.size(atom.left), self.size(atom.right)
        if atom.kind != "//":
            return self.binary(atom.kind, left, right)
        if sizes.bounds(atom.right)[0] <= 0:
            # For sizes, n // 0 is 0.
            zero, one = self.constant(0), self.constant(1)
            left = self.if_equal(right, zero, zero, left)
            right = self.if_equal(right, zero, one, right)
        if min(sizes.bounds(atom.left)[0], sizes.bounds(atom.right)[0]) < 0 or atom.left == 1:
            # Subtracting the remainder makes the division floor. It also keeps onnxruntime from
            # rewriting 1 / n * m as m / n.
            left = self.binary("sub", left, self.binary("mod", left, right))
        return self.binary("div", left, right)
