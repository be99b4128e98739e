"""Users' own ops, and `check_gradients`."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import samediff
from samediff import SameDiff, Variable
from samediff.graph_api.control import cond, scan
from samediff.graph_api.registry import op
from samediff.testing import GradientMismatchError, check_gradients

X = np.array([[0.1, -0.2, 0.3], [0.5, 0.25, -0.75]])


def same_type(x, *others):
    return x.dtype, x.shape


def test_a_body_follows_numpy(backend):
    @op("mixture")
    def mixture(x, counts, scale=0.5):
        flat = x.reshape(x.shape[0] * x.shape[1])
        return np.where(counts == 2, x[0] ** 2, counts * scale) + flat[-1] / x.shape[0]

    counts = np.array([1, 2, 3])
    expected = np.where(counts == 2, X[0] ** 2, counts * 0.5) + X[-1, -1] / 2
    assert_allclose(mixture(X, counts, backend=backend), expected)
    sd = SameDiff(backend=backend)
    y = samediff.execute("mixture", sd.placeholder("x", "float64", ("n", 3)), counts)
    assert (y.name, y.shape) == ("mixture", (3,))
    assert_allclose(y.eval({"x": X}), expected)


def test_annotations_choose_tensors_and_settings():
    @op("blend")
    def blend(parts: list[Variable], axis: int, bias: "Variable | None" = None, *, power):
        total = np.concatenate(parts, axis) ** power
        return total if bias is None else total + bias, parts[0]

    x = X.astype("float32")
    total, first = blend([x, x], 1, 0.25, power=2)
    assert total.dtype == "float32"
    assert_allclose(total, np.hstack([x, x]) ** 2 + 0.25, rtol=1e-6)
    assert_allclose(first, x)
    check_gradients(lambda a, b: blend([a, b], 0, power=3), X, -X, backend="reference")


def test_loops_in_ops_and_callbacks_in_loops(backend):
    sine = op("sine", result_type=same_type, gradient=lambda grad, out, x: grad * np.cos(x))(
        lambda x: np.sin(x)
    )

    @op("chain")
    def chain(x):
        last, _ = scan(lambda total, row: (sine(total + row), total), x[0], x)
        return cond(x[0, 0] > 0, lambda: last / x.shape[0], lambda: last)

    assert_allclose(chain(X, backend=backend), np.sin(np.sin(2 * X[0]) + X[1]) / 2)
    check_gradients(chain, X, backend=backend)


def test_a_custom_gradient_is_summed_over_broadcast_axes():
    @op("scaled", gradient=lambda grad, out, x, y, factor: (grad * y * factor, grad * x * factor))
    def scaled(x, y, factor=3.0):
        return samediff.stop_gradient(x * y * factor)

    check_gradients(scaled, X, X[0], order=3, backend="reference")


def test_a_callback_has_gradients_of_any_order(backend):
    def erfinv_rule(grad, out, x):
        return grad * np.exp(out**2) * (np.pi**0.5 / 2)

    erfinv = op("inverse_erf", result_type=same_type, gradient=erfinv_rule)(
        lambda x: scipy.special.erfinv(x)
    )
    assert_allclose(erfinv(X, backend=backend), scipy.special.erfinv(X))
    check_gradients(erfinv, X, order=3, backend=backend)


def test_a_callback_with_several_results_and_symbolic_sizes(backend):
    def types(x):
        return [("bool", x.shape), (x.dtype, (x.shape[0] - 1,)), (x.dtype, x.shape)]

    def three_rule(grad, out, x):
        return np.concatenate([[0.0], grad[1]]) + grad[2] * out[2]

    @op("three", result_type=types, gradient=three_rule)
    def three(x):
        return x > 0, x[1:], np.exp(x)

    sd = SameDiff(backend=backend)
    x = sd.placeholder("x", "float64", ("n",))
    function = sd.function([x], three(x))
    for data in (X[0], X.ravel(), X[0, :1]):
        for found, expected in zip(function(data), (data > 0, data[1:], np.exp(data)), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
    assert "the callback 'three'" in function.explain() or backend == "reference"
    check_gradients(three, X[0], order=2, backend=backend)


@pytest.mark.parametrize("count", [1, 2])
def test_a_callback_without_a_gradient_is_refused(count):
    opaque = op("opaque", result_type=lambda x: [x] * count)(lambda x: [x] * count)
    outer = op("outer_op")(lambda x: opaque(x)[0] + x)
    sd = SameDiff()
    x = sd.var("x", X)
    for y in (opaque(x)[-1], outer(x)):
        with pytest.raises(samediff.GradientError, match="callback 'opaque' has no derivative"):
            sd.grad(y, x)


@pytest.mark.parametrize(
    ("function", "rule", "error", "message"),
    [
        (lambda x: x.astype("float32"), same_type, TypeError, "is float32, but result_type"),
        (lambda x: x[:1], same_type, ValueError, r"wrong.*shape \(1, 3\), but result_type"),
        (lambda x: x, lambda x: [x, x], TypeError, "a tuple of 2 arrays"),
        (lambda x: x, lambda x: x.dtype, TypeError, r"must give \(dtype, shape\)"),
        (lambda x: x, lambda x: (x.dtype, (None,)), TypeError, "must be made of integers"),
        (lambda x: {}["key"], same_type, KeyError, "key"),
        (lambda x: None, None, TypeError, "must return a tensor"),
        (lambda x: x + SameDiff().var("w", 1.0), None, ValueError, "different graphs"),
    ],
)
def test_bad_results_are_refused(function, rule, error, message, backend):
    with pytest.raises(error, match=message):
        op("wrong", result_type=rule)(function)(X, backend=backend)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda grad, out, x: grad.T, r"returned shape \(3, 2\) for an input of shape \(2, 3\)"),
        (lambda grad, out, x: (grad, grad), "one value for each of its 1 tensor inputs"),
    ],
)
def test_bad_gradients_are_refused(rule, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        check_gradients(op("wrong", gradient=rule)(lambda x: x), X)


def test_only_the_users_ops_can_be_replaced():
    catalogue = samediff.list_ops()
    x = SameDiff().var("x", 1.0)
    earlier = op("cell", "old_alias")(lambda x: x + 1)(x)
    op("cell")(lambda x: x + 2)
    assert (earlier.eval(), samediff.execute("cell", x).eval()) == (2, 3)
    with pytest.raises(samediff.UnknownNameError):
        samediff.get_op("old_alias")
    for declare in (op("add"), op("cell", "mul"), op("cell", onnx="Add"), op("other", "cell")):
        with pytest.raises(samediff.GraphError, match="duplicate op name"):
            declare(lambda x: x)
    assert samediff.execute("cell", 1.0) == 3
    assert samediff.list_ops() == catalogue
    with pytest.raises(samediff.ArgumentError, match="an op needs a name"):
        op(lambda x: x)
    with pytest.raises(samediff.ArgumentError, match="'xs' is variadic"):
        op("many")(lambda *xs: xs[0])


def test_check_gradients_catches_a_wrong_rule():
    wrong = op("wrong", gradient=lambda grad, out, x: grad * x)(lambda x: x * x)
    with pytest.raises(AssertionError, match=r"order 1 by input 1 .* 6 of 6 .* index \(1, 2\)"):
        check_gradients(lambda a, b: a + wrong(b), X, X, backend="reference")


def test_check_gradients_catches_a_rule_that_is_wrong_only_at_second_order():
    def rule(grad, out, x):
        return grad * samediff.stop_gradient(2 * x)

    shallow = op("shallow", gradient=rule)(lambda x: x * x)
    check_gradients(shallow, X, order=1, backend="reference")
    with pytest.raises(GradientMismatchError, match="order 2"):
        check_gradients(shallow, X, backend="reference")


def test_check_gradients_takes_half_floats_and_integers_and_refuses_nan():
    check_gradients(lambda x, i: np.exp(x[i]), X.astype("float16"), [1, 1], backend="reference")
    with pytest.raises(GradientMismatchError, match="nan"):
        check_gradients(np.sqrt, X, backend="reference")
    with pytest.raises(samediff.ArgumentError, match="need float64 results"):
        check_gradients(lambda x: x.astype("float32"), X)
