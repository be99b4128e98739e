"""Scatters, overlap-add and scans that are large enough for threads to share."""

import numpy as np
import pytest
from guard_pages import guard_pages
from numpy.testing import assert_allclose, assert_array_equal

import samediff
from samediff import SameDiff, cnn

numbers = np.random.default_rng(0)


def compiled(build, *declared):
    sd = SameDiff(backend="cpu")
    inputs = [sd.placeholder(f"x{i}", *x) for i, x in enumerate(declared)]
    return sd.function(inputs, [build(*inputs)])


def with_any_threads(function, *feeds):
    results = []
    for threads in (1, 2, 7):
        samediff.set_num_threads(threads)
        with guard_pages("after"):
            results.append(function(*feeds)[0])
    assert len({x.tobytes() for x in results}) == 1
    return results[0]


def normal(*shape):
    return numbers.normal(size=shape).astype("float32")


@pytest.mark.parametrize("mode", ["add", "update"])
def test_rows_are_updated_in_order(mode):
    scatter, table = getattr(samediff, f"scatter_{mode}"), ("float32", ("g", "n", "d"))
    declared = table, ("int64", ("k",)), ("float32", ("g", "k", "d"))
    function = compiled(lambda *x: scatter(*x, axis=1), *declared)
    shapes = [
        (1, 900, 131),
        (3, 300, 67),
        (40, 100, 5),
        (1, 9, 5003),
        (2, 0, 40),
        (0, 5, 40),
        (2, 5, 0),
    ]
    for groups, count, width in shapes:
        x, updates = normal(groups, 37, width), normal(groups, count, width)
        ids, expected = numbers.integers(0, 37, count), x.copy()
        for at, row in enumerate(ids):
            expected[:, row] = updates[:, at] + (expected[:, row] if mode == "add" else 0)
        assert_array_equal(with_any_threads(function, x, ids, updates), expected)


@pytest.mark.parametrize(("mode", "ufunc", "row"), [("add", np.add, ()), ("max", np.maximum, (3,))])
def test_many_narrow_updates_of_a_small_array(mode, ufunc, row):
    declared = ("float32", (50, *row)), ("int64", ("k",)), ("float32", ("k", *row))
    function = compiled(getattr(samediff, f"scatter_{mode}"), *declared)
    for count in (0, 1000, 200_003):
        x, ids, updates = normal(50, *row), numbers.integers(1, 50, count), normal(count, *row)
        x[0], updates[5:6] = -0.0, np.nan
        expected = x.astype(float)
        ufunc.at(expected, ids, updates)
        result = with_any_threads(function, x, ids, updates)
        assert_allclose(result, expected, atol=2e-4)
        assert np.signbit(result[0]).all()


def test_a_bad_index_in_a_shared_scatter_raises():
    ids = np.arange(100_000) % 7
    ids[70_000] = 7
    with pytest.raises(samediff.ExecutionError, match="7"):
        samediff.scatter_add(np.zeros(7, "int32"), ids, np.ones(100_000, "int32"), backend="cpu")


@pytest.mark.parametrize("channels", [1, 5])
def test_overlap_add_of_one_signal(channels):
    w = numbers.integers(-3, 4, (11, channels, 2)).astype("float32")
    function = compiled(
        lambda x: cnn.deconv1d(x, w, stride=3, data_format="NWC"), ("float32", (1, None, 2))
    )
    for length in (1, 3001):
        x = numbers.integers(-3, 4, (1, length, 2)).astype("float32")
        expected = np.zeros((3 * length + 8, channels))
        for tap in range(11):
            expected[tap::3][:length] += x[0] @ w[tap].T
        assert_array_equal(with_any_threads(function, x)[0], expected)


def test_overlap_add_of_images():
    w = numbers.integers(-3, 4, (3, 3, 5, 2)).astype("float32")
    function = compiled(
        lambda x: cnn.deconv2d(x, w, stride=2, data_format="NHWC"), ("float32", (None, None, 19, 2))
    )
    for batch, height in [(1, 41), (3, 13), (0, 2)]:
        x = numbers.integers(-3, 4, (batch, height, 19, 2)).astype("float32")
        expected = np.zeros((batch, 2 * height + 1, 39, 5))
        for i, j in np.ndindex(3, 3):
            expected[:, i : i + 2 * height : 2, j : j + 38 : 2] += x @ w[i, j].T
        assert_array_equal(with_any_threads(function, x), expected)


@pytest.mark.parametrize(
    ("dtype", "before", "after", "flipped"),
    [("float32", (), (), False), ("int32", (2,), (3,), True)],
)
def test_long_cumulative_sums(dtype, before, after, flipped):
    axis = len(before)
    function = compiled(
        lambda x: samediff.cumsum(x, axis, exclusive=flipped, reverse=flipped),
        (dtype, (*before, None, *after)),
    )
    for length in (0, 1, 140_001):
        x = (100 * normal(*before, length, *after)).astype(dtype)
        if flipped:
            expected = np.flip(np.flip(x, axis).cumsum(axis), axis) - x
        else:
            x[100_000:100_001] = np.nan
            expected = x.cumsum(axis, float)
        assert_allclose(with_any_threads(function, x), expected, rtol=1e-7)


def test_threads_share_the_columns_of_a_scan():
    x = normal(300, 203).astype(float)
    function = compiled(lambda x: samediff.cumsum(x, 0), ("float64", (None, None)))
    assert_array_equal(with_any_threads(function, x), x.cumsum(0))
