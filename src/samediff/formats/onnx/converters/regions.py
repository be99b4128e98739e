"""Sampling images at given points or in boxes, and choosing among boxes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from samediff.core.dtypes import FLOATS, INT64, working_type
from samediff.core.errors import FormatError, UnsupportedError
from samediff.formats.onnx.converters.operands import fixed_size, positions, sizes_in
from samediff.formats.onnx.converters.resizing import filter_weights
from samediff.formats.onnx.converters.windows import read_window
from samediff.formats.onnx.node import Converted, OnnxNode, converts
from samediff.formats.operands import choice, in_dtype, iota, rank_of, with_last_size
from samediff.graph_api import control
from samediff.graph_api.variable import Variable
from samediff.ops import arithmetic, creation, indexing, layers, logic, ordering, shapes
from samediff.ops.images.boxes import non_max_suppression


def _reflected(at: Any, size: Any, aligned: bool) -> Any:
    """Positions folded back at the centres of the outer pixels, or else at their edges."""
    low, span = (0, arithmetic.maximum(size - 1, 1)) if aligned else (-0.5, size)
    phase = (at - low) % (span * 2)
    return arithmetic.minimum(phase, span * 2 - phase) + low


def _taps(at: Any, size: Any, mode: str, padding: str, aligned: bool) -> tuple[Any, Any]:
    """For positions along one axis, pixels and their weights in a new last axis."""
    at = at[..., None]
    if mode == "nearest":
        pixels = arithmetic.rint(_reflected(at, size, aligned) if padding == "reflection" else at)
        weights = creation.ones_like(at)
    else:
        below = arithmetic.floor(at)
        if mode == "cubic":
            pixels = below + (iota(at, 4) - 1)
            weights = filter_weights(pixels - at, -0.75)
        else:
            pixels = below + iota(at, 2)
            weights = shapes.concat([below + 1 - at, at - below], -1)
        if padding == "reflection":
            pixels = _reflected(pixels, size, aligned)
    if padding == "zeros":
        weights = logic.where((pixels < 0) | (pixels >= size), 0, weights)
    return in_dtype(pixels, INT64).clip(0, size - 1), weights


def _pixel_rows(x: Variable) -> Variable:
    """Images as a matrix with a row of channels for each pixel."""
    batch, channels, *image = sizes_in(x)
    return x.transpose(0, *range(2, rank_of(x)), 1).reshape([batch * math.prod(image), channels])


def _sampled(
    x: Variable,
    points: list[Any],
    mode: str = "linear",
    padding: str = "zeros",
    aligned: bool = False,
) -> Any:
    """x at positions (batch, ...) along each image axis, as (batch, ..., channels)."""
    rows, weights = positions(points[0], 0), None
    # Each image axis adds an axis of taps.
    for axis, (at, size) in enumerate(zip(points, sizes_in(x)[2:], strict=True)):
        pixels, own = _taps(at[(..., *[None] * axis)], size, mode, padding, aligned)
        rows = rows[..., None] * size + pixels
        weights = own if weights is None else weights[..., None] * own
    factors = shapes.expand_dims(weights, -1)
    taps = logic.where(factors == 0, np.zeros((), x.dtype), indexing.gather(_pixel_rows(x), rows))
    tap_axes = list(range(-1 - len(points), -1))
    return shapes.squeeze(taps, tap_axes) if mode == "nearest" else (taps * factors).sum(tap_axes)


@converts("GridSample")
def _grid_sample(node: OnnxNode) -> Variable:
    x, grid = node.input(0), node.input(1)
    mode = choice(node, "mode", "linear", "nearest", "cubic", "bilinear", "bicubic")
    mode = mode.removeprefix("bi")
    padding = choice(node, "padding_mode", "zeros", "border", "reflection")
    aligned, rank = bool(node.take("align_corners", 0)), rank_of(x) - 2
    if x.dtype not in FLOATS and mode != "nearest":
        raise UnsupportedError(f"{x.dtype} can be sampled only by nearest neighbours")
    grid = with_last_size(grid, rank)
    if fixed_size(grid, -1) != rank:
        raise FormatError(f"a point of the grid must have {rank} coordinates")
    grid = in_dtype(grid, working_type(grid.dtype))
    points = []
    for axis, size in enumerate(sizes_in(x)[2:]):
        # The grid lists coordinates from the last axis on, each running from -1 to 1.
        unit = grid[..., rank - 1 - axis] + 1
        points.append(unit / 2 * (size - 1) if aligned else (unit * size - 1) / 2)
    result = _sampled(x, points, mode, padding, aligned)
    return in_dtype(result.transpose(0, rank + 1, *range(1, rank + 1)), x.dtype)


@converts("DeformConv")
def _deform_conv(node: OnnxNode) -> Variable:
    x, weights, offsets = map(node.input, range(3))
    bias, mask, rank = node.optional(3), node.optional(4), rank_of(x) - 2
    # The weights have this shape too.
    node.take("kernel_shape", None)
    window = read_window(node, rank)
    groups, sets = node.take("group", 1), node.take("offset_group", 1)
    (batch, channels, *image), (filters, inputs, *kernel) = sizes_in(x), sizes_in(weights)
    counts, dtype = sizes_in(offsets)[2:], working_type(x.dtype)
    # Each set of channels that shares offsets is sampled as an image of its own.
    shifts = in_dtype(offsets, dtype).reshape([batch * sets, *kernel, rank, *counts])
    points = []
    for axis, (before, _) in enumerate(window["padding"]):
        shift = shifts[(..., axis, *[slice(None)] * rank)]
        tap = positions(shift, 1 + axis) * window["dilation"][axis]
        start = positions(shift, 1 + rank + axis) * window["stride"][axis] - before
        points.append(shift + (start + tap))
    samples = _sampled(x.reshape([batch * sets, channels // sets, *image]), points)
    if mask is not None:
        samples = samples * mask.reshape([batch * sets, *kernel, *counts, 1])
    depth = inputs * math.prod(kernel)
    columns = samples.transpose(0, -1, *range(1, 2 * rank + 1))
    columns = columns.reshape([batch, groups, depth, math.prod(counts)])
    result = weights.reshape([groups, filters // groups, depth]) @ columns
    result = result.reshape([batch, filters, *counts])
    return in_dtype(result if bias is None else layers.bias_add(result, bias, 1), x.dtype)


def _bin_taps(start: Any, extent: Any, bins: int, samples: int, size: Any) -> tuple[Any, Any, Any]:
    """Pixels and weights as (boxes, bins, samples, 2), and which samples each box has."""
    start, step = start[:, None, None], (extent / bins)[:, None, None]
    count = creation.ones_like(step) * samples if samples > 0 else arithmetic.ceil(step)
    max_count = samples if samples > 0 else in_dtype(arithmetic.maximum(count.max(), 1), INT64)
    sample_index = iota(start, max_count, start.dtype)
    bin_starts = start + iota(start, bins)[:, None] * step
    at = bin_starts + (sample_index + 0.5) * step / arithmetic.maximum(count, 1)
    counted = sample_index < count
    inside = counted & (at >= -1) & (at <= size)
    at = at.clip(0, size - 1)[..., None]
    below = arithmetic.floor(at)
    weights = logic.where(inside[..., None], shapes.concat([below + 1 - at, at - below], -1), 0)
    pixels = arithmetic.minimum(in_dtype(below, INT64) + iota(start, 2), size - 1)
    return pixels, weights, counted


@converts("RoiAlign")
def _roi_align(node: OnnxNode) -> Variable:
    x, boxes, images = map(node.input, range(3))
    mode, samples = choice(node, "mode", "avg", "max"), node.take("sampling_ratio", 0)
    transform = choice(node, "coordinate_transformation_mode", "half_pixel", "output_half_pixel")
    centred = node.opset >= 16 and transform == "half_pixel"
    boxes = in_dtype(boxes, working_type(x.dtype)) * node.take("spatial_scale", 1.0) - 0.5 * centred
    extents = boxes[:, 2:] - boxes[:, :2]
    extents = extents if centred else arithmetic.maximum(extents, 1)
    height, width = shapes.size_at(x, 2), shapes.size_at(x, 3)
    down = _bin_taps(boxes[:, 1], extents[:, 1], node.take("output_height", 1), samples, height)
    across = _bin_taps(boxes[:, 0], extents[:, 0], node.take("output_width", 1), samples, width)
    # The axes are the box, (bin, sample, neighbour) down, the same across, and the channel.
    top, y_weights = (each[..., None, None, None] for each in down[:2])
    left, x_weights = (each[:, None, None, None] for each in across[:2])
    rows = (images[(..., *[None] * 6)] * height + top) * width + left
    taps = indexing.gather(_pixel_rows(x), rows) * (y_weights * x_weights)[..., None]
    counted_down = down[2][..., None, None, None, None, None]
    counted = counted_down & across[2][:, None, None, None, :, :, None, None]
    within = [2, 3, 5, 6]
    count = counted.sum(within)
    if mode == "avg":
        result = taps.sum(within) / arithmetic.maximum(count, 1)
    else:
        # The standard takes the greatest weighted neighbour, not the greatest sample.
        result = logic.where(count > 0, logic.where(counted, taps, -math.inf).max(within), 0)
    return in_dtype(result.transpose(0, 3, 1, 2), x.dtype)


@converts("NonMaxSuppression")
def _non_max_suppression(node: OnnxNode) -> Converted:
    boxes, scores = node.input(0), node.input(1)
    max_count, overlap, min_score = (
        default if (given := node.optional(position)) is None else given.reshape(())
        for position, default in ((2, 0), (3, 0.0), (4, -math.inf))
    )
    max_count = arithmetic.minimum(shapes.size_at(boxes, 1), max_count).clip(0)
    if node.take("center_point_box", 0):
        centres, halves = boxes[..., :2], boxes[..., 2:] / 2
        boxes = shapes.concat([centres - halves, centres + halves], -1)

    def of_image(_: None, image: list[Variable]) -> Any:
        def of_class(_: None, own: Variable) -> Any:
            kept = non_max_suppression(image[0], own, max_count, overlap, min_score, padded=True)
            return None, kept

        return control.scan(of_class, None, image[1])

    _, kept = control.scan(of_image, None, [boxes, scores])
    images, labels, ranks = shapes.unstack(ordering.nonzero(kept >= 0), num=3)
    return shapes.stack([images, labels, kept[images, labels, ranks]], 1)
