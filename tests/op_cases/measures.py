"""Norms, distances, statistics, conditions and the steps of t-SNE."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import distance
from scipy.special import entr

from op_cases.case import Case, positive, uniform


def by_rows(op, measure, rows, vector):
    return Case(op, (rows, vector, 1), lambda x, y, _: np.array([measure(row, y) for row in x]))


def jaccard(x, y):
    return 1 - np.minimum(x, y).sum() / np.maximum(x, y).sum()


def distance_to_box(x, low, high):
    return np.linalg.norm(np.maximum(low - x, 0) + np.maximum(x - high, 0), axis=-1)


def clip_rows(x, limit, axis=1):
    return x * np.minimum(1, limit / np.linalg.norm(x, axis=axis, keepdims=True))


def rational_tanh(x):
    y = 2 * x / 3
    return 1.7159 * np.sign(y) * (1 - 1 / (1 + abs(y) + y**2 + 1.41645 * y**4))


def sparse_matrix(offsets, columns, values):
    return csr_array((values, columns, offsets), shape=[len(offsets) - 1] * 2)


def edge_forces(offsets, columns, values, points):
    apart = points[:, None] - points
    weights = sparse_matrix(offsets, columns, values).toarray() / (1 + (apart**2).sum(-1))
    return (weights[..., None] * apart).sum(1)


def symmetrize(*compressed):
    matrix = sparse_matrix(*compressed)
    mean = ((matrix + matrix.T) / 2).sorted_indices()
    return mean.indptr.astype(np.int64), mean.indices.astype(np.int64), mean.data


X = uniform(3, 5)
ROWS = np.array([[3.0, -4.0], [0.5, 1.0], [-2.0, 2.0]])
CHANCES = uniform(3, 5, low=0.1, high=0.9)
PARTS = [X, uniform(5), uniform(3, 1)]
SPARSE = np.array([[0, 3, 0, 3], [0, 0, -1, 0], [2, 0, 1, 0]])
RISING = np.array([[-1.0, 0.0], [0.0, 2.0]])
GRAPH = (np.array([0, 2, 2, 5, 6]), np.array([2, 1, 0, 2, 3, 1]), positive(6))

CASES = [
    Case("reduce_norm1", (X, 1), lambda x, axis: np.linalg.norm(x, 1, axis)),
    Case("reduce_norm2", (X, 0), lambda x, axis: np.linalg.norm(x, 2, axis)),
    Case("reduce_normmax", (X, 0), lambda x, axis: abs(x).max(axis, initial=0)),
    Case("reduce_sqnorm", (X,), lambda x: np.sum(x**2)),
    Case("asum", (X, 1), lambda x, axis: abs(x).sum(axis)),
    Case("amean", (X, 1), lambda x, axis: abs(x).mean(axis)),
    Case("amax", (X, 1), lambda x, axis: abs(x).max(axis)),
    Case("amin", (X, 1), lambda x, axis: abs(x).min(axis)),
    Case("iamax", (X, 1), lambda x, axis: abs(x).argmax(axis)),
    Case("iamin", (X,), lambda x: abs(x).argmin()),
    Case("clipbynorm", (ROWS, np.array(2.5), 1), clip_rows),
    Case("clipbyavgnorm", (ROWS, 1.25, 1), lambda x, limit, _: clip_rows(x, 2 * limit)),
    by_rows("euclidean", distance.euclidean, X, uniform(5)),
    by_rows("manhattan", distance.cityblock, X, uniform(5)),
    by_rows("cosinedistance", distance.cosine, X, uniform(5)),
    by_rows("cosinesimilarity", lambda x, y: 1 - distance.cosine(x, y), X, uniform(5)),
    by_rows("jaccarddistance", jaccard, positive(3, 5), positive(5)),
    by_rows("hammingdistance", distance.hamming, SPARSE, np.array([0, 3, 1, 0])),
    Case("knn_mindistance", (X, -positive(5) / 4, positive(5) / 4), distance_to_box),
    Case(
        "cell_contains",
        (np.array([0.0, 1.0]), np.array([3.0, 3.0]), ROWS),
        lambda c, w, x: (abs(x - c) <= w).all(-1),
    ),
    Case("moments", (X, 1), lambda x, axis: (x.mean(axis), x.var(axis))),
    Case(
        "normalize_moments",
        (np.array(4.0), uniform(3), positive(3), uniform()),
        lambda n, s, squares, shift: (s / n + shift, squares / n - (s / n) ** 2),
    ),
    Case("standardize", (X, 1), lambda x, _: (x - x.mean(1)[:, None]) / x.std(1)[:, None]),
    Case("entropy", (CHANCES, 1), lambda x, axis: entr(x).sum(axis)),
    Case("shannonentropy", (CHANCES,), lambda x: entr(x).sum() / np.log(2)),
    Case("logentropy", (CHANCES, 1), lambda x, axis: np.log(entr(x).sum(axis))),
    Case("mergeavg", (PARTS,), lambda xs: np.mean(np.broadcast_arrays(*xs), 0)),
    Case("mergemax", (PARTS,), lambda xs: np.max(np.broadcast_arrays(*xs), 0)),
    Case("mergemaxindex", (PARTS,), lambda xs: np.argmax(np.broadcast_arrays(*xs), 0)),
    Case("match_condition_transform", (X, "abs_gt", 1.0), lambda x, *_: abs(x) > 1),
    Case("match_condition_count", (X, "lt", 0.5, 0), lambda x, *_: (x < 0.5).sum(0)),
    Case("car", (X, uniform(5), "lte"), lambda x, y, _: np.where(x <= 0, y, x)),
    Case("first_index", (SPARSE, "gt", 0, 1), lambda x, *_: np.array([1, -1, 0])[: len(x)]),
    Case("last_index", (SPARSE, "gt", 0, 1), lambda x, *_: np.array([3, -1, 2])[: len(x)]),
    Case("countNonZero", (SPARSE, 1), np.count_nonzero),
    Case("countZero", (SPARSE,), lambda x: (x == 0).sum()),
    Case("zero_fraction", (SPARSE,), lambda x: (x == 0).mean()),
    Case("ismax", (SPARSE, 1), lambda x, _: np.arange(4) == x.argmax(1)[:, None]),
    Case("is_non_decreasing", (RISING,), lambda x: (np.diff(x.ravel()) >= 0).all()),
    Case("is_strictly_increasing", (RISING,), lambda x: (np.diff(x.ravel()) > 0).all()),
    Case("step", (X, 0.5), lambda x, cutoff: (x > cutoff).astype(float)),
    Case("cube", (X,), lambda x: x**3),
    Case("rational_tanh", (X * 2,), rational_tanh),
    Case("rectified_tanh", (X,), lambda x: np.maximum(np.tanh(x), 0)),
    Case("barnes_edge_forces", (*GRAPH, uniform(4, 2)), edge_forces),
    Case("barnes_symmetrized", GRAPH, symmetrize, sized_by_data=True),
    Case(
        "barnes_gains",
        (np.array([1, 2, 0.001]), uniform(2, 3), uniform(3)),
        lambda gains, g, u: np.where(g * u < 0, gains + 0.2, gains * 0.8).clip(0.01),
    ),
]
