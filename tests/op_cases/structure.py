"""Rearrangements, look-ups, diagonals and products."""

import numpy as np

from op_cases.case import Case, uniform


def set_diag(x, diagonal):
    result = x.copy()
    for i in range(diagonal.shape[-1]):
        result[..., i, i] = diagonal[..., i]
    return result


X, BLOCK = uniform(3, 5), uniform(2, 3, 4)
PAIRS = np.array([[1, -1], [0, 2], [1, 2]])

CASES = [
    Case("tile", (X, (2, 1, 2)), np.tile),
    Case("reverse", (BLOCK, (0, 2)), np.flip),
    Case("roll", (BLOCK, (1, -5), (1, 2)), np.roll),
    Case("gather_nd", (BLOCK, PAIRS), lambda x, at: x[at[:, 0], at[:, 1]]),
    Case("take_along_axis", (X, PAIRS, 1), np.take_along_axis),
    Case(
        "onehot",
        (np.array([2, -1, 0]), 4, 0, uniform(), uniform()),
        lambda at, depth, _, on, off: np.where(np.arange(depth)[:, None] == at, on, off),
    ),
    Case(
        "eye", (np.array(2), 3), lambda *shape: np.eye(*shape, dtype="float32"), sized_by_data=True
    ),
    Case("diag", (uniform(3),), np.diag),
    Case("diag_part", (X,), np.diag),
    Case("matrix_set_diag", (BLOCK, uniform(2, 3)), set_diag),
    Case("trace", (BLOCK,), lambda x: np.trace(x, axis1=1, axis2=2)),
    Case("cross", (uniform(2, 3), uniform(3)), np.cross),
    Case("einsum", ("bij,bkj,k->ib", BLOCK, uniform(2, 5, 4), uniform(5)), np.einsum),
    Case("tensordot", (BLOCK, uniform(4, 5, 3), ((1, 2), (2, 0))), np.tensordot),
]
