"""Bounding boxes, each given as (y1, x1, y2, x2).

Args:
    boxes: A matrix with a row (y1, x1, y2, x2) for each box. Either pair of opposite corners may
        describe a box.
    scores: A score for each box.
    max_output_size: The most boxes to keep; by default no limit.
    score_threshold: A box is dropped unless its score exceeds this.
"""

from __future__ import annotations

import math

import numpy as np

from samediff import primitives as p
from samediff.core.dtypes import FLOATS, INT64, DType, extremes
from samediff.core.errors import ArgumentError, ShapeError
from samediff.graph_api.promotion import to_float, widen
from samediff.graph_api.registry import op
from samediff.graph_api.settings import Sizes, read_size
from samediff.ops.images.layout import check_shape, columns
from samediff.primitives import Value
from samediff.primitives.suppression import suppress, suppress_softly
from samediff.shapes import guards
from samediff.shapes.sizes import Size

# Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia, in RGBA.
_PALETTE = np.column_stack(
    [
        [1, 0, 1, 0, 0.5, 0.5, 0.5, 0, 0, 1],
        [1, 0, 0, 1, 0, 0.5, 0, 0, 1, 0],
        [0, 1, 0, 0, 0.5, 0, 0, 0.5, 1, 1],
        np.ones(10),
    ]
)


def _scalar(setting: float | Value, dtype: DType, what: str) -> Value:
    if isinstance(setting, Value) and setting.ndim == 0:
        return p.cast(setting, dtype)
    if isinstance(setting, int | float):
        return p.constant(setting, dtype)
    raise ArgumentError(f"{what} must be one number, got {setting!r}")


@op(
    "non_max_suppression",
    tensorflow=("NonMaxSuppression", "NonMaxSuppressionV2", "NonMaxSuppressionV3"),
)
def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_size: Sizes | None = None,
    iou_threshold: float | Value = 0.5,
    score_threshold: float | Value = -math.inf,
    *,
    padded: bool = False,
) -> Value:
    """Greedily select boxes by falling score, dropping those that overlap a selected one.

    Of equal scores the first wins. It runs on the host.

    Args:
        iou_threshold: A box is dropped if its intersection over union with a kept box exceeds this.
        padded: Whether -1 fills the result up to the number of boxes. Its size is then fixed, so it
            can be used in a loop.

    Returns:
        The int64 indices of the kept boxes, by falling score.
    """
    boxes, scores, most = _candidates(boxes, scores, max_output_size)
    eligible = scores > _scalar(score_threshold, scores.dtype, "score_threshold")
    overlap = _scalar(iou_threshold, boxes.dtype, "iou_threshold")
    kept = suppress(boxes, widen(scores), eligible, most, overlap)
    return kept if padded else _without_padding(kept)


@op("soft_non_max_suppression", tensorflow="NonMaxSuppressionV5")
def soft_non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_size: Sizes | None = None,
    iou_threshold: float | Value = 0.5,
    score_threshold: float | Value = -math.inf,
    sigma: float | Value = 0.5,
) -> tuple[Value, Value]:
    """Soft-NMS (Bodla et al., 2017), which lowers the scores of overlapping boxes.

    Args:
        iou_threshold: As for `non_max_suppression`. It counts only if `sigma` is 0.
        sigma: Each kept box multiplies the remaining scores by exp(-iou**2 / (2 * sigma)). 0 gives
            `non_max_suppression`.

    Returns:
        The int64 indices of the kept boxes, and their lowered scores.
    """
    boxes, scores, most = _candidates(boxes, scores, max_output_size)
    least = widen(_scalar(score_threshold, scores.dtype, "score_threshold"))
    overlap = _scalar(iou_threshold, boxes.dtype, "iou_threshold")
    spread = _scalar(sigma, least.dtype, "sigma")
    kept = _without_padding(suppress_softly(boxes, widen(scores), least, most, overlap, spread))
    overlaps = p.cast(_overlaps(p.gather(boxes, kept, 0)), spread.dtype)
    lowers = (p.iota(kept.size) < p.positions_along(kept.size, 0, 2)) & (spread > 0)
    total = p.reshape(p.reduce("sum", p.select(lowers, overlaps * overlaps, 0), [1]), kept.shape)
    decay = p.exp(total / (p.select(spread > 0, spread, 1) * -2))
    return kept, p.cast(widen(p.gather(scores, kept, 0)) * decay, scores.dtype)


