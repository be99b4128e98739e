"""Sorting and picking by value: ties, NaN, zeros, and sizes that change between calls."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff, execute

AWKWARD = np.array([np.nan, 0.0, -np.inf, 2, -0.0, -np.nan, 2, np.inf, -1.5])


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_sorts_are_stable_and_nan_is_greatest(dtype):
    x = AWKWARD.astype(dtype)
    assert execute("argsort", x).tolist() == [2, 8, 1, 4, 3, 6, 7, 0, 5]
    assert execute("argsort", x, descending=True).tolist() == [0, 5, 7, 3, 6, 1, 4, 8, 2]


@pytest.mark.parametrize("k", [0, 3, 40, 64])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_prefers_earlier_ties(k, largest):
    x = np.random.default_rng(0).integers(0, 20, (64, 3)).astype(np.uint8)
    order = np.argsort(x.astype(int) * (-1 if largest else 1), 0, kind="stable")[:k]
    values, positions = execute("top_k", x, k, 0, largest=largest)
    np.testing.assert_array_equal(positions, order, strict=True)
    np.testing.assert_array_equal(values, np.take_along_axis(x, order, 0), strict=True)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int16"])
@pytest.mark.parametrize("spread", [2, 200])
def test_top_k_of_long_rows(largest, dtype, spread):
    x = np.random.default_rng(0).integers(-spread, spread, (2, 3001, 3)).astype(dtype)
    x[0, -1], x[1, -2] = 250, -250
    if dtype != "int16":
        x[0, 7::1000, 0], x[1, ::3, 1] = np.nan, np.nan
    keys = np.nan_to_num(x.astype(float), nan=np.inf) * (-1 if largest else 1)
    positions = execute("top_k", x, 11, 1, largest=largest)[1]
    np.testing.assert_array_equal(positions, np.argsort(keys, 1, kind="stable")[:, :11])


@pytest.mark.parametrize("k", [-1, 4])
def test_top_k_refuses_a_count_that_does_not_exist(k):
    with pytest.raises(samediff.ShapeError, match=f"from 0 to the axis's size, 3, got {k}"):
        execute("top_k", np.zeros(3), k)


def test_unique_by_first_occurrence_and_by_slices(backend):
    wanted = {"return_index": True, "return_inverse": True, "return_counts": True}
    values, *rest = execute("unique", AWKWARD, sorted=False, **wanted, backend=backend)
    np.testing.assert_array_equal(values, [np.nan, 0, -np.inf, 2, np.inf, -1.5])
    assert [each.tolist() for each in rest] == [
        [0, 1, 2, 3, 7, 8],
        [0, 1, 2, 3, 1, 0, 3, 4, 5],
        [2, 2, 1, 2, 1, 1],
    ]
    x = np.random.default_rng(0).integers(0, 2, (2, 12))
    results = execute("unique", x, 1, **wanted, backend=backend)
    for got, want in zip(results, np.unique(x, axis=1, **wanted), strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_sizes_and_gradients_depend_on_the_data(backend):
    sd = SameDiff()
    x = sd.placeholder("x", "float64", (None,))
    distinct, (kept, _) = execute("unique", x), execute("list_diff", x, np.array([3.0]))
    grads = [sd.grad(y * y, [x])[0] for y in (distinct, kept)]
    function = sd.function([x], [execute("nonzero", x), *grads], backend=backend)
    for feed, expected in [
        ([3, 0, 3, 1], [[[0, 2, 3]], [6, 0, 0, 2], [0, 0, 0, 2]]),
        ([0, 0, 2, 2], [[[2, 3]], [0, 0, 4, 0], [0, 0, 4, 4]]),
        ([], [[[]], [], []]),
    ]:
        assert [each.tolist() for each in function(np.array(feed, float))] == expected


def test_nonzero_of_a_scalar_has_no_rows():
    assert execute("nonzero", np.float64(2)).shape == (0, 1)
