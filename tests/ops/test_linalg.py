"""Linear algebra on other shapes, and on singular, degenerate, empty and non-finite matrices."""

import functools
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import samediff
from samediff import SameDiff, linalg

reduced_svd = functools.partial(linalg.svd, full_matrices=False)
complete_qr = functools.partial(linalg.qr, mode="complete")
singular_values = functools.partial(linalg.svd, compute_uv=False)

SINGULAR = np.array([[1.0, 2.0], [2.0, 4.0]])
OF_A_SQUARE = {
    "cholesky": linalg.cholesky,
    "det": linalg.det,
    "eigh": linalg.eigh,
    "eigvalsh": linalg.eigvalsh,
    "inv": linalg.inv,
    "logdet": linalg.logdet,
    "lstsq": lambda a: linalg.lstsq(a, a),
    "lu": linalg.lu,
    "pinv": linalg.pinv,
    "qr": linalg.qr,
    "singular values": singular_values,
    "slogdet": linalg.slogdet,
    "solve": lambda a: linalg.solve(a, a),
    "svd": linalg.svd,
    "triangular_solve": lambda a: linalg.triangular_solve(a, a),
}


def random(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def gradient(function, a, order=1, direction=1.0):
    """The gradient of function(a).sum(), differentiated `order - 1` times along `direction`."""
    sd = SameDiff()
    x = sd.placeholder("x", a.dtype, (None,) * a.ndim)
    (result,) = sd.grad(function(x), [x])
    for _ in range(order - 1):
        (result,) = sd.grad(result * direction, [x])
    return sd.function([x], [result])(a)[0]


def assert_two_orders_match_differences(function, a):
    sd = SameDiff()
    x = sd.placeholder("x", a.dtype, a.shape)
    outputs = [y for y in as_tuple(function(x)) if y.dtype == a.dtype]
    orders = [sum((y * random(*y.shape, seed=1)).sum() for y in outputs)]
    direction = random(*a.shape, seed=2)
    for _ in range(2):
        orders.append((sd.grad(orders[-1], [x])[0] * direction).sum())
    run = sd.function([x], orders, backend="reference")
    after, before = (np.array(run(a + step * direction)) for step in (1e-6, -1e-6))
    assert_allclose(run(a)[1:], (after - before)[:2] / 2e-6, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (3, 5), (2, 1, 1, 3)], ids=str)
@pytest.mark.parametrize(
    "function",
    [
        linalg.lu,
        linalg.qr,
        lambda a: complete_qr(a)[1],
        reduced_svd,
        singular_values,
        lambda a: linalg.svd(a)[:2] if a.shape[-2] <= a.shape[-1] else linalg.svd(a)[1:],
        lambda a: linalg.lstsq(a, random(a.shape[-2])),
    ],
    ids=["lu", "qr", "complete r", "svd", "singular values", "full svd", "lstsq"],
)
def test_derivatives_for_tall_square_and_wide(function, shape):
    assert_two_orders_match_differences(function, random(*shape))


def test_one_function_serves_tall_square_and_wide():
    sd = SameDiff()
    x = sd.placeholder("x", "float64", (None, None))
    run = sd.function([x], [*linalg.lu(x), *complete_qr(x), *linalg.svd(x)])
    for rows, columns in [(5, 3), (3, 3), (2, 4), (3, 0), (0, 2)]:
        a, size = random(rows, columns), min(rows, columns)
        factors, order, q, r, u, s, vh = run(a)
        lower = np.tril(factors, -1)[:, :size] + np.eye(rows, size)
        assert_allclose(lower @ np.triu(factors)[:size], a[order], atol=1e-14)
        assert_allclose(q @ np.triu(r), a, atol=1e-14)
        assert (np.diag(r) > 0).all()
        assert_allclose(u[:, :size] * s @ vh[:size], a, atol=1e-14)
        for factor, length in (q, rows), (u, rows), (vh, columns):
            assert_allclose(factor.T @ factor, np.eye(length), atol=1e-14)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda a: complete_qr(a)[0], (3, 2)),
        (lambda a: linalg.svd(a)[0], (3, 2)),
        (lambda a: linalg.svd(a)[2], (2, 3)),
    ],
)
def test_the_extra_vectors_of_a_full_factor_have_no_gradient(function, shape):
    with pytest.raises(samediff.GradientError, match="use the reduced factorisation"):
        gradient(function, random(*shape))


