"""Scatters, segments and other ops over numbered groups."""

import operator

import numpy as np

from op_cases.case import Case, positive, uniform

COMBINE = {
    "update": lambda _, update: update,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": np.maximum,
    "min": np.minimum,
    "rsub": lambda x, update: update - x,
    "rdiv": lambda x, update: update / x,
}


def scattered(mode, x, indices, updates, axis=0):
    result, before = x.copy(), (slice(None),) * axis
    for at in np.ndindex(indices.shape):
        place = (*before, indices[at])
        result[place] = COMBINE[mode](result[place], updates[before + at])
    return result


def scattered_at_vectors(mode, x, indices, updates):
    result = x.copy()
    for place, update in zip(map(tuple, indices), updates, strict=True):
        result[place] = COMBINE[mode](result[place], update)
    return result


def scatter(op, mode, updates):
    return Case(op, (uniform(4, 2), INDICES, updates), lambda *args: scattered(mode, *args))


def segments(op, data, summary, empty):
    def expected(data, ids, count):
        groups = (data[ids == each] for each in range(count))
        rows = [summary(g, axis=0) if len(g) else np.full(data.shape[1:], empty) for g in groups]
        return np.array(rows, data.dtype)

    if op.startswith("unsorted"):
        return Case(op, (data, np.array([2, 0, 2, 1], np.int32), 3), expected)
    return Case(op, (data, np.array([0, 2, 2, 2], np.int32), 3), expected)


def stitched(indices, data):
    rows = dict(zip(np.concatenate(indices).tolist(), np.concatenate(data), strict=True))
    return np.array([rows.get(i, np.zeros(2)) for i in range(max(rows) + 1)], data[0].dtype)


def confusion(labels, predictions, weights, count):
    result = np.zeros((count, count))
    np.add.at(result, (labels, predictions), weights)
    return result


INDICES = np.array([3, 0, -1, 3], np.int32)
VECTORS = np.array([[1, 0], [0, 2], [1, 0]])
WITH_ZEROS = np.array([[0, 1.5], [-2, 0.5], [0, 0], [1.25, -1]])
WHOLE = np.array([5, -3, 8, 1], np.int32)
LABELS = np.array([0, 2, 2, 1]), np.array([0, 1, 1, 1])

CASES = [
    scatter("scatter_upd", "update", uniform(4, 2)),
    scatter("scatter_add", "add", uniform(4, 2)),
    scatter("scatter_sub", "sub", uniform(4, 2)),
    scatter("scatter_mul", "mul", WITH_ZEROS),
    scatter("scatter_div", "div", positive(4, 2)),
    scatter("scatter_max", "max", uniform(4, 2)),
    scatter("scatter_min", "min", uniform(4, 2)),
    Case(
        "scatter_update_along",
        (uniform(2, 5), uniform(2, 4), INDICES, 1),
        lambda x, updates, indices, axis: scattered("rsub", x, indices, updates, axis),
        {"mode": "rsub"},
    ),
    Case(
        "scatter_nd_update",
        (uniform(3, 3), VECTORS, uniform(3)),
        lambda *args: scattered_at_vectors("update", *args),
    ),
    Case(
        "scatter_nd_add",
        (uniform(3, 3, 2), VECTORS, uniform(3, 2)),
        lambda *args: scattered_at_vectors("add", *args),
    ),
    Case(
        "scatter_nd",
        (VECTORS, uniform(3), (2, 3)),
        lambda at, updates, shape: scattered_at_vectors(
            "add", np.zeros(shape, updates.dtype), at, updates
        ),
    ),
    segments("segment_sum", uniform(4, 2), np.sum, 0),
    segments("segment_mean", uniform(4, 2), np.mean, 0),
    segments("segment_prod", WITH_ZEROS, np.prod, 1),
    segments("segment_max", uniform(4, 2), np.max, 0),
    segments("segment_min", uniform(4), np.min, 0),
    segments("unsorted_segment_sum", uniform(4), np.sum, 0),
    segments("unsorted_segment_mean", uniform(4, 2), np.mean, 0),
    segments("unsorted_segment_prod", uniform(4), np.prod, 1),
    segments("unsorted_segment_max", uniform(4, 2), np.max, np.finfo(float).min),
    segments("unsorted_segment_min", uniform(4), np.min, np.finfo(float).max),
    segments(
        "unsorted_segment_sqrt_n", uniform(4, 2), lambda g, axis: g.sum(axis) / len(g) ** 0.5, 0
    ),
    Case(
        "dynamic_partition",
        (uniform(4, 2), np.array([2, 0, 2, 0]), 3),
        lambda x, ids, count: tuple(x[ids == each] for each in range(count)),
        sized_by_data=True,
    ),
    Case(
        "dynamic_stitch",
        ([np.array([4, 0]), np.array([1, 4])], [uniform(2, 2), uniform(2, 2)]),
        stitched,
        sized_by_data=True,
    ),
    Case("invert_permutation", (np.array([2, 0, 3, 1]),), np.argsort),
    Case("confusion_matrix", (*LABELS, positive(4), 3), confusion),
]
