"""The kernels for small matrices, against LAPACK."""

import numpy as np
import pytest
import scipy.linalg
from guard_pages import guard_pages
from numpy.testing import assert_allclose, assert_array_equal

import samediff
from samediff import SameDiff, linalg

numbers = np.random.default_rng(0)


def compiled(build, dtype, *shapes):
    sd = SameDiff(backend="cpu")
    inputs = [sd.placeholder(f"x{i}", dtype, shape) for i, shape in enumerate(shapes)]
    return sd.function(inputs, build(*inputs))


def all_tasks(a, definite, b):
    triangular = [linalg.triangular_solve(definite, b, lower=x) for x in (True, False)]
    scalars = [linalg.det(a), *linalg.slogdet(a), linalg.logdet(definite)]
    return [linalg.solve(a, b), linalg.inv(a), linalg.cholesky(definite), *triangular, *scalars]


def assert_all_tasks(function, dtype, count, size, sides):
    near_identity = numbers.normal(size=(count, size, size)) + 3 * size * np.eye(size)
    a = near_identity[:, numbers.permutation(size)] / (3 * size)
    arrays = a, a @ a.swapaxes(1, 2), numbers.normal(size=(count, size, sides))
    a, definite, b = (x.astype(dtype).astype("float64") for x in arrays)
    expected = [np.linalg.solve(a, b), np.linalg.inv(a), np.linalg.cholesky(definite)]
    expected += [np.linalg.solve(part(definite), b) for part in (np.tril, np.triu)]
    expected += [np.linalg.det(a), *np.linalg.slogdet(a), np.linalg.slogdet(definite)[1]]
    results = function(*(x.astype(dtype) for x in arrays))
    for got, wanted in zip(results, expected, strict=True):
        assert_allclose(got, wanted, rtol=4 * np.finfo(dtype).eps, atol=1e-13)


@pytest.mark.parametrize(("dtype", "side"), [("float32", "after"), ("float64", "before")])
def test_one_compilation_serves_all_small_sizes(dtype, side):
    function = compiled(all_tasks, dtype, ("c", "n", "n"), ("c", "n", "n"), ("c", "n", "m"))
    with guard_pages(side):
        for sizes in (3, 1, 1), (2, 3, 0), (0, 2, 2), (3, 5, 3), (2, 32, 64), (2, 31, 131):
            assert_all_tasks(function, dtype, *sizes)
    assert function.compilations == 1
    assert "host steps: none" in function.explain()
    assert_all_tasks(function, dtype, 2, 33, 2)
    assert function.compilations == 2


@pytest.mark.parametrize("size", [1, 3])
def test_fixed_sizes(size):
    square = 500, size, size
    function = compiled(all_tasks, "float64", square, square, (500, size, 1))
    assert_all_tasks(function, "float64", 500, size, 1)


def test_lu_pivots_as_lapack_does():
    function = compiled(linalg.lu, "float64", (None, None))
    shapes = (1, 1), (7, 3), (3, 7), (32, 32)
    ties = np.array([[0.0, 1, 2], [0, -2, 1], [0, 2, 4]])
    for a in [*(numbers.normal(size=shape) for shape in shapes), ties]:
        places, lower, upper = scipy.linalg.lu(a, p_indices=True)
        factors, order = function(a)
        assert_array_equal(order, np.argsort(places))
        assert_allclose(np.triu(factors)[: len(upper)], upper, atol=1e-13)
        assert_allclose(np.tril(factors, -1)[:, : len(upper)], np.tril(lower, -1), atol=1e-13)


def test_a_determinant_survives_partial_products_that_are_out_of_range():
    diagonals = [[1e200, 1e200, -1e-300], [1e-200, 1e-200, 1e300], [1e200, 1e200, 0], [2, 3, -7]]
    got = samediff.execute("det", np.stack(list(map(np.diag, diagonals))), backend="cpu")
    assert_allclose(got, [-1e100, 1e-100, 0, -42], rtol=1e-13)


def test_cofactors_at_any_rank():
    function = compiled(lambda a: [samediff.grad(linalg.det)(a)], "float64", (5, 5))
    matrices = [
        numbers.integers(-3, 4, (5, n)) @ numbers.integers(-3, 4, (n, 5)) for n in (3, 4, 5)
    ]
    for a in *matrices, np.eye(5, k=1), np.diag([2.0, 0, 3, 4, 5])[::-1], np.zeros((5, 5)):
        expected = [
            (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))
            for i, j in np.ndindex(5, 5)
        ]
        assert_allclose(function(a.astype(float))[0].ravel(), expected, rtol=1e-12, atol=1e-10)
    assert "host steps: none" in function.explain()


def test_threads_share_a_batch_and_report_a_failure():
    function = compiled(lambda a: [linalg.inv(a)], "float64", (None, 3, 3))
    a, results = numbers.normal(size=(5000, 3, 3)), []
    for threads in 1, 3:
        samediff.set_num_threads(threads)
        results += function(a)
    assert_array_equal(*results)
    a[4321, 2] = a[4321, 0]
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        function(a)