def leibniz(a):
    return sum(
        (-1) ** sum(i > j for i, j in itertools.combinations(columns, 2))
        * functools.reduce(lambda x, y: x * y, [a[i, j] for i, j in enumerate(columns)])
        for columns in itertools.permutations(range(3))
    )


@pytest.mark.parametrize("rank", [0, 1, 2])
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_derivatives_of_the_determinant_of_a_singular_matrix(rank, order):
    """The determinant is a cubic in the step along a direction, so four points give it exactly."""
    a, direction = random(3, rank) @ random(rank, 3, seed=1), random(3, 3)
    steps = [-1, 0, 1, 2]
    expected = np.zeros((3, 3))
    for place in np.ndindex(3, 3):
        unit = np.zeros((3, 3))
        unit[place] = 1
        grads = [leibniz(a + t * direction + unit) - leibniz(a + t * direction) for t in steps]
        expected[place] = np.polynomial.Polynomial.fit(steps, grads, 3).deriv(order - 1)(0)
    assert_allclose(gradient(linalg.det, a, order, direction), expected, atol=1e-12)


def test_determinants_at_extreme_scales():
    a, scales = random(3, 3), np.array([[1e-150], [1.0], [1e150]])
    expected = np.linalg.det(a) * np.linalg.inv(a).T / scales
    assert_allclose(gradient(linalg.det, a * scales), expected, rtol=1e-12)
    huge = 1e200 * np.eye(2)
    assert_allclose(gradient(linalg.det, huge), huge)
    assert_allclose(linalg.logdet(huge), 400 * np.log(10))
    assert linalg.slogdet(SINGULAR) == (0, -np.inf)


@pytest.mark.parametrize(
    "values",
    [linalg.eigvalsh, singular_values, lambda a: linalg.eigh(a)[0], lambda a: linalg.svd(a)[1]],
)
def test_repeated_values_have_a_finite_gradient(values):
    for a in np.diag([2.0, 2.0, 5.0]), np.zeros((3, 3)):
        assert_allclose(gradient(lambda x: values(x) ** 2, a), 2 * a, atol=1e-14)


def test_only_the_vectors_of_a_repeated_value_have_no_gradient():
    top = gradient(lambda a: linalg.eigh(a)[1][:, 2], np.diag([2.0, 2.0, 5.0]))
    assert_allclose(top, np.array([[0, 0, 1], [0, 0, 1], [1, 1, 0]]) / 6)
    top = gradient(lambda a: reduced_svd(a)[0][:, 0], np.eye(4, 3) * [3.0, 0.0, 0.0])
    assert_allclose(top, np.outer([0, 1, 1, 1], [1, 0, 0]) / 3)
    assert not np.isfinite(gradient(lambda a: linalg.eigh(a)[1][:, 0], np.eye(2))).all()


@pytest.mark.parametrize("values", [linalg.eigvalsh, singular_values])
def test_a_second_derivative_at_a_tie_is_nan_rather_than_wrong(values):
    assert np.isnan(gradient(lambda x: (values(x) - 1) ** 2, np.eye(2), order=2)).all()


def test_the_first_of_equally_large_elements_is_positive():
    a, half = np.array([[2.0, 1.0], [1.0, 2.0]]), np.sqrt(0.5)
    assert_allclose(linalg.eigh(a)[1], [[half, half], [-half, half]])
    assert_allclose(linalg.svd(-a)[0], [[half, half], [half, -half]])


def test_one_triangle_is_read():
    a = np.array([[4.0, np.nan], [2.0, 10.0]])
    assert_allclose(linalg.cholesky(a, symmetrize=False), [[2, 0], [1, 3]])
    assert_allclose(linalg.eigvalsh(a, symmetrize=False), 7 + np.sqrt(13) * np.array([-1, 1]))
    assert_allclose(linalg.triangular_solve(a, [4, 12]), [1, 1])
    assert_allclose(linalg.triangular_solve(a, [6, 10], adjoint=True), [1, 1])
    assert_allclose(linalg.triangular_solve(a.T, [3, 1], lower=False, unit_diagonal=True), [1, 1])
    assert_two_orders_match_differences(lambda x: linalg.cholesky(x, symmetrize=False), a)


