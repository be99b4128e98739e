"""Symbolic sizes: integer polynomials over symbols, quotients, minima and maxima.

Expressions are kept in one canonical form, so `==` compares structure. A size that turns out
to be constant is always a plain `int`. Questions about values go through `guards`.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

from samediff.core import limits

# Expressions up to this length are not checked against the limits.
_UNCHECKED_LENGTH = 1000
_REMEMBERED = 1024
_serials = itertools.count()

Known: TypeAlias = Literal["before", "once", "per iteration"]


class Symbol:
    """An unknown size. It is never negative, unless it `is_signed`, as a computed bound may be.

    `known` says when it gets its value: before the call, once from data while the call runs, or
    anew in each iteration of a loop.
    """

    __slots__ = ("bounds", "key", "known", "name")
    length = 1

    def __init__(
        self, name: str | None = None, known: Known = "before", *, is_signed: bool = False
    ) -> None:
        self.name, self.known = name, known
        self.bounds = -math.inf if is_signed else 0, math.inf
        self.key: tuple[Any, ...] = (0, next(_serials))

    @property
    def size(self) -> SymbolicSize:
        return SymbolicSize((((self,), 1),))

    def fresh_copy(self) -> Symbol:
        return Symbol(self.name, self.known, is_signed=self.bounds[0] < 0)

    def __repr__(self) -> str:
        return self.name or "?"


class Opaque:
    """A function of two sizes that polynomial arithmetic cannot look into."""

    __slots__ = ("bounds", "key", "kind", "left", "length", "right")

    def __init__(self, kind: Literal["//", "min", "max"], left: Size, right: Size) -> None:
        self.kind, self.left, self.right = kind, left, right
        self.key: tuple[Any, ...] = (1, kind, _key(left), _key(right))
        self.length: int = sum(1 if isinstance(x, int) else x.length for x in (left, right))
        self.bounds = _opaque_bounds(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        if self.kind == "//":
            return f"(({self.left}) // ({self.right}))"
        return f"{self.kind}({self.left}, {self.right})"


Atom: TypeAlias = Symbol | Opaque
Monomial: TypeAlias = tuple[Atom, ...]
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]


class SymbolicSize:
    """A sum of integer multiples of products of atoms."""

    __slots__ = ("_hash", "key", "length", "terms")

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        # How many numbers and symbols it takes to write out.
        self.length: int = len(terms) + sum(x.length for atoms, _ in terms for x in atoms)
        _check_length(self.length)
        self.key = tuple(
            (tuple(atom.key for atom in atoms), coefficient) for atoms, coefficient in terms
        )
        self._hash = hash(self.key)

    def __eq__(self, other: object) -> bool:
        return type(other) is SymbolicSize and self._hash == other._hash and self.key == other.key

    def __hash__(self) -> int:
        return self._hash

    def __add__(self, other: Size) -> Size:
        return self if other == 0 else _sum(self, other)

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        _check_length(len(self.terms) * len(terms_of(other)))
        return _multiple(self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        parts = [
            "*".join(map(str, atoms if coefficient == 1 and atoms else (coefficient, *atoms)))
            for atoms, coefficient in reversed(self.terms)
        ]
        return " + ".join(parts).replace("+ -1*", "- ").replace("+ -", "- ")


Size: TypeAlias = int | SymbolicSize
Shape: TypeAlias = tuple[Size, ...]


# A model has few distinct sizes, and the compiler combines the same ones for every layer.
@functools.lru_cache(maxsize=_REMEMBERED, typed=True)
def _sum(a: SymbolicSize, b: Size) -> Size:
    return _collect(a.terms + terms_of(b))


@functools.lru_cache(maxsize=_REMEMBERED, typed=True)
def _multiple(a: SymbolicSize, b: Size) -> Size:
    return _collect(
        (tuple(sorted(x + y, key=lambda atom: atom.key)), m * n)
        for x, m in a.terms
        for y, n in terms_of(b)
    )


def _check_length(length: int) -> None:
    """Bounds an expression's growth, since a hostile file can double its length with each op."""
    if length > _UNCHECKED_LENGTH:
        limits.check_formula(length)


def terms_of(size: Size) -> Terms:
    return size.terms if isinstance(size, SymbolicSize) else (((), size),)


def as_atom(size: Size) -> Atom | None:
    """The atom, if `size` is exactly one symbol or one opaque function."""
    (atoms, coefficient), *rest = terms_of(size)
    return atoms[0] if not rest and coefficient == 1 and len(atoms) == 1 else None


def symbols_in(size: Size) -> set[Symbol]:
    found: set[Symbol] = set()
    for atom in (atom for atoms, _ in terms_of(size) for atom in atoms):
        found |= (
            {atom} if isinstance(atom, Symbol) else symbols_in(atom.left) | symbols_in(atom.right)
        )
    return found


def when_known(*sizes: Size) -> Known:
    """When the last of the symbols in these sizes gets its value."""
    found = {x.known for size in sizes if not isinstance(size, int) for x in symbols_in(size)}
    return "per iteration" if "per iteration" in found else "once" if "once" in found else "before"


def unknown() -> SymbolicSize:
    """A new anonymous symbol, which equals no other size."""
    return Symbol().size


def product(sizes: Iterable[Size]) -> Size:
    return _product(tuple(sizes))


@functools.lru_cache(maxsize=_REMEMBERED)
def _product(sizes: Shape) -> Size:
    return math.prod(sizes)


def ceil_div(a: Size, b: Size) -> Size:
    return (a + b - 1) // b


