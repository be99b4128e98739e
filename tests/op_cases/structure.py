"""Rearrangements, look-ups, diagonals and products."""

import numpy as np

from op_cases.case import Case, uniform


def set_diag(x, diagonal):
    result = x.copy()
    for i in range(diagonal.shape[-1]):
        result[..., i, i] = diagonal[..., i]
    return result


def reverse_sequence(x, lengths):
    result = x.copy()
    for row, length in zip(result, lengths, strict=True):
        row[:length] = row[:length][::-1]
    return result


X, BLOCK = uniform(3, 5), uniform(2, 3, 4)
PAIRS = np.array([[1, -1], [0, 2], [1, 2]])
LENGTHS = np.array([4, 0, 2])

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
    Case(
        "batched_gemm",
        ([X, uniform(2, 2)], [uniform(5, 2), uniform(2)]),
        lambda a, b: tuple(map(np.matmul, a, b)),
    ),
    Case("dot", (X, uniform(5), 1), lambda x, y, _: x @ y),
    Case(
        "flatten", ([X, uniform(2)], "F"), lambda xs, _: np.concatenate([x.ravel("F") for x in xs])
    ),
    Case("is_numeric_tensor", (X,), lambda x: True),
    Case("unstack", (BLOCK, 1, 3), lambda x, *_: tuple(x.swapaxes(0, 1))),
    Case("slice", (BLOCK, (0, 1, 1), (-1, 2, -1)), lambda x, *_: x[:, 1:3, 1:]),
    Case("set_scalar", (X, uniform()), np.full_like),
    Case("lin_space", (uniform(2), uniform(), 4), np.linspace),
    Case("meshgrid", ([uniform(2), uniform(3), uniform(4)],), lambda xs: tuple(np.meshgrid(*xs))),
    Case("embedding_lookup", (X, PAIRS), lambda table, at: table[at]),
    Case(
        "sequence_mask", (LENGTHS,), lambda n: np.arange(n.max()) < n[:, None], sized_by_data=True
    ),
    Case("reverse_sequence", (X, LENGTHS), reverse_sequence),
]