@pytest.mark.parametrize(
    ("left", "right"), [((3, 3), (2, 4, 3, 2)), ((2, 1, 3, 3), (4, 3, 1)), ((2, 3, 3), (3,))]
)
def test_solve_broadcasts(left, right):
    a, b = random(*left), random(*right)
    assert_allclose(linalg.solve(a, b, adjoint=True), np.linalg.solve(a.swapaxes(-1, -2), b))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_lstsq_gives_the_shortest_solution_at_any_rank(dtype):
    a, b = random(6, 2) @ random(2, 4), random(6, 2, seed=1)
    got = linalg.lstsq(a.astype(dtype), b.astype(dtype))
    assert_allclose(got, np.linalg.lstsq(a, b)[0], atol=100 * np.finfo(dtype).eps)
    assert_allclose(linalg.pinv(np.diag([2.0, 0.1]), rcond=0.1), np.diag([0.5, 0]))


def test_lstsq_leaves_a_small_residual_for_a_nearly_singular_matrix():
    a = np.vander(np.linspace(0, 1, 40), 16)
    b = np.stack([a.sum(1), np.full(40, np.nan)], 1)
    x = linalg.lstsq(a, b)
    assert_allclose(a @ x, b, rtol=1e-13)


def test_lstsq_is_differentiable_at_constant_rank():
    assert_two_orders_match_differences(
        lambda x: linalg.lstsq(x[:4] @ x[4:].T, x[3:]), random(7, 2)
    )


def test_the_pseudo_inverse_is_differentiable_at_constant_rank():
    assert_two_orders_match_differences(lambda x: linalg.pinv(x[:4] @ x[4:].T), random(7, 2))


@pytest.mark.parametrize(
    ("name", "args", "cause"),
    [
        ("matrix_inverse", [SINGULAR], "singular"),
        ("solve", [SINGULAR, np.ones(2)], "singular"),
        ("triangular_solve", [np.diag([1.0, 0.0]), np.ones(2)], "singular"),
        ("logdet", [SINGULAR], "singular"),
        ("logdet", [np.diag([1.0, -1.0])], "not positive definite"),
        ("cholesky", [np.stack([np.eye(2), SINGULAR])], "not positive definite"),
    ],
)
def test_a_matrix_without_a_result_raises(name, args, cause, backend):
    with pytest.raises(samediff.LinAlgError, match=f"{name}.*{cause}") as caught:
        samediff.execute(name, *args, backend=backend)
    assert isinstance(caught.value, np.linalg.LinAlgError)


@pytest.mark.parametrize(
    ("attempt", "plain"),
    [
        (linalg.try_cholesky, linalg.cholesky),
        (linalg.try_inv, linalg.inv),
        (lambda a: linalg.try_solve(a, [1.0, 2.0]), lambda a: linalg.solve(a, [1.0, 2.0])),
    ],
    ids=["cholesky", "inv", "solve"],
)
def test_a_failed_attempt_is_flagged_and_has_gradient_zero(attempt, plain, backend):
    good = np.array([[3.0, 1.0], [1.0, 2.0]])
    sd = SameDiff()
    x = sd.placeholder("x", "float64", (None, 2, 2))
    result, ok = attempt(x)
    first = sd.grad(result, x)
    run = sd.function([x], [result, ok, first, sd.grad(first, x)], backend=backend)
    result, ok, *gradients = run(np.stack([SINGULAR, good, good * np.inf]))
    assert ok.tolist() == [False, True, False]
    assert np.isnan(result[::2]).all()
    assert_allclose(result[1], plain(good))
    for order, got in enumerate(gradients, 1):
        assert_allclose(got[1], gradient(plain, good, order), atol=1e-14)
        assert_array_equal(got[::2], 0)


def test_a_loop_adds_jitter_until_cholesky_succeeds():
    sd = SameDiff()
    a = sd.placeholder("a", "float64", (2, 2))

    def retry(jitter, factor, ok):
        return jitter * 10, *linalg.try_cholesky(a + jitter * np.eye(2))

    start = np.float64(1e-3), np.zeros((2, 2)), np.False_
    _, factor, _ = sd.while_loop(lambda jitter, factor, ok: ~ok, retry, start)
    run = sd.function([a], [factor, sd.grad(2 * np.log(linalg.diag_part(factor)), a)])
    matrix = np.array([[1.0, 1.05], [1.05, 1.0]])
    factor, slope = run(matrix)
    assert_allclose(factor, np.linalg.cholesky(matrix + 0.1 * np.eye(2)))
    assert_allclose(slope, np.linalg.inv(matrix + 0.1 * np.eye(2)))


