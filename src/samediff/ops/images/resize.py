"""`image_resize`: where the output pixels lie, and which input pixels each one reads.

Positions are integers over a common denominator, so no rounding decides which pixels are read.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

from samediff import primitives as p
from samediff.core.dtypes import FLOAT64, working_type
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Sizes, require_literal
from samediff.ops.images import resampling
from samediff.ops.images.layout import check_has_pixels, interpolated_type, read_height_and_width
from samediff.primitives import Value
from samediff.shapes import sizes
from samediff.shapes.sizes import Size

Method: TypeAlias = Literal[
    "nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian", "mitchellcubic"
]
Coordinates: TypeAlias = Literal["half_pixel", "align_corners", "asymmetric"]

_FILTERS = {
    "bilinear": resampling.TRIANGLE,
    "bicubic": resampling.keys_cubic(-0.5),
    "lanczos3": resampling.lanczos(3),
    "lanczos5": resampling.lanczos(5),
    "gaussian": resampling.GAUSSIAN,
    "mitchellcubic": resampling.MITCHELL_CUBIC,
}


@dataclass(frozen=True)
class _Axis:
    """Output pixels lie `step / unit` input pixels apart."""

    old: Size
    new: Size
    coordinates: Coordinates

    @property
    def step(self) -> Size:
        aligned = self.coordinates == "align_corners"
        return self.old - sizes.minimum(self.new - 1, 1) if aligned else self.old

    @property
    def unit(self) -> Size:
        return sizes.maximum(self.new - 1, 1) if self.coordinates == "align_corners" else self.new

    def centres(self) -> Value:
        """A column with the input position of each output pixel, times 2 unit."""
        offset = self.step - self.unit if self.coordinates == "half_pixel" else 0
        return self.outputs() * p.from_sizes(2 * self.step) + p.from_sizes(offset)

    def outputs(self) -> Value:
        return p.reshape(p.iota(self.new), (self.new, 1))

    def clamped(self, pixels: Value) -> Value:
        return p.minimum(p.maximum(pixels, 0), p.from_sizes(self.old - 1))


def _nearest_pixels(axis: _Axis) -> Value:
    half = 0 if axis.coordinates == "asymmetric" else axis.unit
    pixels = p.floor_div(axis.centres() + p.from_sizes(half), p.from_sizes(2 * axis.unit))
    return p.reshape(axis.clamped(pixels), (axis.new,))


def _area_taps(axis: _Axis) -> tuple[Value, Value]:
    """The pixels under each output pixel, and how much of each it covers."""
    span = sizes.maximum(axis.step, 1)
    step, unit = p.from_sizes(span), p.from_sizes(axis.unit)
    start = axis.outputs() * step
    pixels = p.floor_div(start, unit) + p.iota(sizes.ceil_div(span, axis.unit) + 1)
    overlap = p.minimum(start + step, (pixels + 1) * unit) - p.maximum(start, pixels * unit)
    return pixels, p.cast(p.maximum(overlap, 0), FLOAT64)


def _filter_taps(axis: _Axis, method: Method, antialias: bool) -> tuple[Value, Value]:
    """The pixels within the filter's radius of each output pixel, and their weights."""
    repeats_edge = method == "bicubic" and axis.coordinates != "half_pixel" and not antialias
    kernel = resampling.keys_cubic(-0.75) if repeats_edge else _FILTERS[method]
    spacing = sizes.maximum(axis.step, axis.unit) if antialias else axis.unit
    count = sizes.ceil_div(kernel.width * spacing, axis.unit) if antialias else kernel.width
    pixel, radius = p.from_sizes(2 * axis.unit), p.from_sizes(kernel.width * spacing)
    centres = axis.centres()
    pixels = p.floor_div(centres - radius, pixel) + 1 + p.iota(count)
    distance = p.absolute(pixels * pixel - centres)
    is_tap = distance < radius
    if not repeats_edge:
        is_tap = is_tap & p.equal(pixels, axis.clamped(pixels))
    scaled = p.cast(distance, FLOAT64) / p.cast(p.from_sizes(2 * spacing), FLOAT64)
    return pixels, p.select(is_tap, kernel.weight(scaled), 0)


def _resampled(x: Value, along: int, axis: _Axis, method: Method, antialias: bool) -> Value:
    if method == "nearest":
        return p.gather(x, _nearest_pixels(axis), along)
    pixels, weights = (
        _area_taps(axis) if method == "area" else _filter_taps(axis, method, antialias)
    )
    weights = p.cast(resampling.normalised(weights), x.dtype)
    return resampling.sum_taps(x, axis.clamped(pixels), weights, along, x.ndim)


def _rounded_quotient(a: Size, b: Size) -> Size:
    """a / b to the nearest integer, and to the even one in a tie."""
    up = (2 * a + b) // (2 * b)
    is_tie = 1 - sizes.minimum((2 * a + b) % (2 * b), 1)
    return up - is_tie * (up % 2)


def _fit_within(limit: Size, old: Size, other_limit: Size, other_old: Size) -> Size:
    """One side of the largest image of the old proportions within the limits."""
    return sizes.maximum(sizes.minimum(limit, _rounded_quotient(old * other_limit, other_old)), 1)


@op("image_resize")
def image_resize(
    images: Value,
    size: Sizes,
    *,
    method: Method = "bilinear",
    antialias: bool = False,
    preserve_aspect_ratio: bool = False,
    coordinates: Coordinates = "half_pixel",
) -> Value:
    """Resamples images to a new height and width.

    Filter weights that fall outside the image are dropped, and the rest are scaled to sum to 1.
    "bicubic" is Keys's kernel with a = -0.5; but as in TensorFlow, with neither half pixels nor
    `antialias` it has a = -0.75 and repeats the edge.

    Args:
        images: A tensor of shape (..., height, width, channels).
        size: The new height and width.
        method: "nearest", "bilinear", "bicubic", "area", "lanczos3", "lanczos5", "gaussian" or
            "mitchellcubic".
        antialias: Whether to widen the filter when shrinking. It does not affect "nearest" or
            "area".
        preserve_aspect_ratio: Whether to give the largest image of the old proportions that fits
            within `size`.
        coordinates: Where output pixel i is sampled: at (i + 1/2) old / new - 1/2 for
            "half_pixel", at i (old - 1) / (new - 1) for "align_corners", and at i old / new for
            "asymmetric", where "nearest" rounds down.

    Returns:
        The resized images. "nearest" keeps the dtype, and the other methods give float32 for
        integers.

    Raises:
        ArgumentError: If `method` or `coordinates` is not one of those listed.

    Examples:
        >>> image = np.array([0.0, 4.0]).reshape(1, 2, 1)
        >>> samediff.image.image_resize(image, (1, 4)).ravel()
        array([0., 1., 3., 4.])
    """
    require_literal(method, Method, "method")
    require_literal(coordinates, Coordinates, "coordinates")
    check_has_pixels(images)
    (old_height, old_width), (height, width) = images.shape[-3:-1], read_height_and_width(size)
    if preserve_aspect_ratio:
        height, width = (
            _fit_within(height, old_height, width, old_width),
            _fit_within(width, old_width, height, old_height),
        )
    dtype = images.dtype if method == "nearest" else interpolated_type(images)
    x = p.cast(images, working_type(dtype))
    for along, new in ((x.ndim - 3, height), (x.ndim - 2, width)):
        x = _resampled(x, along, _Axis(x.shape[along], new, coordinates), method, antialias)
    return p.cast(x, dtype)
