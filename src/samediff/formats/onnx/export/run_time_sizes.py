"""Symbolic sizes as ONNX arithmetic, on int64 vectors of one element."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence

from samediff.core.dtypes import INT64
from samediff.formats.onnx.export.builder import Builder, Term
from samediff.shapes import sizes
from samediff.shapes.sizes import Atom, Size, Symbol


class RunTimeSizes:
    def __init__(self, builder: Builder, symbol: Callable[[Symbol], Term]) -> None:
        self._builder, self._symbol = builder, functools.cache(symbol)

    def vector(self, items: Sequence[Size]) -> Term:
        parts: list[Term] = []
        for is_fixed, group in itertools.groupby(items, lambda size: isinstance(size, int)):
            run = list(group)
            parts += [self._builder.constant(run)] if is_fixed else map(self.size, run)
        if len(parts) > 1:
            return self._builder.op("Concat", *parts, axis=0)
        return parts[0] if parts else self._builder.constant([])

    def size(self, size: Size) -> Term:
        builder, products = self._builder, []
        for atoms, scale in sizes.terms_of(size):
            factors = list(map(self._atom, atoms))
            if scale != 1 or not atoms:
                factors.append(builder.constant([scale]))
            products.append(functools.reduce(functools.partial(builder.op, "Mul"), factors))
        return functools.reduce(functools.partial(builder.op, "Add"), products)

    def of_axis(self, x: Term, axis: int) -> Term:
        (shape,) = self._builder.call("Shape", [x], [INT64])
        return self._builder.op("Gather", shape, self._builder.constant([axis]))

    def broadcast(self, members: Sequence[Size]) -> Term:
        op, one = self._builder.op, self._builder.constant([1])
        return functools.reduce(
            lambda a, b: op("Where", op("Equal", a, one), b, a), map(self.size, members)
        )

    def _atom(self, atom: Atom) -> Term:
        if isinstance(atom, Symbol):
            return self._symbol(atom)
        op, left, right = self._builder.op, self.size(atom.left), self.size(atom.right)
        if atom.kind != "//":
            return op(atom.kind.capitalize(), left, right)
        if sizes.bounds(atom.right)[0] <= 0:
            # A quotient of sizes is 0 where the divisor is.
            zero, one = self._builder.constant([0]), self._builder.constant([1])
            by_zero = op("Equal", right, zero)
            left, right = op("Where", by_zero, zero, left), op("Where", by_zero, one, right)
        if min(sizes.bounds(atom.left)[0], sizes.bounds(atom.right)[0]) < 0 or atom.left == 1:
            # Div truncates, and Mod floors. And onnxruntime takes 1 / n * m for m / n.
            left = op("Sub", left, op("Mod", left, right))
        return op("Div", left, right)
