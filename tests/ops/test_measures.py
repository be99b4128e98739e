"""Norms, distances, statistics and conditions at extreme scales, zeros and ties."""

import numpy as np
import pytest

import samediff
from samediff import SameDiff, math


def value_and_derivatives(function, array):
    """The result, the gradient of its sum, and the gradient of that gradient's sum."""
    sd = SameDiff()
    x = sd.placeholder("x", array.dtype, array.shape)
    y = function(x)
    (grad,) = sd.grad(y, [x])
    return sd.function([x], [y, grad, *sd.grad(grad, [x])])(array)


@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [("float16", 12), ("float32", 100), ("float32", -140), ("float64", 1000), ("float64", -1070)],
)
def test_squares_may_overflow_or_underflow(dtype, exponent):
    scale = 2.0**exponent
    x = (np.array([3.0, -4.0]) * scale).astype(dtype)
    length, grad, _ = value_and_derivatives(samediff.norm2, x)
    assert length == math.euclidean_distance(x, 0) == 5 * scale
    assert samediff.standard_deviation(x) == 3.5 * scale
    tolerance = 2 * np.finfo(dtype).eps
    np.testing.assert_allclose(grad, [0.6, -0.8], rtol=tolerance)
    np.testing.assert_allclose(math.cosine_similarity(x, -x), -1, rtol=tolerance)
    np.testing.assert_allclose(math.standardize(x), [1, -1], rtol=tolerance)


@pytest.mark.parametrize(
    "function",
    [
        samediff.norm2,
        samediff.standard_deviation,
        math.entropy,
        math.rectified_tanh,
        lambda x: math.standardize(x + 0.1),
        lambda x: math.cosine_similarity(x, [1.0, 2.0, 3.0]),
        lambda x: math.jaccard_distance(x, x),
        lambda x: math.knn_min_distance(x, -1, 1),
    ],
)
def test_singular_points_give_zeros(function):
    assert not np.any(np.concatenate(value_and_derivatives(function, np.zeros(3)), axis=None))


@pytest.mark.parametrize(("x", "limit"), [(0.0, 1.0), (3.0, np.inf)])
def test_a_short_vector_is_not_clipped(x, limit):
    found = value_and_derivatives(lambda v: math.clip_by_norm(v, limit), np.full(2, x))
    assert np.array(found).tolist() == [[x, x], [1, 1], [0, 0]]


def test_a_negative_limit_does_not_reverse_a_vector():
    assert math.clip_by_norm([3.0, 4.0], -1).tolist() == [0, 0]


def test_infinities_and_nan_reach_the_norm():
    x = np.array([[np.inf, 1], [np.nan, 1]])
    for norm in (samediff.norm1, samediff.norm2, samediff.normmax):
        np.testing.assert_equal(norm(x, 1), [np.inf, np.nan])


def test_rational_tanh_near_zero_and_far_from_it():
    x = np.float32([0, 1e-20, 1e30, -np.inf])
    value, grad, _ = value_and_derivatives(math.rational_tanh, x)
    np.testing.assert_allclose(value / 1.7159, [0, 2e-20 / 3, 1, -1], rtol=1e-6)
    np.testing.assert_allclose(grad / 1.7159, [2 / 3, 2 / 3, 0, 0], rtol=1e-6)


def test_the_least_integer_has_the_greatest_magnitude():
    x = np.int8([127, -128])
    assert (math.amax(x), math.amin(x), math.asum(x)) == (128, 127, 255)
    assert samediff.match_condition(x, "abs_gt", 127).tolist() == [False, True]
    assert math.iamax(np.array([5, -(2**63)])) == 1


def test_merge_max_splits_a_tie_evenly():
    _, grad, _ = value_and_derivatives(lambda x: math.merge_max(list(x)), np.ones(4))
    assert grad.tolist() == [0.25] * 4


def test_conditions():
    x = np.array([[1, np.nan], [np.inf, -2]])
    assert samediff.replace_where(x, 0, "not_finite").tolist() == [[1, 0], [0, -2]]
    assert math.first_index(x, "is_infinite") == 2
    assert math.last_index(x, "neq", 1, keepdims=True).tolist() == [[3]]
    assert math.first_index(x[:0], "eq") == math.last_index(x[:0], "eq") == -1
    with pytest.raises(samediff.ArgumentError, match="no condition 'big'; choose from eq"):
        samediff.match_condition(x, "big")
    with pytest.raises(samediff.ArgumentError, match="takes no value"):
        samediff.match_condition(x, "is_nan", 1)


@pytest.mark.parametrize(
    ("offsets", "columns"),
    [([1, 1, 2], [0, 1]), ([0, 3, 2], [0, 1]), ([0, 1, 1], [0, 1]), ([0, 1, 2], [0, 2])],
)
def test_a_malformed_sparse_matrix_raises(offsets, columns):
    with pytest.raises(samediff.ExecutionError, match=r"offsets must rise|out of range"):
        math.barnes_edge_forces(offsets, columns, np.ones(2), np.eye(2))
