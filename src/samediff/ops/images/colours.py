"""Colour spaces and adjustments.

Args:
    images: Floating pixels, with three channels in the last axis.

Returns:
    Pixels in the shape and dtype of `images`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import BOOL, FLOATS
from samediff.core.errors import DTypeError
from samediff.graph_api.promotion import to_float, widen
from samediff.graph_api.registry import op
from samediff.ops.images.layout import check_shape, columns
from samediff.ops.reductions import average
from samediff.primitives import Value

# A row for each input channel. These are TensorFlow's roundings, which trained models have seen.
_RGB_TO_GREY = ((0.2989,), (0.587,), (0.114,))
_RGB_TO_YIQ = (
    (0.299, 0.59590059, 0.2115),
    (0.587, -0.27455667, -0.52273617),
    (0.114, -0.32134392, 0.31119955),
)
_YIQ_TO_RGB = (
    (1, 1, 1),
    (0.95598634, -0.27201283, -1.10674021),
    (0.6208248, -0.64720424, 1.70423049),
)
_RGB_TO_YUV = (
    (0.299, -0.14714119, 0.61497538),
    (0.587, -0.28886916, -0.51496512),
    (0.114, 0.43601035, -0.10001026),
)
_YUV_TO_RGB = ((1, 1, 1), (0, -0.394642334, 2.03206185), (1.13988303, -0.58062185, 0))


def _intensities(images: Value) -> Value:
    """Floats to compute on, for an op that commutes with scaling and so can take integers."""
    if images.dtype == BOOL:
        raise DTypeError("the images must be floating or integers, got bool")
    return widen(to_float(images))


def _cast_like(images: Value, result: Value) -> Value:
    """The result in the images' dtype. Integers are rounded, and saturate."""
    return p.cast(result if images.dtype in FLOATS else p.rint(result), images.dtype)


def _floating(images: Value) -> Value:
    if images.dtype not in FLOATS:
        raise DTypeError(f"the images must be floating, got {images.dtype}; scale them to [0, 1]")
    return widen(images)


def _channels(x: Value) -> list[Value]:
    check_shape(x, "the images", "...", 3)
    return columns(x, 3)


def _mixed(x: Value, matrix: Sequence[Sequence[float]]) -> Value:
    first, second, third = (
        channel * p.constant(np.array(row), x.dtype)
        for channel, row in zip(_channels(x), matrix, strict=True)
    )
    return first + second + third


@op("rgb_to_grs", "rgb_to_grayscale")
def rgb_to_grayscale(images: Value) -> Value:
    """Convert RGB pixels to their luma.

    Args:
        images: Floats or integers, with three channels in the last axis.

    Returns:
        Pixels with one channel, in the dtype of `images`. Integers are rounded.
    """
    return _cast_like(images, _mixed(_intensities(images), _RGB_TO_GREY))


@op("rgb_to_yiq")
def rgb_to_yiq(images: Value) -> Value:
    """RGB pixels as NTSC's luma and two chroma channels."""
    return _cast_like(images, _mixed(_floating(images), _RGB_TO_YIQ))


@op("yiq_to_rgb")
def yiq_to_rgb(images: Value) -> Value:
    """The inverse of `rgb_to_yiq`. The result is not clipped."""
    return _cast_like(images, _mixed(_floating(images), _YIQ_TO_RGB))


@op("rgb_to_yuv")
def rgb_to_yuv(images: Value) -> Value:
    """RGB pixels as PAL's luma and two chroma channels."""
    return _cast_like(images, _mixed(_floating(images), _RGB_TO_YUV))


@op("yuv_to_rgb")
def yuv_to_rgb(images: Value) -> Value:
    """The inverse of `rgb_to_yuv`. The result is not clipped."""
    return _cast_like(images, _mixed(_floating(images), _YUV_TO_RGB))


def _quotient_where(defined: Value, x: Value, y: Value) -> Value:
    return p.select(defined, x / p.select(defined, y, 1), 0)


