import numpy as np
import pytest

import samediff
from samediff import SameDiff, loss

inf, nan = np.inf, np.nan


def value_and_gradient(function, x):
    sd = SameDiff()
    variable = sd.var("x", np.asarray(x))
    result = function(variable)
    return sd.function([], [result, *sd.grad(result, [variable])])()


@pytest.mark.parametrize(
    ("reduction", "expected"),
    [
        ("none", [[2, 0, 3], [8, 0, 6]]),
        ("sum", 19),
        ("mean_by_weight", 19 / 6),
        ("mean_by_nonzero_weight_count", 19 / 4),
        ("mean", 19 / 4),
    ],
)
def test_reductions_count_the_broadcast_weights(reduction, expected):
    x = np.arange(1.0, 7).reshape(2, 3)
    result = loss.absolute_difference(0, x, [2, 0, 1], reduction=reduction)
    np.testing.assert_allclose(result, expected, rtol=1e-15)


@pytest.mark.parametrize("reduction", ["mean", "mean_by_weight"])
def test_a_zero_divisor_gives_zero(reduction):
    value, grad = value_and_gradient(
        lambda x: loss.mean_squared_error(0, x, np.zeros(2), reduction=reduction), [1.0, 2.0]
    )
    assert (value, grad.tolist()) == (0, [0, 0])


def test_a_zero_weight_drops_missing_data_and_keeps_its_own_gradient():
    value, grad = value_and_gradient(
        lambda x: loss.mean_squared_error([nan, 1, 0], x, [0, 1, 0]), [5, 4, inf]
    )
    assert (value, grad.tolist()) == (9, [0, 6, 0])
    _, grad = value_and_gradient(
        lambda w: loss.mean_squared_error(0, [2.0, 3.0], w, reduction="sum"), [0.0, 1.0]
    )
    assert grad.tolist() == [4, 9]


def test_only_the_mean_has_to_fit_a_half_float():
    assert loss.mean_squared_error(0, np.float16([400, 0, 0, 0])) == 40_000


def test_sigmoid_cross_entropy_at_extreme_logits():
    value, grad = value_and_gradient(
        lambda x: loss.sigmoid_cross_entropy([1, 0, 1, 0, 1, 0, 1], x, reduction="none"),
        np.float32([50, -50, -1e30, 1e30, inf, -inf, 0]),
    )
    tiny = np.exp(-50)
    np.testing.assert_allclose(value, [tiny, tiny, 1e30, 1e30, 0, 0, np.log(2)], rtol=1e-6)
    np.testing.assert_allclose(grad, [-tiny, tiny, -1, 1, 0, 0, -0.5], rtol=1e-6)


def test_softmax_cross_entropy_with_a_masked_class():
    value, grad = value_and_gradient(
        lambda x: loss.softmax_cross_entropy([[0], [1], [0]], x, axis=0), [[-inf], [0], [2000]]
    )
    assert (value, grad.ravel().tolist()) == (2000, [0, -1, 1])


def test_log_loss_and_log_poisson_at_their_poles():
    value, grad = value_and_gradient(
        lambda q: loss.log_loss([0, 1, 0], q, epsilon=0, reduction="none"), [0, 1, 1e-30]
    )
    assert (value.tolist(), grad.tolist()) == ([0, 0, 1e-30], [1, -1, 1])
    assert loss.log_poisson([0, 2], [-inf, inf], reduction="none").tolist() == [0, inf]


def test_a_sparse_label_may_be_padding_where_its_weight_is_zero():
    logits, labels = np.zeros((2, 4)), [1, -100]
    result = loss.sparse_softmax_cross_entropy(logits, labels, [3, 0], reduction="mean")
    assert result == pytest.approx(3 * np.log(4))
    with pytest.raises(samediff.OutOfRangeError, match="label -100"):
        loss.sparse_softmax_cross_entropy(logits, labels, [3, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: loss.mean_squared_error(x, x[:, None]), "must have one shape"),
        (lambda x: loss.mean_squared_error(x, x, x[:, None]), "cannot broadcast"),
        (lambda x: loss.hinge_loss(x, x, reduction="average"), "reduction must be one of"),
        (lambda x: loss.huber_loss(x, x, delta=0), "delta must be positive"),
        (lambda x: loss.softmax_cross_entropy(x, x, label_smoothing=2), "from 0 to 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        call(np.ones(3))
