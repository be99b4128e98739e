import numpy as np
import pytest

import samediff
from samediff import SameDiff, nn

inf = np.inf
MODES = ["constant", "reflect", "symmetric", "edge", "wrap"]


@pytest.mark.parametrize(
    ("activation", "left", "right"),
    [
        (nn.softplus, 0, None),
        (nn.swish, 0, None),
        (nn.gelu, 0, None),
        (nn.precise_gelu, 0, None),
        (nn.elu, -1, None),
        (nn.log_sigmoid, None, 0),
        (nn.softsign, -1, 1),
        (nn.hard_sigmoid, 0, 1),
        (nn.relu6, 0, 6),
    ],
    ids=str,
)
def test_activations_reach_their_asymptotes(activation, left, right):
    """A tail is a constant, or None for x itself."""
    x = np.float32([-inf, -1e30, 1e30, inf])
    tails = [left, left, right, right]
    sd = SameDiff()
    variable = sd.var("x", x)
    result = activation(variable)
    (first,) = sd.grad(result, [variable])
    value, grad, curvature = sd.function([], [result, first, *sd.grad(first, [variable])])()
    assert value.tolist() == [
        own if tail is None else tail for own, tail in zip(x, tails, strict=True)
    ]
    assert grad.tolist() == [tail is None for tail in tails]
    assert not curvature.any()
    assert np.isnan(activation(np.full(4, np.nan, "float32"))).all()


def test_relu_cutoff_is_a_floor():
    x = np.int8([-3, 1, 9])
    np.testing.assert_array_equal(nn.relu(x, 2), np.int8([2, 2, 9]), strict=True)
    np.testing.assert_array_equal(nn.relu6(x, 1.5), np.array([1.5, 1.5, 6]), strict=True)


def test_prelu_shares_slopes_along_axes():
    result = nn.prelu(-np.ones((1, 2, 3)), [0.5, 2], shared_axes=2)
    assert result.tolist() == [[[-0.5] * 3, [-2] * 3]]


@pytest.mark.parametrize("mode", MODES)
def test_pad_with_dynamic_sizes_and_widths_beyond_them(mode):
    sd = SameDiff()
    x = sd.placeholder("x", "int32", ("rows", "columns"))
    function = sd.function([x], [nn.pad(x, [(4, 1), (samediff.size_at(x, 0), 5)], mode)])
    for rows, columns in [(2, 3), (1, 1), (4, 2)]:
        array = np.arange(1, rows * columns + 1).reshape(rows, columns)
        expected = np.pad(array, [(4, 1), (rows, 5)], mode)
        np.testing.assert_array_equal(function(array)[0], expected)


def test_pad_takes_widths_as_data():
    sd = SameDiff()
    widths = sd.placeholder("widths", "int32", (2, 2))
    function = sd.function([widths], [nn.pad(np.ones((2, 2)), widths, constant=-inf)])
    for fed in ([[1, 0], [0, 2]], [[0, 0], [3, 1]]):
        expected = np.pad(np.ones((2, 2)), fed, constant_values=-inf)
        np.testing.assert_array_equal(function(fed)[0], expected)


def test_pad_short_forms_and_cropping():
    x = np.arange(6).reshape(2, 3)
    for padding in (1, (1, 2), ((1,), (2,))):
        np.testing.assert_array_equal(nn.pad(x, padding), np.pad(x, padding))
    assert nn.pad(x, (-1, 2), "wrap", axes=-1).tolist() == [[1, 2, 1, 2], [4, 5, 4, 5]]


def test_norms_where_squares_overflow():
    x = np.float32([3e30, -3e30])
    for norm in (nn.rms_norm, nn.layer_norm):
        np.testing.assert_allclose(norm(x), [1, -1], rtol=1e-6)


def test_fused_batch_norm_updates_or_uses_running_statistics():
    x = np.array([[[1.0, 3.0], [0.0, 8.0]]])
    scale, offset, mean, variance = np.array([[2.0, 1], [0, 1], [1, 0], [4, 16]])
    inputs = (x, scale, offset, mean, variance)
    results = nn.fused_batch_norm(*inputs, axis=1, momentum=0.5, epsilon=0)
    assert [each.tolist() for each in results] == [[[[-2, 2], [0, 2]]], [1.5, 2], [3, 24]]
    results = nn.fused_batch_norm(*inputs, axis=1, training=False, epsilon=0)
    assert [each.tolist() for each in results] == [[[[0, 2], [1, 3]]], [1, 0], [4, 16]]


def test_fake_quantisation_passes_gradients_straight_through():
    sd = SameDiff()
    x = sd.var("x", np.array([[-3.0], [0.4], [5], [6]]))
    low, high = sd.var("low", np.array([-1.0])), sd.var("high", np.array([1.0]))
    y = nn.fake_quant_with_min_max_vars_per_channel(x, low, high, num_bits=2, narrow_range=True)
    results = sd.function([], [y, *sd.grad(y, [x, low, high])])()
    assert [each.ravel().tolist() for each in results] == [[-1, 0, 1, 1], [0, 1, 0, 0], [1], [2]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.pad(x, 1, "mirror"), "mode must be one of"),
        (lambda x: nn.pad(x, (1, 1, 1, 1)), "pair, or 2 of them"),
        (lambda x: nn.pad(x, -2), "cannot crop 4 from a size of 2"),
        (lambda x: nn.pad(x[:0], 1, "edge"), "axis 0 is empty"),
        (lambda x: nn.pad(x, 1, constant=x), "must be a scalar"),
        (lambda x: nn.bias_add(x, x[0], axis=0), r"must have the shape \(2,\)"),
        (lambda x: nn.fused_batch_norm(x, x[0], x[0], training=False), "give both"),
        (lambda x: nn.fake_quant_with_min_max_vars_per_channel(x, x[0], -x[0]), "greater than"),
        (lambda x: nn.multi_head_dot_product_attention(*[x] * 7), r"\(heads, inputs, outputs\)"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        call(np.ones((2, 3)))
