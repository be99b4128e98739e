"""Modes, extreme values and errors of the `cnn` namespace."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from op_cases.cnn import conv, deconv, first, last, pool

from samediff import ArgumentError, DTypeError, SameDiff, ShapeError, cnn


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def line(*values, dtype=float):
    return np.array(values, dtype).reshape(1, 1, -1)


def gradient(function, x, backend="cpu"):
    sd = SameDiff()
    given = sd.placeholder("x", x.dtype, x.shape)
    return sd.function([given], sd.grad(function(given), [given]), backend=backend)(x)[0]


@pytest.mark.parametrize(
    ("padding", "pads"),
    [("same", (1, 2)), ("same_lower", (2, 1)), ("causal", (3, 0)), ([(0, 5)], (0, 5)), (2, (2, 2))],
)
def test_padding_modes(padding, pads):
    x, w = normal(2, 3, 7), normal(4, 3, 2)
    assert_allclose(cnn.conv1d(x, w, stride=2, padding=padding), conv(x, w, stride=2, pads=[pads]))


@pytest.mark.parametrize(("groups", "inputs"), [(1, 6), (2, 3), (6, 1)])
def test_formats_and_groups(groups, inputs):
    x, w, b = normal(2, 6, 5, 4), normal(3, 2, inputs, 12), normal(12)
    formats = {"data_format": "NHWC", "weights_format": "OIHW"}
    got = cnn.conv2d(last(x), w.transpose(3, 2, 0, 1), b, padding=1, groups=groups, **formats)
    assert_allclose(first(got), conv(x, w, b, pads=[(1, 1)] * 2, groups=groups))


def test_transposed_convolution_is_the_gradient_of_convolution():
    x, w, y = normal(2, 3, 6, 9), normal(3, 2, 3, 4), normal(2, 4, 3, 3)
    settings = {"stride": (2, 3), "padding": "same"}
    expected = deconv(y, w, image=(6, 9), stride=(2, 3), pads=[(0, 1), (0, 0)])
    assert_allclose(cnn.deconv2d(y, w, **settings), expected)
    assert_allclose(gradient(lambda x: cnn.conv2d(x, w, **settings) * y, x), expected)


def test_causal_transposed_convolution_cuts_the_end():
    got = cnn.deconv1d(line(1, 10), np.arange(1.0, 4).reshape(3, 1, 1), stride=2, padding="causal")
    assert_array_equal(got, line(1, 2, 13, 20))


def test_a_network_is_native_and_compiles_once_for_all_sizes():
    sd = SameDiff()
    x = sd.placeholder("x", "float64", ("batch", 3, "height", "width"))
    w = sd.var("w", normal(3, 3, 3, 5))
    features = cnn.conv2d(x, w, padding="same")
    y = cnn.max_pooling2d(features, 3, stride=2, padding=1)
    assert features.shape == ("batch", 5, "height", "width")
    function = sd.function([x], [y, *sd.grad(y, [x, w])])
    for images in (normal(2, 3, 6, 19), normal(1, 3, 1, 1), normal(0, 3, 2, 5)):
        pads = [(1, 1)] * 2
        expected = pool(np.nanmax, conv(images, w.value, pads=pads), (3, 3), 2, pads)
        assert_allclose(function(images)[0], expected)
    assert "compilations: 1" in function.explain(images)
    assert "host steps: none" in function.explain(images)


def test_settings_may_be_tensors():
    sd = SameDiff()
    x, w = normal(1, 2, 4, 4), normal(2, 2, 2, 1)
    pads = sd.placeholder("pads", "int64", (2, 2))
    function = sd.function([pads], [cnn.conv2d(x, w, padding=pads)])
    for amounts in ([[0, 1], [2, 0]], [[1, 1], [0, 3]]):
        assert_allclose(function(np.array(amounts))[0], conv(x, w, pads=amounts))


def test_ceil_mode(backend):
    x, settings = line(1, 2, 3, 4, 5), {"ceil_mode": True, "backend": backend}
    assert_array_equal(cnn.max_pooling1d(x, 2, **settings), line(2, 4, 5))
    assert_array_equal(cnn.max_pooling1d(x, 6, stride=2, **settings), line(5))
    # A fourth window would start in the padding.
    assert_array_equal(cnn.max_pooling1d(x, 2, padding=1, **settings), line(1, 3, 5))
    padded = cnn.avg_pooling1d(x, 4, padding=1, count_include_pad=True, **settings)
    assert_array_equal(padded, line(6 / 4, 9 / 3))


def test_max_pooling_ignores_padding(backend):
    settings = {"stride": 1, "padding": 1}
    x = line(-5, -128, dtype="int8")
    assert_array_equal(cnn.max_pooling1d(x, 2, **settings, backend=backend), line(-5, -5, -128))
    grads = gradient(lambda x: cnn.max_pooling1d(x, 2, **settings), line(-np.inf), backend)
    assert_array_equal(grads, line(2))


def test_the_first_maximum_or_nan_takes_the_gradient(backend):
    x = line(3, 3, 1, np.nan, np.inf, np.inf)
    assert_array_equal(cnn.max_pooling1d(x, 2, backend=backend), line(3, np.nan, np.inf))
    grads = gradient(lambda x: cnn.max_pooling1d(x, 2), x, backend)
    assert_array_equal(grads, line(1, 0, 0, 1, 1, 0))


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_argmax_indexes_the_flattened_input(data_format):
    x, settings = normal(2, 3, 4, 5), {"padding": "same", "data_format": data_format}
    values, index = cnn.max_pool_with_argmax(x, 2, include_batch_in_index=True, **settings)
    assert_array_equal(values, cnn.max_pooling2d(x, 2, **settings))
    assert_array_equal(x.ravel()[index], values)


def test_windows_of_padding_alone():
    x, settings = np.ones((1, 1, 1, 1)), {"padding": [0, (1, 0)]}
    values, index = cnn.max_pool_with_argmax(x, 1, **settings)
    assert (values.ravel().tolist(), index.ravel().tolist()) == ([-np.inf, 1], [-1, 0])
    assert cnn.avg_pooling2d(x, 1, **settings).ravel().tolist() == [0, 1]


def test_only_the_result_has_to_fit_the_dtype():
    huge = np.float32(3e38)
    assert cnn.avg_pooling1d(line(huge, huge, dtype="float32"), 2) == huge
    x = np.array([[3e30, 4e30]], "float32")
    assert_allclose(cnn.local_response_normalization(x, 1), [[0.6, 0.8]], rtol=1e-6)
    grads = gradient(lambda x: cnn.local_response_normalization(x, 1), x)
    assert_allclose(grads, [[0.032e-30, -0.024e-30]], rtol=1e-5)


def test_overlapping_half_floats_are_added_in_float32(backend):
    ones = np.ones((1, 1, 600, 1, 600, 1), "bfloat16")
    assert cnn.col2im(ones, (1199, 1), backend=backend)[0, 0, 599, 0] == 600


def test_steps_far_beyond_the_image():
    x, w = normal(1, 2, 3, 3), normal(1, 1, 2, 2)
    got = cnn.conv2d(x, w, stride=2**40, dilation=2**40)
    assert_allclose(got, conv(x[..., :1, :1], w, pads=[(0, 0)] * 2))


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_blocks_in_column_row_depth_order(data_format):
    x = normal(2, 3, 4, 6)
    packed = x.reshape(2, 3, 2, 2, 3, 2).transpose(0, 1, 3, 5, 2, 4).reshape(2, 12, 2, 3)
    if data_format == "NHWC":
        x, packed = last(x), last(packed)
    assert_array_equal(cnn.space_to_depth(x, 2, mode="CRD", data_format=data_format), packed)
    assert_array_equal(cnn.depth_to_space(packed, 2, mode="CRD", data_format=data_format), x)


X, W = np.ones((1, 4, 3, 3)), np.ones((2, 2, 4, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cnn.conv2d(X[0], W), ShapeError, r"4 axes \(NCHW\)"),
        (lambda: cnn.conv2d(X, W, data_format="NHWC"), ShapeError, "3 channels, but .* take 4"),
        (lambda: cnn.conv2d(X, W, data_format="CHWN"), ArgumentError, "data_format"),
        (lambda: cnn.conv2d(X, W, weights_format="HWII"), ArgumentError, "weights_format"),
        (lambda: cnn.conv2d(X, W, np.ones(4)), ShapeError, r"bias must have the shape \(3,\)"),
        (lambda: cnn.conv2d(X, W[:, :, :2], groups=2), ShapeError, "3 output channels into 2"),
        (lambda: cnn.conv2d(X, W, groups=0), ArgumentError, "groups must be at least 1"),
        (lambda: cnn.conv2d(X, W, stride=0), ArgumentError, "stride must be at least 1"),
        (lambda: cnn.conv2d(X, W, stride=(1, 1, 1)), ArgumentError, "one integer or 2"),
        (lambda: cnn.conv2d(X, W, dilation=3), ShapeError, "spans 4 does not fit .* 3"),
        (lambda: cnn.conv2d(X, W, padding=-1), ArgumentError, "padding must be at least 0"),
        (lambda: cnn.conv2d(X, W, padding="full"), ArgumentError, "'full'"),
        (lambda: cnn.conv2d(X, W[:0]), ShapeError, "is empty"),
        (lambda: cnn.conv2d(X > 0, W > 0), DTypeError, "bool"),
        (lambda: cnn.separable_conv2d(X, W, W), ShapeError, "must be 1 x 1"),
        (lambda: cnn.deconv2d(X, W.swapaxes(2, 3), padding=3), ShapeError, "output size of -2"),
        (lambda: cnn.col2im(np.ones((1, 1, 2, 2, 3, 3)), 3), ShapeError, r"\(2, 2\) windows"),
        (lambda: cnn.local_response_normalization(X, beta="1"), ArgumentError, "must be numbers"),
        (lambda: cnn.space_to_depth(X, 2), ShapeError, "3, which is not a multiple of 2"),
        (lambda: cnn.batch_to_space(X, 1, crops=2), ShapeError, "cannot crop 4"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
