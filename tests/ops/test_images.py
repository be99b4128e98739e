"""The modes, extreme inputs and errors of the image ops."""

import colorsys
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from op_cases.images import IMAGES, RIVALS, adjusted, crops, each_pixel, outlined

import samediff
from samediff import SameDiff, image

# Black, white, greys, pure colours and every other kind of tie.
TIES = np.array(list(itertools.product([0.0, 0.5, 1.0], repeat=3)))


def keys(a):
    return lambda x: np.polyval([a + 2, -a - 3, 0, 1] if x < 1 else [a, -5 * a, 8 * a, -4 * a], x)


def mitchell(x):
    return np.polyval([21, -36, 0, 16] if x < 1 else [-7, 36, -60, 32], x) / 18


KERNELS = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, keys(-0.5)),
    "lanczos3": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
    "lanczos5": (5, lambda x: np.sinc(x) * np.sinc(x / 5)),
    "gaussian": (1.5, lambda x: math.exp(-2 * x * x)),
    "mitchellcubic": (2, mitchell),
}


def resize_matrix(old, new, method, coordinates, antialias):
    half = Fraction(1, 2)
    aligned = coordinates == "align_corners" and new > 1
    scale = Fraction(old - 1, new - 1) if aligned else Fraction(old, new)
    matrix = np.zeros((new, old))
    for i, j in itertools.product(range(new), range(-6 * old, 7 * old)):
        centre = (i + half) * scale - half if coordinates == "half_pixel" else i * scale
        if method == "nearest":
            weight = j == math.floor(centre + (coordinates != "asymmetric") * half)
        elif method == "area":
            weight = max(0, min((i + 1) * scale, j + 1) - max(i * scale, j)) if scale else 1
        else:
            radius, kernel = KERNELS[method]
            distance = abs(j - centre) / (max(scale, 1) if antialias else 1)
            if method == "bicubic" and coordinates != "half_pixel" and not antialias:
                kernel = keys(-0.75)
            elif not 0 <= j < old:
                continue
            weight = kernel(float(distance)) if distance < radius else 0
        matrix[i, np.clip(j, 0, old - 1)] += weight
    return matrix / matrix.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("method", "coordinates", "antialias"),
    [
        *itertools.product(
            ["nearest", "bicubic"], ["half_pixel", "align_corners", "asymmetric"], [False]
        ),
        *((method, "half_pixel", True) for method in [*KERNELS, "area"]),
        ("area", "align_corners", False),
        ("bilinear", "align_corners", True),
        ("lanczos3", "asymmetric", False),
    ],
)
def test_resize_and_its_gradient_at_dynamic_sizes(method, coordinates, antialias):
    sd = SameDiff()
    x, like = (sd.placeholder(name, "float64", (None, None, 1)) for name in ("x", "like"))
    settings = {"method": method, "coordinates": coordinates, "antialias": antialias}
    y = image.image_resize(x, samediff.shape(like)[:2], **settings)
    function = sd.function([x, like], [y, *sd.grad(y * like, [x])])
    numbers = np.random.default_rng(0)
    for old, new in [((7, 3), (3, 8)), ((1, 6), (4, 1)), ((4, 10), (4, 2))]:
        pixels, weights = numbers.random(old), numbers.random(new)
        rows, columns = (resize_matrix(*pair, **settings) for pair in zip(old, new, strict=True))
        resized, gradient = function(pixels[..., None], weights[..., None])
        np.testing.assert_allclose(resized[..., 0], rows @ pixels @ columns.T, atol=1e-13)
        np.testing.assert_allclose(gradient[..., 0], rows.T @ weights @ columns, atol=1e-13)


def test_resize_dtypes_and_infinities():
    x = np.array([[[0], [100]]], np.uint8)
    resized = image.image_resize(x, (1, 4))
    assert (resized.dtype, resized.ravel().tolist()) == ("float32", [0, 25, 75, 100])
    assert image.image_resize(x, (1, 4), method="nearest").dtype == "uint8"
    spiked = np.array([[[1.0], [np.inf], [2.0]]])
    np.testing.assert_array_equal(image.image_resize(spiked, (1, 3), method="lanczos3"), spiked)


def test_resize_preserves_the_aspect_ratio():
    for old, new in [((4, 8), (5, 10)), ((8, 2), (10, 2)), ((20, 7), (10, 4)), ((2, 90), (1, 10))]:
        resized = image.image_resize(np.ones((*old, 1)), (10, 10), preserve_aspect_ratio=True)
        np.testing.assert_allclose(resized, np.ones((*new, 1)), strict=True)


@pytest.mark.parametrize("shape", [(2,), (None,), None])
def test_a_size_may_be_fed(shape):
    sd = SameDiff()
    size = sd.placeholder("size", "int32", shape)
    resized, cropped = image.image_resize(IMAGES, size), image.random_crop(IMAGES[0, ..., 0], size)
    assert [x.shape for x in sd.function([size], [resized, cropped])([3, 2])] == [
        (2, 3, 2, 2),
        (3, 2),
    ]


