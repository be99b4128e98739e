"""Complex arithmetic in the loop IR, and the short transforms that an FFT is made of."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from samediff.compiler.loop_ir.expr import Expr, mad
from samediff.core.dtypes import Array


@dataclass(frozen=True)
class Complex:
    real: Expr
    imag: Expr

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            mad(self.real, other.real, -(self.imag * other.imag)),
            mad(self.real, other.imag, self.imag * other.real),
        )

    def scaled(self, factor: float) -> Complex:
        return self if factor == 1 else Complex(self.real * factor, self.imag * factor)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)


def roots_of_unity(powers: Array, order: int) -> Array:
    """exp(-2 pi i powers / order). Whole quarter turns are taken out first, and so are exact."""
    quarters = (8 * powers + order) // (2 * order)
    angles = (4 * powers - quarters * order) * (np.pi / 2 / order)
    roots: Array = np.array([1, -1j, -1, 1j])[quarters % 4] * np.exp(-1j * angles)
    return roots


def butterfly(x: Sequence[Complex]) -> list[Complex]:
    """The forward transform of 2 or 4 numbers, or of an odd number of them."""
    if len(x) == 2:
        return [x[0] + x[1], x[0] - x[1]]
    if len(x) == 4:
        (a, b), (c, d) = butterfly(x[::2]), butterfly(x[1::2])
        return [a + c, b - d.times_i(), a - c, b + d.times_i()]
    # Terms j and -j meet conjugate roots, and so do results k and -k.
    half = range(1, len(x) // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in half], [x[j] - x[-j] for j in half]
    y = [_total([x[0], *sums])] * len(x)
    for k in half:
        roots = roots_of_unity(np.array(half) * k, len(x)).tolist()
        even = _total([x[0], *(z.scaled(w.real) for z, w in zip(sums, roots, strict=True))])
        odd = _total([z.scaled(w.imag) for z, w in zip(differences, roots, strict=True)])
        y[k], y[-k] = even + odd.times_i(), even - odd.times_i()
    return y


def _total(terms: Sequence[Complex]) -> Complex:
    return functools.reduce(operator.add, terms)
