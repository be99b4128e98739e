"""Norms, distances and statistics."""

import numpy as np

from op_cases.case import Case, uniform

X = uniform(3, 5)

CASES = [
    Case("reduce_norm1", (X, 1), lambda x, axis: np.linalg.norm(x, 1, axis)),
    Case("reduce_norm2", (X, 0), lambda x, axis: np.linalg.norm(x, 2, axis)),
    Case("reduce_normmax", (X, 0), lambda x, axis: abs(x).max(axis, initial=0)),
    Case("reduce_sqnorm", (X,), lambda x: np.sum(x**2)),
]
