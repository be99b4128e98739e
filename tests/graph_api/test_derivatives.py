"""Output gradients, forward mode, Jacobians, Hessians and per-example gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import samediff
from samediff import SameDiff
from samediff.graph_api.control import while_loop

X = np.array([[0.1, -0.2], [0.5, 0.25], [1.0, -0.75]])
W = np.array([0.5, 2.0])
Y = np.exp(X @ W)


@pytest.fixture
def sd(backend):
    """y = exp(x @ w)."""
    sd = SameDiff(backend=backend)
    np.exp(sd.placeholder("x", "float64", ("batch", 2)) @ sd.var("w", W)).rename("y")
    return sd


def run(variable):
    return variable.eval({"x": X})


def test_an_output_gradient_is_held_fixed_but_can_be_differentiated_later(sd):
    assert_allclose(run(sd.grad("y", "w", output_gradient=[1, 0, 2])), (Y * [1, 0, 2]) @ X)
    assert_allclose(run(sd.grad(["y", "w"], "w", output_gradient=[2, "w"])), 2 * Y @ X + W)
    weighted = sd.grad("y", "w", output_gradient="y")
    assert_allclose(run(weighted), Y**2 @ X)
    assert_allclose(run(sd.grad(weighted, "w")), 2 * (Y**2 * X.sum(1)) @ X)


def test_jvp(sd):
    v = np.array([1.0, -3.0])
    tangent = sd.jvp("y", "w", v)
    assert (tangent.name, tangent.shape) == ("y-jvp", ("batch",))
    assert_allclose(run(tangent), Y * (X @ v))
    assert_allclose(run(sd.jvp(tangent, "w", v)), Y * (X @ v) ** 2)
    assert_allclose(run(sd.grad(tangent, "w")), (Y * (X @ v)) @ X)
    both, unrelated = sd.jvp(["y", sd.var("z", 1.0)], ["w", "x"], [v, "x"])
    assert_allclose(run(both), Y * (X @ (v + W)))
    assert run(unrelated) == 0


def test_jacobians_serve_every_size(sd):
    by_w, by_x, unrelated = sd.jacobian("y", ["w", "x", sd.var("z", 1.0)])
    assert (by_w.shape, by_x.shape) == (("batch", 2), ("batch", "batch", 2))
    function = sd.function(["x"], [by_w, by_x, unrelated])
    for rows in (3, 2, 1, 0):
        found = function(X[:rows])
        assert_allclose(found[0], (Y[:, None] * X)[:rows])
        assert_allclose(found[1], np.diag(Y[:rows])[:, :, None] * W)
        assert found[2].tolist() == [0] * rows
    assert function.compilations == 1


def test_hessians_and_higher_orders(sd):
    hessian = sd.hessian("y", "w")
    assert_allclose(run(hessian), np.einsum("n,ni,nj->ij", Y, X, X))
    assert_allclose(run(sd.jacobian(hessian, "w")), np.einsum("n,ni,nj,nk->ijk", Y, X, X, X))
    assert_allclose(run(sd.jvp(hessian, "w", W)), np.einsum("n,ni,nj->ij", Y * (X @ W), X, X))
    (_, mixed), (transposed, _) = sd.hessian("y", ["w", "x"])
    expected = np.einsum("n,ni,j->inj", Y, X, W) + np.einsum("n,ij->inj", Y, np.eye(2))
    assert_allclose(run(mixed), expected)
    assert_allclose(run(transposed), expected.transpose(1, 2, 0))


def test_per_example_gradients(sd):
    rows = sd.per_example_gradients(sd["y"][:, None] * np.array([1.0, 2.0]), "w")
    assert rows.shape == ("batch", 2)
    assert_allclose(run(rows), 3 * Y[:, None] * X)
    assert_allclose(run(sd.grad(rows, "w")), 3 * (Y * X.sum(1)) @ X)


def test_through_a_loop_whose_length_depends_on_data(backend):
    sd = SameDiff(backend=backend)
    w = sd.var("w", np.array([1.5, 2.0]))
    power = while_loop(lambda x: x.sum() < 10, lambda x: x * w, w)
    assert_allclose(sd.jvp(power, w, 1.0).eval(), 3 * w.value**2)
    assert_allclose(sd.hessian(power, w).eval(), np.diag(6 * w.value))


def test_unknown_ranks(backend):
    sd = SameDiff(backend=backend)
    x = sd.placeholder("x", "float64")
    assert_allclose(run(sd.jacobian(x * x, x)).reshape(6, 6), np.diag(2 * X.ravel()))
    assert_allclose(run(sd.jvp(x * x, x, 3.0)), 6 * X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sd: sd.grad(["y", "w"], "w", output_gradient=[1]), "must be a list of 2"),
        (lambda sd: sd.jvp("y", "w", np.ones(3)), r"cannot broadcast \(3,\) to \(2,\)"),
        (lambda sd: sd.jacobian(sd["y"] > 0, "w"), "floating"),
        (lambda sd: sd.per_example_gradients(sd["y"].sum(), "w"), "an axis of examples"),
    ],
)
def test_bad_requests(sd, call, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        call(sd)
    assert "constant" not in sd


def test_a_derivative_by_a_computed_value_that_the_target_never_read_is_refused():
    sd = SameDiff()
    x, unused = sd.placeholder("x", "float64", (2, 2)), sd.placeholder("unused", "float64", ())
    u, column = np.sin(x).sum(1), x[:, 0]
    for derive in sd.grad, sd.jacobian, sd.hessian, lambda y, by: sd.jvp(y, by, [1.0, 1.0]):
        with pytest.raises(
            samediff.GradientError, match=r"not computed from.*grad\(u, X\)\[:, 0\]"
        ):
            derive(u, column)
    with pytest.raises(samediff.GradientError, match="not computed from"):
        sd.calculate_gradients({x: np.ones((2, 2))}, [x, column], loss=u)
    zeros = sd.grad(u + np.floor(column), [unused, sd.var("w", 1.0), column])
    assert not any(map(np.any, sd.function([x, unused], zeros)(np.ones((2, 2)), 1)))
