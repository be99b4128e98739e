"""Cutting parts out of images."""

from __future__ import annotations

from typing import Literal

from samediff import primitives as p
from samediff.core.dtypes import FLOAT32, FLOAT64, INT64, UINT64, working_type
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Sizes, read_shape_of_rank
from samediff.ops.images.layout import (
    check_has_pixels,
    check_shape,
    columns,
    interpolated_type,
    read_height_and_width,
)
from samediff.ops.sampling.draws import draw_below, key_for
from samediff.primitives import Value
from samediff.shapes import guards
from samediff.shapes.sizes import Size


def _sample_positions(
    start: Value, stop: Value, count: Size, length: Size, exact: bool
) -> tuple[Value, Value]:
    """Even steps across each box in pixels, 0 where outside the image, and which are inside."""
    gaps, last = (p.cast(p.from_sizes(n - 1), FLOAT64) for n in (count, length))
    fraction = p.select(gaps > 0, p.cast(p.iota(count), FLOAT64) / gaps, 0.5)
    # Exact at both ends, so a box that touches the border is not taken to cross it.
    positions = (start * (1 - fraction) + stop * fraction) * last
    if not exact:
        first, final, end = (p.cast(v, FLOAT32) for v in (start, stop, last))
        step = (final - first) * end / p.cast(p.maximum(gaps, 1), FLOAT32)
        stepped = first * end + p.cast(p.iota(count), FLOAT32) * step
        positions = p.cast(p.select(gaps > 0, stepped, (first + final) * 0.5 * end), FLOAT64)
    inside = (positions >= 0) & (positions <= last)
    return p.select(inside, positions, 0), inside


@op("crop_and_resize", tensorflow="CropAndResize")
def crop_and_resize(
    images: Value,
    boxes: Value,
    box_indices: Value,
    size: Sizes,
    *,
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0.0,
    exact: bool = True,
) -> Value:
    """Cut boxes out of images, and resample each to one size.

    The result is differentiable in the images and in the boxes.

    Args:
        images: A tensor of shape (batch, height, width, channels).
        boxes: A row (y1, x1, y2, x2) for each box, where 0 and 1 are the centres of the first and
            last pixels. Corners in the other order flip the crop.
        box_indices: For each box, the position of its image in the batch.
        size: The height and width of a crop.
        method: "bilinear" or "nearest".
        extrapolation_value: The value of samples outside the image.
        exact: If false, positions are stepped in float32 as in TensorFlow, whose rounding can
            choose another nearest pixel, or push a sample on the border outside.

    Returns:
        A tensor of shape (boxes, *size, channels). Integer images give float32.
    """
    if method not in ("bilinear", "nearest"):
        raise ArgumentError(f"method must be 'bilinear' or 'nearest', got {method!r}")
    check_shape(images, "the images", "batch", "height", "width", "channels")
    check_has_pixels(images)
    check_shape(boxes, "the boxes", "boxes", 4)
    check_shape(box_indices, "the box indices", boxes.shape[0])
    (batch, height, width, channels), count = images.shape, boxes.shape[0]
    rows, across = read_height_and_width(size)
    dtype = interpolated_type(images)
    working = working_type(dtype)

    y1, x1, y2, x2 = columns(p.cast(boxes, FLOAT64), 4)
    y, y_inside = (
        p.reshape(v, (count, rows, 1)) for v in _sample_positions(y1, y2, rows, height, exact)
    )
    x, x_inside = (
        p.reshape(v, (count, 1, across)) for v in _sample_positions(x1, x2, across, width, exact)
    )
    image = p.reshape(p.valid_indices(box_indices, batch), (count, 1, 1))
    pixels = p.reshape(images, (batch * height * width, channels))

    def for_channels(value: Value) -> Value:
        return p.reshape(value, (*value.shape, 1))

    def read(row: Value, column: Value) -> Value:
        line = image * p.from_sizes(height) + p.cast(row, INT64)
        index = line * p.from_sizes(width) + p.cast(column, INT64)
        return p.cast(p.gather(pixels, index, 0), working)

    def between(before: Value, after: Value, position: Value) -> Value:
        fraction = for_channels(p.cast(position - p.floor(position), working))
        return before + (after - before) * fraction

    if method == "nearest":
        samples = read(p.floor(y + 0.5), p.floor(x + 0.5))
    else:
        top, bottom = (
            between(read(row, p.floor(x)), read(row, p.ceil(x)), x)
            for row in (p.floor(y), p.ceil(y))
        )
        samples = between(top, bottom, y)
    inside = for_channels(y_inside & x_inside)
    return p.cast(p.select(inside, samples, extrapolation_value), dtype)


@op("random_crop", tensorflow="RandomCrop")
def random_crop(x: Value, shape: Sizes, *, seed: Value | None = None) -> Value:
    """Cut a block out of x, at a uniformly random position.

    Args:
        shape: The shape of the block, with a size for every axis.

    Returns:
        The block.
    """
    wanted, key = read_shape_of_rank(shape, x.ndim), key_for(seed)
    if len(wanted) != x.ndim or not all(
        guards.at_most(new, old, assume=True) for new, old in zip(wanted, x.shape, strict=True)
    ):
        shapes = f"{guards.show_shape(tuple(wanted))} from {guards.show_shape(x.shape)}"
        raise ShapeError(f"cannot crop {shapes}")
    for axis, (new, old) in enumerate(zip(wanted, x.shape, strict=True)):
        if new != old:
            places = p.cast(p.from_sizes(old - new + 1), UINT64)
            start = p.cast(draw_below(key, p.constant(axis, INT64), places), INT64)
            x = p.gather(x, start + p.iota(new), axis)
    return x