def minimum(a: Size, b: Size) -> Size:
    low, high = bounds(a - b)
    return a if high <= 0 else b if low >= 0 else _opaque("min", *sorted((a, b), key=_key))


def maximum(a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return max(a, b)
    low, high = bounds(a - b)
    return b if high <= 0 else a if low >= 0 else _opaque("max", *sorted((a, b), key=_key))


def one_if_at_most(a: Size, b: Size) -> Size:
    """1 if a <= b, and otherwise 0."""
    return minimum(maximum(b - a + 1, 0), 1)


def row_major_strides(shape: Shape) -> Shape:
    """The distance, in elements, between neighbours along each axis of a dense array."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


def bounds(size: Size) -> tuple[float, float]:
    """An interval that holds `size` whatever the symbols are."""
    if isinstance(size, int):
        return size, size
    total_low: float = 0
    total_high: float = 0
    for atoms, coefficient in size.terms:
        low: float = coefficient
        high: float = coefficient
        for atom in atoms:
            corners = [a * b if a and b else 0 for a in (low, high) for b in atom.bounds]
            low, high = min(corners), max(corners)
        total_low, total_high = total_low + low, total_high + high
    return total_low, total_high


def substitute(size: Size, values: Mapping[Symbol, Size]) -> Size:
    """Replace the given symbols."""
    if isinstance(size, int):
        return size
    total: Size = 0
    for atoms, coefficient in size.terms:
        total = total + math.prod((_substitute_atom(x, values) for x in atoms), start=coefficient)
    return total


def evaluate(size: Size, values: Mapping[Symbol, int]) -> int:
    """The value of `size`, given all of its symbols."""
    if isinstance(size, int):
        return size
    total = 0
    for atoms, coefficient in size.terms:
        for atom in atoms:
            coefficient *= (
                values[atom] if isinstance(atom, Symbol) else _evaluate_opaque(atom, values)
            )
        total += coefficient
    return total


def _evaluate_opaque(atom: Opaque, values: Mapping[Symbol, int]) -> int:
    left, right = evaluate(atom.left, values), evaluate(atom.right, values)
    if atom.kind == "//":
        return left // right if right else 0
    return min(left, right) if atom.kind == "min" else max(left, right)


def _substitute_atom(atom: Atom, values: Mapping[Symbol, Size]) -> Size:
    if isinstance(atom, Symbol):
        value = values.get(atom)
        return atom.size if value is None else value
    function = {"//": _quotient, "min": minimum, "max": maximum}[atom.kind]
    return function(substitute(atom.left, values), substitute(atom.right, values))


def _opaque_bounds(atom: Opaque) -> tuple[float, float]:
    (left_low, left_high), (right_low, right_high) = bounds(atom.left), bounds(atom.right)
    if atom.kind == "min":
        return min(left_low, right_low), min(left_high, right_high)
    if atom.kind == "max":
        return max(left_low, right_low), max(left_high, right_high)
    if right_low < 0:
        return -math.inf, math.inf
    return min(left_low, 0), max(left_high, 0)


def _quotient(a: Size, b: Size) -> Size:
    """Floor division. Division by zero gives 0, so that any guard can be evaluated."""
    if a == 0 or b == 0:
        return 0
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if a == b:
        return 1
    if len(terms_of(b)) > 1:
        exact = _exact_quotient(a, b)
        return _opaque("//", a, b) if exact is None else exact
    # (b q + r) // b = q + r // b
    ((divisor_atoms, divisor_coefficient),) = terms_of(b)
    whole, rest = [], []
    for atoms, coefficient in terms_of(a):
        remaining = _without(atoms, divisor_atoms)
        if remaining is None or coefficient % divisor_coefficient:
            rest.append((atoms, coefficient))
        else:
            whole.append((remaining, coefficient // divisor_coefficient))
    return _collect(whole) + _quotient(_collect(rest), b) if whole else _opaque("//", a, b)


def _exact_quotient(a: Size, b: Size) -> Size | None:
    """The polynomial q with b q = a, if there is one, by long division on the leading terms."""

    def leading_term(size: Size) -> tuple[Monomial, int]:
        return max(terms_of(size), key=lambda term: (len(term[0]), [x.key for x in term[0]]))

    divisor_atoms, divisor_coefficient = leading_term(b)
    quotient: Size = 0
    while a != 0:
        atoms, coefficient = leading_term(a)
        remaining = _without(atoms, divisor_atoms)
        if remaining is None or coefficient % divisor_coefficient:
            return None
        term = _collect([(remaining, coefficient // divisor_coefficient)])
        quotient, a = quotient + term, a - term * b
    return quotient


def _without(atoms: Monomial, removed: Monomial) -> Monomial | None:
    remaining = list(atoms)
    for atom in removed:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def _opaque(kind: Literal["//", "min", "max"], left: Size, right: Size) -> SymbolicSize:
    return SymbolicSize((((Opaque(kind, left, right),), 1),))


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    coefficients: dict[Monomial, int] = {}
    for atoms, coefficient in terms:
        coefficients[atoms] = coefficients.get(atoms, 0) + coefficient
    kept = [term for term in coefficients.items() if term[1]]
    if not any(atoms for atoms, _ in kept):
        return kept[0][1] if kept else 0
    return SymbolicSize(tuple(sorted(kept, key=lambda term: [atom.key for atom in term[0]])))


def _key(size: Size) -> tuple[Any, ...]:
    return size.key if isinstance(size, SymbolicSize) else (((), size),)
