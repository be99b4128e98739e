"""Scatters and segments: repeated indices, ties, empty groups and bad ids."""

import numpy as np
import pytest
from op_cases.scatters import COMBINE, scattered

import samediff
from samediff import SameDiff, execute


def gradients_of(build, *arrays, backend=None):
    sd = SameDiff()
    inputs = [sd.placeholder(f"x{i}", "float64", np.shape(a)) for i, a in enumerate(arrays)]
    function = sd.function(inputs, sd.grad(build(*inputs), inputs), backend=backend)
    return [each.tolist() for each in function(*(np.array(a, float) for a in arrays))]


@pytest.mark.parametrize("mode", COMBINE)
@pytest.mark.parametrize("axis", [0, 1])
def test_updates_apply_in_order(mode, axis, backend):
    numbers = np.random.default_rng(0)
    x, indices = numbers.uniform(1, 2, (19, 19)), numbers.integers(-4, 4, (3, 11))
    updates = numbers.uniform(1, 2, (19, 3, 11) if axis else (3, 11, 19))
    got = execute("scatter_update_along", x, updates, indices, axis, mode=mode, backend=backend)
    np.testing.assert_allclose(got, scattered(mode, x, indices, updates, axis), 1e-13, 1e-13)


def test_one_index_repeated_by_broadcasting_counts_each_time():
    sd = SameDiff()
    x = sd.placeholder("x", "float64", (2,))
    y = execute("scatter_mul", x, np.ones(40, int), 2.0)
    assert sd.function([x], [y])(np.ones(2))[0].tolist() == [1, 2.0**40]


def test_ties_split_the_gradient(backend):
    indices = np.array([0, 0, 0, 1, 1])
    got = gradients_of(
        lambda x, updates: execute("scatter_max", x, indices, updates),
        [2, 0, 7],
        [2, 2, 2, 5, 1],
        backend=backend,
    )
    assert got == [[0.25, 0, 1], [0.25, 0.25, 0.25, 1, 0]]
    data = [1, 3, 3, -np.inf, -np.inf]
    got = gradients_of(lambda x: execute("segment_max", x, indices), data, backend=backend)
    assert got == [[0, 0.5, 0.5, 0.5, 0.5]]


def test_an_infinity_stays_in_its_own_segment(backend):
    ids = np.array([0, 1, 0, 1, 1])
    data = [np.inf, 0, 2, 3, 5]
    got = gradients_of(lambda x: execute("unsorted_segment_prod", x, ids), data, backend=backend)
    assert got == [[2, 15, np.inf, 0, 0]]


def test_empty_segments_and_a_count_from_the_data():
    data, ids = np.float32([-np.inf, 4, 5]), np.array([0, 2, 2])
    assert execute("segment_max", data, ids).tolist() == [-np.inf, 0, 5]
    lowest = np.finfo(np.float32).min
    assert execute("unsorted_segment_max", data, ids).tolist() == [-np.inf, lowest, 5]
    assert execute("unsorted_segment_min", np.int8([3, 2, 1]), ids).tolist() == [3, 127, 1]
    assert execute("segment_sum", data[:0], ids[:0]).shape == (0,)
    assert execute("confusion_matrix", [1, 1], [0, 0]).tolist() == [[0, 0], [2, 0]]


def test_a_long_float32_segment_does_not_drift():
    tenths = np.full(10**6, 0.1, np.float32)
    assert execute("segment_mean", tenths, np.zeros(10**6, int)).tolist() == [tenths[0]]


def test_gradients_pass_through_partition_and_stitch(backend):
    ids = np.array([[1, 0], [1, 1]])

    def build(x):
        low, high = execute("dynamic_partition", x, ids, 2)
        rows = execute("dynamic_stitch", [np.array([2]), np.array([0, 0, 3])], [low, high])
        return rows * np.array([1.0, 2, 3, 4])

    assert gradients_of(build, np.ones((2, 2)), backend=backend) == [[[0, 3], [1, 4]]]


X = np.ones(3)


@pytest.mark.parametrize(
    ("op", "args", "error", "message"),
    [
        ("scatter_update", (X, [3], 1.0), samediff.OutOfRangeError, "index 3"),
        ("scatter_max", (X, [0, -4], 1.0), samediff.OutOfRangeError, "index -4"),
        ("scatter_add", (X, [0.5], 1.0), samediff.DTypeError, "integers"),
        ("scatter_add", (X, [0, 1], X), samediff.ShapeError, "cannot broadcast"),
        ("scatter_nd", ([[0, 2]], [1.0], (4, 2)), samediff.OutOfRangeError, "index 2"),
        ("scatter_nd_add", (X, [[0, 0]], 1.0), samediff.ShapeError, "do not fit"),
        ("segment_sum", (X, [0, 2, 1]), samediff.ExecutionError, "sorted, but 1"),
        ("segment_sum", (X, [0, 1]), samediff.ShapeError, "must start with"),
        ("unsorted_segment_sum", (X, [0, -1, 1], 2), samediff.OutOfRangeError, "id -1"),
        ("unsorted_segment_max", (X, [0, 2, 1], 2), samediff.OutOfRangeError, "id 2"),
        ("unsorted_segment_sum", (X, [0, 0, 0], -1), samediff.ShapeError, "negative"),
        ("dynamic_partition", (X, [0, 2, 1], 2), samediff.OutOfRangeError, "partition 2"),
        ("dynamic_stitch", ([[0, 1, -1]], [X]), samediff.OutOfRangeError, "index -1"),
        ("invert_permutation", ([0, 2, 2],), samediff.ExecutionError, "1 is missing"),
        ("confusion_matrix", ([0, 1], [0, 2], None, 2), samediff.OutOfRangeError, "class 2"),
    ],
)
def test_bad_input_is_named(op, args, error, message, backend):
    with pytest.raises(error, match=message):
        execute(op, *args, backend=backend)
