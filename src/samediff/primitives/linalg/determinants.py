"""Determinants. Their derivatives divide by nothing, so they hold for singular matrices too."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import COMPLEX, Array
from samediff.core.errors import LinAlgError
from samediff.ir.value import Gradients, Value
from samediff.primitives.linalg.host import (
    DIVERGED,
    NEGATIVE,
    SINGULAR,
    on_matrices,
    on_stacks,
    unpacked,
)
from samediff.primitives.linalg.matrices import per_matrix
from samediff.primitives.linalg.solvers import inverse

DETERMINANT = on_matrices(
    "determinant",
    on_stacks(np.linalg.det, SINGULAR),
    lambda grad, out, a: (per_matrix(grad) * p.conj(_cofactors(a)),),
)


def determinant(a: Value) -> Value:
    return DETERMINANT.apply((a,), a.dtype, a.shape[:-2])


def _log_determinant_stack(a: Array, positive: bool) -> tuple[Array, Array]:
    sign, logarithm = np.linalg.slogdet(a)
    if positive and (sign <= 0).any():
        raise LinAlgError(NEGATIVE if sign.all() else SINGULAR)
    return sign, logarithm


LOG_DETERMINANT = on_matrices("log_determinant", on_stacks(_log_determinant_stack, SINGULAR), None)


def _log_determinant_vjp(grad: Value, out: Value, a: Value) -> Gradients:
    return (p.scaled(p.adjoint(inverse(a)), per_matrix(grad)),)


def _phase_vjp(grad: Value, out: Value, a: Value) -> Gradients:
    # The phase is exp(i t), where t is the imaginary part of log(det(a)).
    turn = p.imag(grad * p.conj(out))
    return (p.adjoint(inverse(a)) * per_matrix(p.from_parts(p.zeros_like(turn), turn)),)


def log_determinant(a: Value, *, positive: bool) -> tuple[Value, Value]:
    """The sign of the determinant and its log magnitude. With `positive`, other signs raise."""
    sign, logarithm = unpacked(LOG_DETERMINANT, a, [(), ()], positive=positive)
    sign = p.custom_vjp(sign, [a], _phase_vjp) if a.dtype in COMPLEX else p.stop_gradient(sign)
    return sign, p.custom_vjp(p.real(logarithm), [a], _log_determinant_vjp)


def _products_of_the_rest(values: Array, order: int) -> Array:
    """At [b, i, j, ...], the product of values[b] without these elements; 0 if an index repeats."""
    size = values.shape[1]
    grids = [x[0] for x in np.indices((1, *[size] * order), sparse=True)[1:]]

    def sum_of_the_rest(terms: Array) -> Any:
        total = terms.sum(1).reshape(-1, *[1] * order)
        return total - sum(terms[:, grid] for grid in grids)

    is_zero = values == 0
    products = np.exp(sum_of_the_rest(np.log(np.where(is_zero, 1, values))))
    vanishes = sum_of_the_rest(is_zero.astype(np.int64)) > 0
    for first, second in itertools.combinations(grids, 2):
        vanishes |= first == second
    return np.where(vanishes, 0, products)


def _diagonal_cofactors(values: Array, directions: list[Array]) -> Array:
    """`_cofactors` at diag(values), by Leibniz's formula.

    The gradient and each direction replace one row each, and the other rows give their diagonal
    elements. With k directions, that is (k + 1)! sums of size**(k + 1) terms.
    """
    count, size = values.shape
    order = len(directions) + 1
    weights = _products_of_the_rest(values, order)
    result = np.zeros((count, size, size), np.result_type(values, *directions))
    for columns in itertools.permutations(range(order)):
        sign = (-1) ** sum(i > j for i, j in itertools.combinations(columns, 2))
        operands: list[Any] = [weights, [..., *range(order)]]
        for row, direction in enumerate(directions, 1):
            operands += [direction, [..., row, columns[row]]]
        if columns[0] == 0:
            result[:, range(size), range(size)] += sign * np.einsum(*operands, [..., 0])
        else:
            result += sign * np.einsum(*operands, [..., 0, columns[0]])
    return result


def _ldexp(x: Array, exponents: Array) -> Array:
    if np.iscomplexobj(x):
        return _ldexp(x.real, exponents) + 1j * _ldexp(x.imag, exponents)
    return np.asarray(np.ldexp(x, exponents))


def _cofactors_stack(a: Array, *directions: Array) -> Array:
    if not a.size:
        return a
    # Singular values are accurate only relative to the largest, so equilibrate the matrix first.
    by_row = np.frexp(np.abs(a).max(2, keepdims=True))[1]
    by_column = np.frexp(np.ldexp(np.abs(a), -by_row).max(1, keepdims=True))[1]
    exponents = by_row + by_column
    u, values, vh = np.linalg.svd(_ldexp(a, -exponents))
    orientation = np.sign(np.linalg.det(u @ vh))[:, None, None]
    u, vh = u.conj(), vh.conj()
    rotated = [u.swapaxes(1, 2) @ _ldexp(x, -exponents) @ vh.swapaxes(1, 2) for x in directions]
    scaled = orientation * (u @ _diagonal_cofactors(values, rotated) @ vh)
    total = by_row.sum(1, keepdims=True) + by_column.sum(2, keepdims=True)
    return _ldexp(scaled, total - exponents)


def _cofactors_vjp(grad: Value, out: Value, a: Value, *directions: Value) -> Gradients:
    # A derivative of any order is linear and symmetric in its directions, and `grad` is one more.
    others = [directions[:i] + directions[i + 1 :] for i in range(len(directions))]
    return [p.conj(_cofactors(a, *kept, p.conj(grad))) for kept in (directions, *others)]


COFACTORS = on_matrices("cofactors", on_stacks(_cofactors_stack, DIVERGED), _cofactors_vjp)


def _cofactors(a: Value, *directions: Value) -> Value:
    """The derivative of the determinant, differentiated along each of `directions`."""
    return COFACTORS.apply((a, *directions), a.dtype, a.shape)