def _overlaps(boxes: Value) -> Value:
    """The intersection over union of each pair of boxes; 0 if neither has an area."""
    y1, x1, y2, x2 = columns(boxes, 4)
    areas = p.absolute((y2 - y1) * (x2 - x1))

    def overlap_length(one_end: Value, other_end: Value) -> Value:
        low, high = p.minimum(one_end, other_end), p.maximum(one_end, other_end)
        length = p.minimum(high, p.swap_last_axes(high)) - p.maximum(low, p.swap_last_axes(low))
        return p.select(length > 0, length, 0)

    common = overlap_length(y1, y2) * overlap_length(x1, x2)
    return common / p.select(common > 0, areas + p.swap_last_axes(areas) - common, 1)


def _candidates(boxes: Value, scores: Value, limit: Sizes | None) -> tuple[Value, Value, Value]:
    check_shape(boxes, "the boxes", "boxes", 4)
    check_shape(scores, "the scores", boxes.shape[0])
    most = scores.size if limit is None else read_size(limit, "max_output_size")
    return widen(to_float(boxes)), to_float(scores), p.from_sizes(most)


def _without_padding(padded: Value) -> Value:
    count = p.reduce("sum", p.cast(padded >= 0, INT64), [0])
    return p.narrow(padded, 0, 0, p.size_from_data(p.reshape(count, ())))


def _default_colors(channels: Size, dtype: DType) -> Value:
    table = np.ones((1, 1)) if guards.equal(channels, 1, assume=False) else _PALETTE
    return p.constant(table * (1 if dtype in FLOATS else extremes(dtype)[1]))


def _span_and_ends(start: Value, stop: Value, length: Size) -> tuple[Value, Value]:
    """For each box and each pixel of an axis, whether the box spans it, and ends there."""
    last = p.cast(p.from_sizes(length - 1), start.dtype)
    first, final, pixels = p.cast(start * last, INT64), p.cast(stop * last, INT64), p.iota(length)
    spans = (pixels >= first) & (pixels <= final) & p.equal(start, start) & p.equal(stop, stop)
    return spans, spans & (p.equal(pixels, first) | p.equal(pixels, final))


@op("draw_bounding_boxes", tensorflow=("DrawBoundingBoxesV2", "DrawBoundingBoxes"))
def draw_bounding_boxes(images: Value, boxes: Value, colors: Value | None = None) -> Value:
    """Draw one-pixel outlines of boxes on images, later boxes on top.

    Args:
        images: A tensor of shape (batch, height, width, channels).
        boxes: Corners (y1, x1, y2, x2), of shape (batch, boxes, 4). 0 and 1 are the first and the
            last pixel, and what lies outside is not drawn.
        colors: A matrix whose rows the boxes cycle through; surplus channels are ignored. The
            default is ten bright colours, or white for one channel.

    Returns:
        A copy of the images with the outlines.
    """
    check_shape(images, "the images", "batch", "height", "width", "channels")
    batch, height, width, channels = images.shape
    check_shape(boxes, "the boxes", batch, "boxes", 4)
    if colors is None:
        colors = _default_colors(channels, images.dtype)
    check_shape(colors, "the colors", "colors", "channels")
    count, (choices, depth) = boxes.shape[1], colors.shape
    if not guards.at_most(1, choices, assume=True) or not guards.at_most(
        channels, depth, assume=True
    ):
        raise ShapeError(
            f"there must be a color with {guards.show(channels)} or more channels, "
            f"got shape {guards.show_shape(colors.shape)}"
        )

    y1, x1, y2, x2 = columns(widen(to_float(boxes)), 4)
    rows, row_ends = (
        p.reshape(v, (batch, count, height, 1)) for v in _span_and_ends(y1, y2, height)
    )
    across, column_ends = (
        p.reshape(v, (batch, count, 1, width)) for v in _span_and_ends(x1, x2, width)
    )
    outline = (row_ends & across) | (rows & column_ends)
    numbers = p.select(outline, p.reshape(p.iota(count), (count, 1, 1)), -1)
    top = p.reshape(p.reduce("max", numbers, [1]), (batch, height, width))
    palette = p.cast(p.narrow(colors, 1, 0, channels), images.dtype)
    paint = p.gather(palette, p.floor_mod(top, p.from_sizes(choices)), 0)
    return p.select(p.reshape(top >= 0, (batch, height, width, 1)), paint, images)
