"""The kernel for top-k and short sorts, against NumPy's stable sort."""

import numpy as np
import pytest
from guard_pages import guard_pages
from numpy.testing import assert_array_equal

import samediff
from samediff import SameDiff

numbers = np.random.default_rng(0)


def awkward(dtype, shape):
    """Many ties, among them the dtype's extremes."""
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        pool = np.array([limits.min, limits.max, limits.max - 1, *range(40)], dtype)
    else:
        pool = np.array([np.nan, -np.nan, np.inf, -np.inf, -0.0, *range(-20, 20)]).astype(dtype)
    return numbers.choice(pool, shape)


def stable_order(x, axis, descending):
    comparable = x if x.dtype.kind in "iu" else x.astype("float64")
    ranks = np.unique(comparable, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


@pytest.mark.parametrize(
    ("dtype", "largest", "side"),
    [
        ("float32", True, "after"),
        ("float64", False, "before"),
        ("float16", False, "after"),
        ("bfloat16", True, "after"),
        ("int8", True, "before"),
        ("uint32", False, "after"),
        ("uint64", True, "after"),
        ("bool", True, "after"),
    ],
)
def test_top_k_of_any_size_and_dtype(dtype, largest, side):
    sd = SameDiff(backend="cpu")
    x, k = sd.placeholder("x", dtype, (None, None)), sd.placeholder("k", "int64", ())
    function = sd.function([x, k], [samediff.top_k(x, k, largest=largest)[1]])
    for length, count in (1, 1), (5, 0), (64, 64), (42, 10), (65, 64), (1001, 33), (6500, 100):
        rows = awkward(dtype, (3, length))
        rows[1] = rows[1, stable_order(rows[1], 0, not largest)]  # each element enters the heap
        with guard_pages(side):
            (positions,) = function(rows, count)
        assert_array_equal(positions, stable_order(rows, 1, largest)[:, :count])
        assert "host steps: none" in function.explain()


@pytest.mark.parametrize("descending", [False, True])
def test_a_short_sort_in_a_loop(descending):
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", "float32", (4, 2, 60, 3))
    ordered = sd.scan(lambda n, row: (n, samediff.sort(row, 1, descending=descending)), 0, x)[1]
    function, rows = sd.function([x], [ordered]), awkward("float32", x.shape)
    expected = np.take_along_axis(rows, stable_order(rows, 2, descending), 2)
    assert function(rows)[0].tobytes() == expected.tobytes()
    assert "host steps: none" in function.explain()


def test_a_long_argsort_tells_neighbouring_numbers_apart():
    x = numbers.permutation(np.append(1 + np.arange(500) // 2 * 2.0**-52, [-1e300, 1e300]))
    assert_array_equal(samediff.argsort(x), np.argsort(x, kind="stable"))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "uint64", "uint32", "int16"])
def test_long_sorts_on_the_host_are_stable(dtype, descending):
    x = awkward(dtype, (2, 500, 2))
    order = stable_order(x, 1, descending)
    assert_array_equal(samediff.argsort(x, 1, descending=descending), order)
    got, expected = samediff.sort(x, 1, descending=descending), np.take_along_axis(x, order, 1)
    assert got.dtype == x.dtype
    got, expected = got.astype("float64"), expected.astype("float64")
    assert_array_equal(got, expected)
    assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[expected == 0]))