def _hue_chroma_and_brightest(x: Value) -> tuple[Value, Value, Value]:
    """The hue, the chroma and the brightest channel. The hue is from -1/6 to 5/6, and 0 for grey.

    Where channels tie, the gradient is that of the sector that starts there, as in
    `_deficits`.
    """
    red, green, blue = _channels(x)

    def with_gradient_of(extreme: Value, channel: Value) -> Value:
        return p.custom_vjp(extreme, [channel], lambda grad, out, channel: [grad])

    red_leads, green_leads = (red > green) & (red >= blue), (green >= red) & (green > blue)
    blue_trails, red_trails = (blue <= green) & (blue < red), (red <= blue) & (red < green)
    brightest = with_gradient_of(
        p.maximum(p.maximum(red, green), blue),
        p.select(red_leads, red, p.select(green_leads, green, blue)),
    )
    darkest = with_gradient_of(
        p.minimum(p.minimum(red, green), blue),
        p.select(blue_trails, blue, p.select(red_trails, red, green)),
    )
    chroma = brightest - darkest
    difference = p.select(red_leads, green - blue, p.select(green_leads, blue - red, red - green))
    primary = p.select(red_leads, 0, p.select(green_leads, p.constant(2, x.dtype), 4))
    coloured = ~p.equal(chroma, 0)
    hue = p.select(coloured, (primary + _quotient_where(coloured, difference, chroma)) / 6, 0)
    return hue, chroma, brightest


def _deficits(hue: Value) -> Value:
    """How far red, green and blue lie below the brightest of them, as fractions of the chroma."""
    # Each is a trapezoid over six sectors. All three take a corner's gradient from the same side,
    # so that the derivative of a round trip is right at pure colours too.
    sixths = (hue - p.floor(hue)) * 6
    sector = p.floor(sixths)
    part = sixths - sector
    rotated = sector + p.constant(np.array([5, 3, 1]), hue.dtype)
    phase = p.select(rotated >= 6, rotated - 6, rotated)
    return p.select(phase >= 4, 0, p.select(phase < 1, part, p.select(phase < 3, 1, 1 - part)))


@op("rgb_to_hsv", tensorflow="RGBToHSV")
def rgb_to_hsv(images: Value) -> Value:
    """RGB pixels as hue, saturation and value, all from 0 to 1. Grey has hue 0."""
    x = _floating(images)
    hue, chroma, brightest = _hue_chroma_and_brightest(x)
    saturation = _quotient_where(~(brightest <= 0), chroma, brightest)
    return _cast_like(images, p.concat([hue - p.floor(hue), saturation, brightest], x.ndim - 1))


@op("hsv_to_rgb", tensorflow="HSVToRGB")
def hsv_to_rgb(images: Value) -> Value:
    """The inverse of `rgb_to_hsv`. The hue wraps around, with a period of 1."""
    hue, saturation, value = _channels(_floating(images))
    return _cast_like(images, value * (1 - saturation * _deficits(hue)))


def _for_each_pixel(amount: Value, x: Value) -> Value:
    return p.broadcast_to(p.cast(amount, x.dtype), (*x.shape[:-1], 1))


@op("adjust_hue", tensorflow="AdjustHue")
def adjust_hue(images: Value, delta: Value) -> Value:
    """Rotate the hue of RGB pixels.

    Args:
        images: Floats or integers, with three channels in the last axis.
        delta: The rotation, where 1 is a full circle. It broadcasts to the images with one channel.
    """
    x = _intensities(images)
    hue, chroma, brightest = _hue_chroma_and_brightest(x)
    return _cast_like(images, brightest - chroma * _deficits(hue + _for_each_pixel(delta, x)))


@op("adjust_saturation", tensorflow="AdjustSaturation")
def adjust_saturation(images: Value, factor: Value) -> Value:
    """Multiply the saturation of RGB pixels, limiting it to 1.

    Args:
        images: Floats or integers, with three channels in the last axis.
        factor: The multiplier, which broadcasts to the images with one channel.
    """
    # Hue and value stay, so each channel's distance from the brightest is scaled alike.
    x = _intensities(images)
    _, chroma, brightest = _hue_chroma_and_brightest(x)
    wanted = _for_each_pixel(factor, x)
    wanted = p.select((wanted < 0) | (brightest < 0), 0, wanted)
    full = (wanted * chroma > brightest) & (brightest >= 0)
    scale = p.select(full, _quotient_where(full, brightest, chroma), wanted)
    return _cast_like(images, brightest - (brightest - x) * scale)


@op("adjust_contrast_v2", "adjust_contrast", tensorflow=("AdjustContrastv2", "AdjustContrast"))
def adjust_contrast(images: Value, factor: Value) -> Value:
    """(images - mean) * factor + mean, with a mean for each channel of each image.

    Args:
        images: Floats or integers, of shape (..., height, width, channels).
        factor: The multiplier, which broadcasts to the images.
    """
    check_shape(images, "the images", "...", "height", "width", "channels")
    x = _intensities(images)
    mean = average(x, [x.ndim - 3, x.ndim - 2])
    return _cast_like(images, (x - mean) * p.broadcast_to(p.cast(factor, x.dtype), x.shape) + mean)