def test_colours_at_ties():
    hsv = image.rgb_to_hsv(TIES)
    np.testing.assert_allclose(hsv, each_pixel(colorsys.rgb_to_hsv, TIES), atol=1e-15)
    np.testing.assert_allclose(image.hsv_to_rgb(hsv), TIES, atol=1e-15)
    for amount in (-1e-20, -0.5, 0.25, 7.0):
        turned, scaled = image.adjust_hue(TIES, amount), image.adjust_saturation(TIES, amount)
        np.testing.assert_allclose(turned, adjusted(TIES, delta=amount), atol=1e-14)
        np.testing.assert_allclose(scaled, adjusted(TIES, factor=amount), atol=1e-14)


def test_colour_gradients_at_ties():
    sd = SameDiff()
    x, weights = sd.var("x", TIES), np.array([1.0, 2.0, 4.0])
    round_trip = image.hsv_to_rgb(image.rgb_to_hsv(x))
    grads = [sd.grad(y * weights, [x])[0] for y in (round_trip, image.adjust_saturation(x, 1))]
    through_hsv, unchanged = sd.function([], grads)()
    assert np.isfinite(through_hsv).all()
    np.testing.assert_allclose(through_hsv[np.ptp(TIES, axis=1) > 0] - weights, 0, atol=1e-14)
    np.testing.assert_allclose(unchanged - weights, 0, atol=1e-14)


def test_integer_images_are_rounded_and_saturate():
    x = np.array([[[255, 255, 255], [10, 200, 31]]], np.uint8)
    assert image.rgb_to_grayscale(x).ravel().tolist() == [255, 124]
    assert image.adjust_contrast(x, 2).tolist() == [[[255, 255, 255], [0, 172, 0]]]


@pytest.mark.parametrize(("method", "order"), [("bilinear", 1), ("nearest", 0)])
@pytest.mark.parametrize("size", [(1, 1), (4, 6)])
def test_crops_at_and_beyond_the_border(method, order, size):
    boxes, indices = np.array([[0, 0, 1, 1], [1, 1, 0, 0], [-0.9, 0.3, 0.8, 2]]), [0, 1, 1]
    got = image.crop_and_resize(IMAGES, boxes, indices, size, method=method, extrapolation_value=9)
    np.testing.assert_allclose(got, crops(IMAGES, boxes, indices, size, order, 9), atol=1e-14)
    assert not image.crop_and_resize(IMAGES, [[np.nan, 0, np.inf, 1]], [0], size).any()


def test_random_crop_reaches_every_position():
    samediff.random.seed(0)
    x = np.arange(12).reshape(3, 4)
    assert {image.random_crop(x, (2, 2))[0, 0] for _ in range(100)} == {0, 1, 2, 4, 5, 6}


def test_default_colors_and_no_boxes():
    blank, boxes = np.zeros((1, 4, 4, 3), np.uint8), np.array([[[0, 0, 1, 1], [0, 0, 0.5, 2]]])
    expected = outlined(blank, boxes, np.array([[255, 255, 0], [0, 0, 255]]))
    np.testing.assert_array_equal(image.draw_bounding_boxes(blank, boxes), expected, strict=True)
    assert not image.draw_bounding_boxes(blank, boxes[:, :0]).any()


def test_suppression_limits_and_ties():
    def kept(scores, *settings):
        return image.non_max_suppression(RIVALS, scores, *settings).tolist()

    assert kept([1.0, 1.0, 1.0, 1.0]) == [0, 2, 3]
    assert kept([1.0, np.nan, 3.0, 4.0], 9, 0.3) == [3, 2]
    assert kept([1.0, 2.0, 3.0, 4.0], 3, 1) == [3, 2, 1]
    assert kept([1.0, 2.0, 3.0, 4.0], None, 1, 3) == [3]
    assert kept([1.0, 2.0, 3.0, 4.0], 0) == []


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: image.rgb_to_hsv(IMAGES), r"must have shape \(..., 3\)"),
        (lambda: image.rgb_to_yuv([1, 2, 3]), "must be floating"),
        (lambda: image.image_resize(IMAGES, (0, 2)), "positive height and width"),
        (lambda: image.image_resize(IMAGES[:, :0], (2, 2)), "no pixels"),
        (lambda: image.image_resize(IMAGES, (2, 2), method="cubic"), "method must be one of"),
        (lambda: image.crop_and_resize(IMAGES, RIVALS[:1], [2], (2, 2)), "out of range"),
        (lambda: image.crop_and_resize(IMAGES[:0], RIVALS[:1], [0], (2, 2)), "out of range"),
        (lambda: image.random_crop(TIES, (2, 4)), "cannot crop"),
        (lambda: image.draw_bounding_boxes(IMAGES, np.ones((2, 1, 4)), [[1.0]]), "2 or more"),
        (lambda: image.non_max_suppression(RIVALS, [1.0] * 4, 2, 1.5), "from 0 to 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(samediff.SameDiffError, match=message):
        call()
