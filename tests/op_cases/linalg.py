"""Triangles, linear systems and factorisations."""

import numpy as np
import scipy.linalg

from op_cases.case import Case, uniform


def adjoint(a):
    return a.swapaxes(-1, -2).conj()


def symmetric(a):
    return (a + adjoint(a)) / 2


def leading_signs(vectors):
    largest = abs(vectors).argmax(-2, keepdims=True)
    return np.sign(np.take_along_axis(vectors, largest, -2)).conj()


def eigh(a):
    values, vectors = np.linalg.eigh(symmetric(a))
    return values, vectors * leading_signs(vectors)


def eig(a):
    values, vectors = np.linalg.eig(a)
    return values + 0j, vectors * leading_signs(vectors) + 0j


def svd(a):
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    signs = leading_signs(u)
    return u * signs, s, vh * adjoint(signs)


def qr(a):
    q, r = np.linalg.qr(a)
    signs = np.sign(np.diagonal(r, 0, -2, -1))
    return q * signs[..., None, :], r * signs[..., None]


def lu(a):
    factors, orders = np.empty_like(a), np.empty(a.shape[:-1], np.int64)
    for i, matrix in enumerate(a):
        factors[i] = scipy.linalg.lu_factor(matrix)[0]
        orders[i] = scipy.linalg.lu(matrix)[0].argmax(0)
    return factors, orders


def succeeded(result):
    return result, np.ones(result.shape[:-2], bool)


def ridge(a, b):
    return np.linalg.solve(adjoint(a) @ a + 0.5 * np.eye(a.shape[-1]), adjoint(a) @ b)


# Well conditioned, and with spectra that are spread out.
DEFINITE = uniform(2, 3, 3, low=-0.5, high=0.5) + np.diag([2.0, 4.0, 6.0])
PIVOTED = np.stack([DEFINITE[0, [1, 2, 0]], DEFINITE[1, [0, 2, 1]]])
TALL = np.concatenate([PIVOTED, uniform(2, 1, 3)], 1)
WIDE = np.concatenate([PIVOTED, uniform(2, 3, 1)], 2)
SIDES = uniform(2, 3, 2)

CASES = [
    Case("tri", (np.array(3), 4, 1), lambda *args: np.tri(*args, "float32"), sized_by_data=True),
    Case("tril", (WIDE, -1), np.tril),
    Case("triu", (TALL, 1), np.triu),
    Case("triu_bp", (TALL, uniform(4, 3)), lambda x, eps: np.triu(eps + 0 * x)),
    Case("matrix_band_part", (TALL, 1, 0), lambda x, *_: np.triu(np.tril(x), -1)),
    Case("solve", (PIVOTED, SIDES), np.linalg.solve),
    Case("try_solve", (PIVOTED, SIDES), lambda a, b: succeeded(np.linalg.solve(a, b))),
    Case("try_inv", (PIVOTED,), lambda a: succeeded(np.linalg.inv(a))),
    Case("try_cholesky", (DEFINITE,), lambda a: succeeded(np.linalg.cholesky(symmetric(a)))),
    Case("triangular_solve", (DEFINITE, SIDES), lambda a, b: np.linalg.solve(np.tril(a), b)),
    Case("lstsq", (WIDE, SIDES), ridge, {"l2_regularizer": 0.5}),
    Case("pinv", (WIDE,), np.linalg.pinv),
    Case("matrix_inverse", (PIVOTED,), np.linalg.inv),
    Case("matrix_determinant", (PIVOTED,), np.linalg.det),
    Case("slogdet", (PIVOTED,), lambda a: tuple(np.linalg.slogdet(a))),
    Case("logdet", (DEFINITE,), lambda a: np.log(np.linalg.det(a))),
    Case("cholesky", (DEFINITE,), lambda a: np.linalg.cholesky(symmetric(a))),
    Case("lu", (TALL,), lu),
    Case("qr", (WIDE,), qr),
    Case("svd", (TALL,), svd, {"full_matrices": False}),
    Case("eigh", (DEFINITE,), eigh),
    Case("eigvalsh", (DEFINITE,), lambda a: np.linalg.eigvalsh(symmetric(a))),
    Case("eig", (DEFINITE,), eig),
    Case("eigvals", (DEFINITE,), lambda a: eig(a)[0]),
]