@pytest.mark.parametrize("name", OF_A_SQUARE)
def test_non_finite_and_empty_matrices(name):
    sd = SameDiff()
    x = sd.placeholder("x", "float64", ("batch", "n", "n"))
    outputs = [y for y in as_tuple(OF_A_SQUARE[name](x)) if y.dtype == x.dtype]
    run = sd.function([x], [*outputs, *sd.grad(sum(y.sum() for y in outputs), [x])])
    clean = np.tile([[3.0, 1.0], [1.0, 2.0]], (3, 1, 1))
    spoiled = clean.copy()
    spoiled[1:, 1, 0] = np.nan, np.inf
    for got, expected in zip(run(spoiled), run(clean), strict=True):
        assert_array_equal(got[0], expected[0])
        assert all(np.isnan(each).any() for each in got[1:])
    for shape in (0, 2, 2), (2, 0, 0):
        assert run(np.zeros(shape))[-1].shape == shape


def test_a_matrix_without_elements_has_determinant_one():
    assert linalg.det(np.zeros((0, 0))) == 1
    assert linalg.slogdet(np.zeros((0, 0))) == (1, 0)
    assert_array_equal(linalg.lstsq(np.zeros((0, 2)), np.zeros(0)), [0, 0])


def test_a_negative_band_keeps_its_triangle():
    x = np.array([[1, np.inf, 3], [np.nan, 5, 6]])
    assert_array_equal(linalg.matrix_band_part(x, -1, 0), np.tril(x))
    assert_array_equal(linalg.matrix_band_part(x, 0, -1), np.triu(x))
    assert_array_equal(linalg.tri(2, k=-1, dtype=bool), np.tri(2, k=-1, dtype=bool), strict=True)


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: linalg.inv(np.ones((2, 3))), samediff.ShapeError, "square"),
        (lambda: linalg.triu(np.ones(3)), samediff.ShapeError, "a matrix"),
        (lambda: linalg.solve(np.eye(2), np.ones(3)), samediff.ShapeError, "as many rows"),
        (lambda: linalg.tri(-1), samediff.ShapeError, "negative"),
        (lambda: linalg.qr(np.eye(2), "full"), samediff.ArgumentError, "mode"),
        (lambda: linalg.pinv(np.eye(2), rcond=-1), samediff.ArgumentError, "rcond"),
    ],
)
def test_bad_arguments(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def complex_matrix(rows, columns):
    parts = np.random.default_rng(rows * columns).normal(size=(2, rows, columns))
    return parts[0] + 1j * parts[1]


@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (2, 3)])
@pytest.mark.parametrize("name", ["qr", "svd", "pinv", "lu"])
def test_complex_factors_of_every_shape_have_exact_gradients(name, shape):
    options = {"full_matrices": False} if name == "svd" else {}
    samediff.testing.check_gradients(
        lambda a: samediff.execute(name, a, **options), complex_matrix(*shape), backend="reference"
    )


def test_full_complex_factors_give_the_matrix_back():
    for a in complex_matrix(4, 2), complex_matrix(2, 4):
        u, s, vh = samediff.linalg.svd(a)
        np.testing.assert_allclose(u[:, :2] * s @ vh[:2], a, atol=1e-14)
        np.testing.assert_allclose(np.matmul(*samediff.linalg.qr(a, "complete")), a, atol=1e-14)


def test_a_singular_complex_determinant_has_derivatives():
    a = complex_matrix(3, 2) @ complex_matrix(2, 3)
    samediff.testing.check_gradients(samediff.linalg.det, a, backend="reference")


def test_a_real_matrix_has_conjugate_eigenvalues_and_real_gradients():
    a = np.array([[0.1, -2.0, 0.3], [1.0, 0.4, 0.2], [0.5, -0.1, 3.0]])
    values, vectors = samediff.linalg.eig(a)
    np.testing.assert_allclose(a @ vectors, vectors * values, atol=1e-14)
    assert sorted(np.sign(values.imag)) == [-1, 0, 1]
    samediff.testing.check_gradients(samediff.linalg.eig, a, backend="reference")
