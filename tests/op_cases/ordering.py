"""Sorting, picking by value, and running totals."""

import numpy as np

from op_cases.case import Case, uniform


def top_two(x, k):
    positions = np.argsort(-x, kind="stable")[..., :k]
    return np.take_along_axis(x, positions, -1), positions


def list_diff(x, y):
    positions = np.array([i for i, each in enumerate(x) if each not in list(y)], np.int64)
    return x[positions], positions


def exclusive_reverse_cumprod(x, axis):
    return np.array([x[i + 1 :].prod(0) for i in range(len(x))]).reshape(x.shape)


WITH_ZEROS = np.array([[1.5, 0, -2, 0.5], [0, 1.25, 0, -1], [-0.5, 2, 1.5, 0.75]])
REPEATS = np.array([[4, -1, 4], [0, 7, -1]], np.int32)
EVERYTHING = {"return_index": True, "return_inverse": True, "return_counts": True}

CASES = [
    Case("sort", (uniform(4, 3), 0), np.sort),
    Case("argsort", (REPEATS,), lambda x: np.argsort(x, kind="stable")),
    Case("top_k", (uniform(3, 5), 2), top_two),
    Case(
        "unique", (REPEATS,), lambda x: np.unique(x, **EVERYTHING), EVERYTHING, sized_by_data=True
    ),
    Case("unique", (uniform(2, 3),), np.unique, sized_by_data=True),
    Case("listdiff", (uniform(4), uniform(2)), list_diff, sized_by_data=True),
    Case("nonzero", (WITH_ZEROS,), lambda x: np.array(np.nonzero(x)), sized_by_data=True),
    Case("listdiff", (REPEATS.ravel(), np.array([7, -1], np.int32)), list_diff, sized_by_data=True),
    Case("cumsum", (uniform(3, 5), 0), np.cumsum),
    Case("cumprod", (WITH_ZEROS, 1), np.cumprod),
    Case(
        "cumprod", (WITH_ZEROS, 0), exclusive_reverse_cumprod, {"exclusive": True, "reverse": True}
    ),
    Case("reduce_prod", (WITH_ZEROS, 1), np.prod),
]
