"""Depthwise convolution and pooling in their own kernel, against NumPy."""

import numpy as np
import pytest
from guard_pages import SIDES, guard_pages
from numpy.lib.stride_tricks import sliding_window_view

from samediff import SameDiff, cnn


def taps_of(x, kernel, stride, dilation, padding, fill):
    """The windows of NCHW images, as (N, C, rows, columns, kH, kW)."""
    padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), *padding], constant_values=fill)
    spans = [(k - 1) * dilation + 1 for k in kernel]
    view = sliding_window_view(padded, spans, (2, 3))
    return view[:, :, ::stride, ::stride, ::dilation, ::dilation]


def expected(kind, x, weights, kernel, *geometry):
    if kind == "max":
        return taps_of(x, kernel, *geometry, -np.inf).max((4, 5))
    taps = taps_of(x, kernel, *geometry, 0)
    if kind == "mean":
        return taps.sum((4, 5)) / taps_of(np.ones_like(x), kernel, *geometry, 0).sum((4, 5))
    with np.errstate(invalid="ignore"):
        total = np.einsum("ncijhw,hwcm->ncmij", taps, weights)
    return np.maximum(total.reshape(len(x), taps.shape[1] * weights.shape[3], *taps.shape[2:4]), 0)


def check(kind, layout, shapes, kernel, stride, dilation, padding, dtype="float32", multiplier=1):
    """With several shapes, all sizes but the channels are symbolic."""
    numbers, order = np.random.default_rng(0), ["NCHW".index(x) for x in layout]
    channels = shapes[0][1]
    declared = shapes[0] if len(shapes) == 1 else ("n", channels, "h", "w")
    weights = numbers.standard_normal((*kernel, channels, multiplier)).astype(dtype)
    # Even where it meets only padding, this gives NaN.
    weights[0, 0, -1] = np.inf
    sd = SameDiff(backend="cpu")
    x = sd.placeholder("x", dtype, [declared[axis] for axis in order])
    settings = {"stride": stride, "dilation": dilation, "padding": padding, "data_format": layout}
    if kind == "depthwise":
        y = np.maximum(cnn.depth_wise_conv2d(x, sd.var("w", weights), **settings), 0)
    else:
        y = (cnn.max_pooling2d if kind == "max" else cnn.avg_pooling2d)(x, kernel, **settings)
    function = sd.function([x], [y])
    for shape in shapes:
        images = numbers.standard_normal(shape).astype(dtype) - (kind == "max")
        images[:, 0, -1:, -1:] = np.nan
        wanted = expected(kind, images, weights, kernel, stride, dilation, padding)
        for side in SIDES:
            with guard_pages(side):
                (found,) = function(images.transpose(order))
            np.testing.assert_allclose(found, wanted.transpose(order), rtol=1e-5, atol=1e-5)
    return function.explain(images.transpose(order))


SAME_3, UNEVEN = [(1, 1), (1, 1)], [(2, 0), (1, 3)]
CHANGING = [(2, 19, 12, 21), (1, 19, 3, 2), (0, 19, 9, 9), (1, 19, 5, 37)]


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    "case",
    [
        ("depthwise", [(2, 16, 14, 14)], (3, 3), 1, 1, SAME_3),
        ("depthwise", CHANGING, (3, 3), 2, 1, SAME_3),
        ("depthwise", [(1, 131, 9, 11)], (7, 7), 1, 1, [(3, 3), (3, 3)]),
        ("depthwise", CHANGING, (2, 3), 3, 2, UNEVEN, "float64", 2),
        ("depthwise", [(2, 3, 8, 20)], (3, 2), 1, 1, [(0, 0), (0, 0)], "float32", 9),
        ("depthwise", [(1, 10, 1, 150)], (1, 31), 1, 1, [(0, 0), (15, 15)]),
        ("max", CHANGING, (5, 5), 1, 1, [(2, 2), (2, 2)]),
        ("max", [(1, 5, 17, 32)], (3, 3), 2, 1, SAME_3, "float64"),
        ("mean", CHANGING, (3, 4), 2, 1, UNEVEN),
    ],
)
def test_windows_match_numpy_without_a_padded_or_transposed_copy(case, layout):
    kind, *rest = case
    assert "window [" in check(kind, layout, *rest)
